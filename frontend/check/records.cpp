#include "frontend/check/records.h"

#include <algorithm>

#include "frontend/check/expressions.h"
#include "frontend/check/numbers.h"
#include "frontend/limits.h"

namespace kiln::check {
namespace {

std::string fields_of(const Tuple& record) {
  std::string text;
  for (const StaticValue& item : record) text += fmt::format("{}{}", text.empty() ? "" : ", ", item.field);
  return syntax::quoted("(" + text + ")");
}

StaticValue mapped(Context& context, const StaticValue& function, const Items& operands) {
  const auto* form = operands[0].static_value.as<Tuple>();
  if (form == nullptr) return call(context, function, operands);
  Tuple results;
  for (std::size_t i = 0; i < form->size(); ++i) {
    Items items;
    for (const Item& operand : operands) items.push_back({operand.static_value.as<Tuple>()->at(i), operand.position});
    results.push_back(in_place_of((*form)[i], mapped(context, function, items)));
  }
  return results;
}

}  // namespace

StaticValue evaluate_tuple(Context& context, const syntax::Expression& expression) {
  StaticValue result = Tuple{};
  auto& tuple = std::get<Tuple>(result);
  for (const syntax::Expression& item : expression.operands) {
    StaticValue value = evaluate(context, item);
    if (item.label.empty() != expression.operands[0].label.empty())
      context.error("a record names all of its items, and a tuple none");
    if (!item.label.empty() && std::ranges::count(tuple, item.label, &StaticValue::field) != 0)
      context.error("the record has {} twice", syntax::quoted(item.label));
    tuple.emplace_back(std::move(value)).field = item.label;
    if (std::ssize(tuple) > limits::kTupleItems) break;
  }
  context.position = expression.position;
  if (items_in(result) > limits::kTupleItems)
    context.error("a tuple has at most {} items, counting those of the tuples in it", limits::kTupleItems);
  return result;
}

std::size_t field_of(Context& context, const Tuple& tuple, const syntax::Expression& name) {
  const auto item = std::ranges::find(tuple, name.text, &StaticValue::field);
  if (item != tuple.end()) return item - tuple.begin();
  context.position = name.position;
  if (!is_record(tuple)) context.error("{} has no fields; `t[0]` gives an item", describe(tuple));
  context.error("the record {} has no field {}", fields_of(tuple), syntax::quoted(name.text));
}

void check_fields(Context& context, const StaticValue& a, const StaticValue& b) {
  const auto* left = a.as<Tuple>();
  const auto* right = b.as<Tuple>();
  if (left == nullptr || right == nullptr) return;
  if (is_record(*left) && is_record(*right) &&
      !std::ranges::equal(*left, *right, {}, &StaticValue::field, &StaticValue::field)) {
    context.error("the records {} and {} must have the same fields in the same order", fields_of(*left),
                  fields_of(*right));
  }
  for (std::size_t i = 0; i < std::min(left->size(), right->size()); ++i)
    check_fields(context, (*left)[i], (*right)[i]);
}

bool same_form(const StaticValue& a, const StaticValue& b) {
  const auto* left = a.as<Tuple>();
  const auto* right = b.as<Tuple>();
  if (left == nullptr || right == nullptr) return a.is<Tile>() && b.is<Tile>();
  return std::ranges::equal(*left, *right, same_form);
}

StaticValue choose(Context& context, const Tile& condition, const StaticValue& a, const StaticValue& b) {
  check_fields(context, a, b);
  const auto* left = a.as<Tuple>();
  const auto* right = b.as<Tuple>();
  if (left != nullptr && right != nullptr && left->size() == right->size()) {
    const Tuple& named = is_record(*left) ? *left : *right;
    Tuple chosen;
    for (std::size_t i = 0; i < left->size(); ++i)
      chosen.push_back(in_place_of(named[i], choose(context, condition, (*left)[i], (*right)[i])));
    return chosen;
  }
  if (a.is<DType>() && b.is<DType>()) return context.as_flag(condition, "a choice between types") ? a : b;
  const Tile if_true = context.as_tile(a, "`a` of `where`");
  return select(context, condition, if_true, context.as_tile(b, "`b` of `where`"));
}

StaticValue in_place_of(const StaticValue& item, StaticValue value) {
  value.field = item.field;
  return value;
}

StaticValue length(Context& context, const Arguments& arguments) {
  const auto* tuple = arguments["tuple"].as<Tuple>();
  if (tuple == nullptr)
    context.error("`len` takes a tuple, not {}; `x.shape[0]` is an extent", describe(arguments["tuple"]));
  return known_integer(std::ssize(*tuple));
}

StaticValue map(Context& context, const Arguments& arguments) {
  Items operands = arguments.all("tuples...");
  for (Item& operand : operands) operand.label = {};
  return mapped(context, arguments["function"], operands);
}

}  // namespace kiln::check
