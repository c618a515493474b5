#include "frontend/check/names.h"

#include "frontend/check/builtins.h"
#include "frontend/check/functions.h"
#include "frontend/check/statements.h"
#include "frontend/syntax/habits.h"
#include "frontend/syntax/prelude.h"
#include "frontend/syntax/scopes.h"

namespace kiln::check {
namespace {

using syntax::Expression;
using syntax::quoted;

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

void check_names(const syntax::Sources& sources) {
  Context context(sources);
  const auto check = [&](const syntax::Mention& mention) {
    const Expression& name = mention.name;
    if (mention.local != nullptr || name.text == "_" || context.global(name).definition != nullptr) return;
    context.position = name.position;
    context.attempt([&] {
      if (built_in(context, name)) return;
      const Scope::Nested nested(*context.scope);
      for (const Expression* local : mention.locals) bind_unusable(context, *local);
      unknown_name(context, name.text);
    });
  };
  for (const syntax::Definition& definition : sources.modules[0].definitions)
    syntax::for_each_mention(definition, check);
  context.diagnostics.throw_if_any();
}

}  // namespace kiln::check
