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

Meaning meaning_of(const Constant& constant) {
  return std::visit(Overloaded{
                        [](DType type) -> Meaning { return type; },
                        [](std::int64_t value) -> Meaning { return known_integer(value); },
                        [](bool value) -> Meaning { return known_bool(value); },
                        [](double value) -> Meaning { return literal(DType::F64, from_double(DType::F64, value)); },
                    },
                    constant);
}

std::optional<Constant> constant_of(const Meaning& meaning) {
  if (const auto* type = meaning.as<DType>()) return *type;
  const auto* tile = meaning.as<Tile>();
  if (tile == nullptr || !tile->is_known()) return std::nullopt;
  if (tile->type.dtype == DType::Bool) return tile->bits != 0;
  if (is_float(tile->type.dtype)) return to_double(tile->type.dtype, tile->bits);
  return static_cast<std::int64_t>(tile->bits);
}

std::vector<Tile*> tiles_in(Meaning& meaning) {
  if (auto* tile = std::get_if<Tile>(&meaning)) return {tile};
  std::vector<Tile*> tiles;
  if (auto* tuple = std::get_if<Tuple>(&meaning)) {
    for (Meaning& item : *tuple) {
      for (Tile* tile : tiles_in(item)) tiles.push_back(tile);
    }
  }
  return tiles;
}

std::string describe(const Meaning& meaning) {
  if (const auto* tile = meaning.as<Tile>()) return describe_tile(*tile);
  if (const auto* type = meaning.as<DType>()) return fmt::format("the type `{}`", name_of(*type));
  if (const auto* tensor = meaning.as<Tensor>()) return fmt::format("the tensor `{}`", tensor->name);
  if (const auto* tuple = meaning.as<Tuple>()) {
    return tuple->empty() ? "nothing" : fmt::format("a tuple of {}", tuple->size());
  }
  if (meaning.is<Span>()) return "a span";
  if (meaning.is<Range>()) return "a range";
  if (meaning.is<Function>()) return "a function";
  if (meaning.is<Text>()) return "a string";
  return meaning.is<NewAxis>() ? "`None`" : "`:`";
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
