#include <algorithm>
#include <functional>
#include <iterator>

#include "frontend/check/builtins.h"
#include "frontend/syntax/habits.h"
#include "runtime/support/scoped.h"

namespace kiln::check {
namespace {

bool takes_many(std::string_view parameter) { return parameter.ends_with("..."); }

std::string usage(std::string_view callee, const std::vector<std::string_view>& parameters) {
  std::string list;
  for (const std::string_view parameter : parameters) list += fmt::format("{}{}", list.empty() ? "" : ", ", parameter);
  return fmt::format("`{}({})`", callee, list);
}

}  // namespace

Arguments::Arguments(Context& context, std::string_view callee, const std::vector<std::string_view>& parameters,
                     std::size_t required, Items items)
    : context_(context), callee_(callee) {
  std::size_t next = 0;
  for (Item& item : items) {
    const Scoped at(context.position, item.position);
    if (item.label.empty()) {
      if (next == parameters.size()) context.error("too many arguments for {}", usage(callee, parameters));
      item.label = parameters[next];
      if (!takes_many(item.label)) ++next;
    } else if (std::ranges::count(parameters, item.label) == 0) {
      context.error("{} has no parameter {}{}", usage(callee, parameters), syntax::quoted(item.label),
                    syntax::advice(syntax::Habit::Label, item.label, parameters));
    }
    if (!takes_many(item.label) && find(item.label) != nullptr) context.error("`{}` is given twice", item.label);
    items_.push_back(std::move(item));
  }
  for (std::size_t i = 0; i < required; ++i) {
    if (find(parameters[i]) == nullptr) context.error("{} is missing `{}`", usage(callee, parameters), parameters[i]);
  }
}

void Arguments::drop_none() {
  std::erase_if(items_, [](const Item& item) {
    return item.static_value.is<NewAxis>() && (item.label == "axis" || item.label == "across" || item.label == "init");
  });
}

const Item* Arguments::find(std::string_view parameter) const {
  const auto item = std::ranges::find(items_, parameter, &Item::label);
  return item == items_.end() ? nullptr : &*item;
}

Items Arguments::all(std::string_view parameter) const {
  Items items;
  std::ranges::copy_if(items_, std::back_inserter(items), [&](const Item& item) { return item.label == parameter; });
  return items;
}

std::string Arguments::role_of(std::string_view parameter) const {
  return fmt::format("`{}` of `{}`", parameter, callee_);
}

Tile Arguments::tile(std::string_view parameter) const {
  if (const auto* tile = (*this)[parameter].as<Tile>()) return *tile;
  const Scoped at(context_.position, find(parameter)->position);
  return context_.as_tile((*this)[parameter], role_of(parameter));
}

DType Arguments::type(std::string_view parameter) const {
  const Scoped at(context_.position, find(parameter)->position);
  return context_.as_type((*this)[parameter], role_of(parameter));
}

int Arguments::extent(std::string_view parameter) const {
  const Scoped at(context_.position, find(parameter)->position);
  return context_.as_extent((*this)[parameter], role_of(parameter));
}

std::string Arguments::text(std::string_view parameter) const {
  if (const auto* text = (*this)[parameter].as<Text>()) return syntax::unquote(text->literal);
  context_.position = find(parameter)->position;
  context_.error("{} must be a string, but is {}", role_of(parameter), describe((*this)[parameter]));
}

bool Arguments::flag(std::string_view parameter) const {
  if (find(parameter) == nullptr) return false;
  const Scoped at(context_.position, find(parameter)->position);
  return context_.as_flag((*this)[parameter], role_of(parameter));
}

std::optional<int> Arguments::axis(int rank) const {
  const Item* item = find("axis");
  if (item == nullptr) return std::nullopt;
  const Scoped at(context_.position, item->position);
  return context_.as_axis(item->static_value, rank);
}

std::vector<int> Arguments::axes(int rank) const {
  std::vector<int> axes;
  const Item* item = find("axis");
  if (item == nullptr) {
    while (rank > 0) axes.push_back(--rank);
    return axes;
  }
  const Scoped at(context_.position, item->position);
  const auto* tuple = item->static_value.as<Tuple>();
  for (const StaticValue& axis : tuple != nullptr ? *tuple : Tuple{item->static_value}) {
    axes.push_back(context_.as_axis(axis, rank));
    if (std::ranges::count(axes, axes.back()) > 1) context_.error("axis {} is named twice", axes.back());
  }
  std::ranges::sort(axes, std::greater());
  return axes;
}

}  // namespace kiln::check
