#include "frontend/check/static_value.h"

#include <fmt/core.h>

#include "compiler/ir/print.h"
#include "runtime/support/overloaded.h"

namespace kiln::check {
namespace {

std::string describe_tile(const Tile& tile) {
  if (tile.is_known()) {
    if (tile.type.dtype == DType::U64) return fmt::format("`{}`", tile.bits);
    const bool is_real = is_float(tile.type.dtype);
    return fmt::format("{}`{}`", is_real ? "the float " : "", to_string(*constant_of(tile)));
  }
  return fmt::format(fmt::runtime(tile.type.is_scalar() ? "a run-time `{}`" : "a tile `{}`"), ir::to_string(tile.type));
}

}  // namespace

StaticValue static_value_of(const Constant& constant) {
  return std::visit(Overloaded{
                        [](DType type) -> StaticValue { return type; },
                        [](std::int64_t value) -> StaticValue { return known_integer(value); },
                        [](bool value) -> StaticValue { return known_bool(value); },
                        [](double value) -> StaticValue { return literal(DType::F64, from_double(DType::F64, value)); },
                    },
                    constant);
}

std::optional<Constant> constant_of(const StaticValue& static_value) {
  if (const auto* type = static_value.as<DType>()) return *type;
  const auto* tile = static_value.as<Tile>();
  if (tile == nullptr || !tile->is_known()) return std::nullopt;
  if (tile->type.dtype == DType::Bool) return tile->bits != 0;
  if (is_float(tile->type.dtype)) return to_double(tile->type.dtype, tile->bits);
  return static_cast<std::int64_t>(tile->bits);
}

int items_in(const StaticValue& static_value) {
  const auto* tuple = static_value.as<Tuple>();
  if (tuple == nullptr) return 0;
  int count = 0;
  for (const StaticValue& item : *tuple) count += 1 + items_in(item);
  return count;
}

std::vector<Tile*> tiles_in(StaticValue& static_value) {
  if (auto* tile = std::get_if<Tile>(&static_value)) return {tile};
  std::vector<Tile*> tiles;
  if (auto* tuple = std::get_if<Tuple>(&static_value)) {
    for (StaticValue& item : *tuple) {
      for (Tile* tile : tiles_in(item)) tiles.push_back(tile);
    }
  }
  return tiles;
}

std::string describe(const StaticValue& static_value) {
  if (const auto* tile = static_value.as<Tile>()) return describe_tile(*tile);
  if (const auto* type = static_value.as<DType>()) return fmt::format("the type `{}`", name_of(*type));
  if (const auto* tensor = static_value.as<Tensor>()) return fmt::format("the tensor `{}`", tensor->name);
  if (const auto* tuple = static_value.as<Tuple>()) {
    return tuple->empty() ? "nothing"
                          : fmt::format("a {} of {}", is_record(*tuple) ? "record" : "tuple", tuple->size());
  }
  if (static_value.is<Span>()) return "a span";
  if (static_value.is<Range>()) return "a range";
  if (static_value.is<Function>()) return "a function";
  if (static_value.is<Text>()) return "a string";
  return static_value.is<NewAxis>() ? "`None`" : "`:`";
}

std::string describe(const ir::Shape& shape) {
  std::string text;
  for (const int extent : shape) text += fmt::format("{}{}", text.empty() ? "" : ", ", extent);
  return "[" + text + "]";
}

std::string to_string(const Constant& constant) {
  return std::visit(Overloaded{
                        [](DType type) { return std::string(name_of(type)); },
                        [](auto value) { return fmt::format("{}", value); },
                    },
                    constant);
}

}  // namespace kiln::check
