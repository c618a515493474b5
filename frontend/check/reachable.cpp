#include "frontend/check/reachable.h"

#include <unordered_set>

namespace kiln::check {
namespace {

using syntax::Statement;

// A `fn` may be passed as a value, so each mention of its name counts as a call.
class CallGraph {
 public:
  bool has_inner_require = false;
  bool has_scan_across = false;

  CallGraph(const syntax::Sources& sources, const syntax::KernelDeclaration& kernel) : sources_(sources) {
    for (const syntax::ConstantDeclaration& function : kernel.functions) visit(function.values[0]);
    visit(kernel.body, /*is_inner=*/false);
    while (!pending_.empty()) {
      const syntax::Definition* definition = pending_.back();
      pending_.pop_back();
      for (const syntax::Expression& fallback : definition->defaults) visit(fallback);
      visit(definition->body, /*is_inner=*/true);
    }
  }

 private:
  void visit(const syntax::Expression& expression) {
    if (expression.definition != nullptr) return pending_.push_back(expression.definition.get());
    for (const syntax::Expression& operand : expression.operands) {
      has_scan_across |= operand.label == "across" && expression.operands[0].text == "scan";
      visit(operand);
    }
    if (expression.kind != syntax::Expression::Kind::Name || !mentioned_.insert(expression.text).second) return;
    for (const auto& defined : sources_.defined) {
      if (const auto found = defined.find(expression.text); found != defined.end()) pending_.push_back(found->second);
    }
  }

  void visit(const syntax::Block& block, bool is_inner) {
    for (const Statement& statement : block) {
      has_inner_require |= is_inner && statement.kind == Statement::Kind::Require;
      for (const syntax::Expression& target : statement.targets) visit(target);
      for (const syntax::Expression& value : statement.values) visit(value);
      visit(statement.body, is_inner || statement.kind == Statement::Kind::Parallel);
      visit(statement.otherwise, is_inner);
    }
  }

  const syntax::Sources& sources_;
  std::unordered_set<std::string_view> mentioned_;
  std::vector<const syntax::Definition*> pending_;
};

}  // namespace

bool may_require_in_parallel(const syntax::Sources& sources, const syntax::KernelDeclaration& kernel) {
  return CallGraph(sources, kernel).has_inner_require;
}

bool may_scan_across(const syntax::Sources& sources, const syntax::KernelDeclaration& kernel) {
  return CallGraph(sources, kernel).has_scan_across;
}

}  // namespace kiln::check
