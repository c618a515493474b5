#include "frontend/syntax/scopes.h"

namespace kiln::syntax {
namespace {

class Walker {
 public:
  explicit Walker(const MentionVisitor& visit) : visit_(visit) {}

  void walk(const Definition& definition) {
    const std::size_t outer = locals_.size();
    for (const Expression& parameter : definition.parameters) declare(parameter);
    for (const Expression& fallback : definition.defaults) walk(fallback);
    walk(definition.body);
    forget(outer);
  }

  void walk(const Sources& sources, const KernelDeclaration& kernel) {
    for (const ConstantDeclaration& constant : kernel.constants) {
      for (const Expression& value : constant.values) walk(value);
      declare(constant.name);
    }
    for (const ParameterDeclaration& parameter : kernel.parameters) declare(parameter.name);
    for (const ParameterDeclaration& parameter : kernel.parameters) {
      for (const Expression& extent : parameter.extents) {
        const Definition* global = sources.find(extent.position.file, extent.text).definition;
        if (extent.kind == Expression::Kind::Name && find(extent) == nullptr &&
            (global == nullptr || !global->is_const))
          declare(extent);
      }
    }
    for (const ParameterDeclaration& parameter : kernel.parameters) {
      walk(parameter.type);
      for (const Expression& extent : parameter.extents) walk(extent);
      if (parameter.fallback) walk(*parameter.fallback);
    }
    for (const ConstantDeclaration& function : kernel.functions) {
      walk(function.values[0]);
      declare(function.name);
    }
    walk(kernel.body);
  }

 private:
  const Expression* find(const Expression& name) {
    const std::vector<const Expression*>& declarations = by_name_[name.text];
    return declarations.empty() ? nullptr : declarations.back();
  }

  void declare(const Expression& pattern) {
    for (const Expression& item : pattern.operands) declare(item);
    if (pattern.kind != Expression::Kind::Name) return;
    by_name_[pattern.text].push_back(locals_.emplace_back(&pattern));
    visit_({pattern, &pattern, locals_});
  }

  void forget(std::size_t kept) {
    for (; locals_.size() > kept; locals_.pop_back()) by_name_[locals_.back()->text].pop_back();
  }

  void walk(const Block& block) {
    const std::size_t outer = locals_.size();
    for (const Statement& statement : block) {
      using enum Statement::Kind;
      for (const Expression& value : statement.values) walk(value);
      const std::size_t before = locals_.size();
      for (const Expression& target : statement.targets) statement.kind == Assign ? walk(target) : declare(target);
      walk(statement.body);
      walk(statement.otherwise);
      if (statement.kind == For || statement.kind == Unroll || statement.kind == Parallel) forget(before);
    }
    forget(outer);
  }

  void walk(const Expression& expression) {
    if (expression.kind == Expression::Kind::Function) return walk(*expression.definition);
    if (expression.kind == Expression::Kind::Member) return walk(expression.operands[0]);
    for (const Expression& operand : expression.operands) walk(operand);
    if (expression.kind == Expression::Kind::Name) visit_({expression, find(expression), locals_});
  }

  const MentionVisitor& visit_;
  std::vector<const Expression*> locals_;
  std::unordered_map<std::string_view, std::vector<const Expression*>> by_name_;
};

}  // namespace

void for_each_mention(const Definition& definition, const MentionVisitor& visit) { Walker(visit).walk(definition); }

void for_each_mention(const Sources& sources, const KernelDeclaration& kernel, const MentionVisitor& visit) {
  Walker(visit).walk(sources, kernel);
}

}  // namespace kiln::syntax
