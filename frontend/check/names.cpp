#include "frontend/check/names.h"

#include "frontend/check/builtins.h"
#include "frontend/check/functions.h"
#include "frontend/check/statements.h"
#include "frontend/syntax/habits.h"
#include "frontend/syntax/prelude.h"

namespace kiln::check {
namespace {

using syntax::Expression;
using syntax::quoted;
using syntax::Statement;

std::optional<StaticValue> built_in(Context& context, const Expression& name) {
  if (syntax::is_private(name.text) && !syntax::is_in_prelude(name.position)) return std::nullopt;
  if (std::optional<StaticValue> builtin = find_builtin(name.text)) return builtin;
  const auto entry = syntax::prelude().find(name.text);
  if (entry == syntax::prelude().end()) return std::nullopt;
  return entry->second->is_const ? value_of_constant(context, *entry->second) : Function{entry->second};
}

[[noreturn]] void unknown_name(Context& context, std::string_view name) {
  if (name == "_") context.error("`_` discards a value, and cannot be read");
  std::vector<std::string_view> names = builtin_names();
  for (const auto& entry : syntax::prelude()) names.push_back(entry.first);
  std::erase_if(names, syntax::is_private);
  for (const std::string_view local : context.scope->names()) names.push_back(local);
  for (const auto& definitions : context.sources.defined) {
    for (const auto& entry : definitions) names.push_back(entry.first);
  }
  context.error("unknown name {}{}", quoted(name), syntax::advice(syntax::Habit::Name, name, names));
}

// Follows the scopes of a definition, and works nothing out.
class NameChecker {
 public:
  explicit NameChecker(const syntax::Sources& sources) : context_(sources) {}

  void run() {
    for (const syntax::Definition& definition : context_.sources.modules[0].definitions) visit(definition);
    context_.diagnostics.throw_if_any();
  }

 private:
  void visit(const syntax::Definition& definition) {
    const Scope::Nested nested(*context_.scope);
    for (const Expression& parameter : definition.parameters) bind_unusable(context_, parameter);
    for (const Expression& fallback : definition.defaults) visit(fallback);
    visit(definition.body);
  }

  void visit(const syntax::Block& block) {
    const Scope::Nested nested(*context_.scope);
    for (const Statement& statement : block) {
      for (const Expression& value : statement.values) visit(value);
      std::optional<Scope::Nested> loop;
      if (statement.kind == Statement::Kind::For || statement.kind == Statement::Kind::Unroll ||
          statement.kind == Statement::Kind::Parallel) {
        loop.emplace(*context_.scope);
      }
      for (const Expression& target : statement.targets)
        statement.kind == Statement::Kind::Assign ? visit(target) : bind_unusable(context_, target);
      visit(statement.body);
      visit(statement.otherwise);
    }
  }

  void visit(const Expression& expression) {
    if (expression.kind == Expression::Kind::Function) return visit(*expression.definition);
    if (expression.kind == Expression::Kind::Member) return visit(expression.operands[0]);
    for (const Expression& operand : expression.operands) visit(operand);
    if (expression.kind != Expression::Kind::Name || expression.text == "_") return;
    if (context_.scope->find(expression.text) != nullptr || context_.global(expression).definition != nullptr) return;
    context_.position = expression.position;
    context_.attempt([&] { look_up(context_, expression); });
  }

  Context context_;
};

}  // namespace

StaticValue look_up(Context& context, const Expression& name) {
  if (const Binding* binding = context.scope->find(name.text)) {
    const auto* unusable = binding->static_value.as<Unusable>();
    if (unusable == nullptr) return binding->static_value;
    if (unusable->reason.empty()) throw StatementError{};
    context.error("{} {}", quoted(name.text), unusable->reason);
  }
  const auto [definition, rival] = context.global(name);
  if (rival != nullptr) {
    context.error("{} is defined in both {} and {}", quoted(name.text),
                  context.sources.files[definition->name.position.file].name,
                  context.sources.files[rival->name.position.file].name);
  }
  if (definition != nullptr)
    return definition->is_const ? value_of_constant(context, *definition) : Function{definition};
  if (std::optional<StaticValue> builtin = built_in(context, name)) return std::move(*builtin);
  unknown_name(context, name.text);
}

void check_names(const syntax::Sources& sources) { NameChecker(sources).run(); }

}  // namespace kiln::check
