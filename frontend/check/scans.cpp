#include "frontend/check/scans.h"

#include <algorithm>

#include "frontend/check/expressions.h"
#include "frontend/check/numbers.h"
#include "frontend/check/records.h"
#include "runtime/support/scoped.h"

namespace kiln::check {
namespace {

// Widens the tiles and gives them one shape.
StaticValue prepare(Context& context, const StaticValue& op, StaticValue elements, std::string_view callee) {
  if (!op.is<Function>()) context.error("`op` must be `add`, `mul`, `max`, `min` or a `fn`, but is {}", describe(op));
  if (!elements.is<Tuple>()) context.as_tile(elements, fmt::format("what `{}` works on", callee));
  const std::vector<Tile*> tiles = tiles_in(elements);
  if (tiles.empty() || !same_form(elements, elements)) context.error("`{}` takes a tile or a tuple of tiles", callee);
  ir::Shape shape;
  for (const Tile* tile : tiles) shape = common_shape(context, shape, tile->type.shape);
  if (shape.empty()) context.error("`{}` works along an axis, and a scalar has none", callee);
  for (Tile* tile : tiles) {
    const bool is_counted = tile->type.dtype == DType::Bool && op.as<Function>()->builtin != nullptr;
    *tile = broadcast_to(context, is_counted ? cast(context, *tile, DType::I32) : widen(context, *tile), shape);
  }
  return elements;
}

// A builtin takes the items of a tuple one by one.
StaticValue combine(Context& context, const StaticValue& op, const StaticValue& earlier, const StaticValue& later) {
  const auto* tuple = earlier.as<Tuple>();
  if (tuple == nullptr || op.as<Function>()->builtin == nullptr) {
    return call(context, op, {{earlier, context.position}, {later, context.position}});
  }
  Tuple combined;
  for (std::size_t i = 0; i < tuple->size(); ++i) {
    combined.push_back(combine(context, op, (*tuple)[i], (*later.as<Tuple>())[i]));
  }
  return combined;
}

std::vector<ir::Region> combiner(Context& context, const StaticValue& op, const StaticValue& elements) {
  std::vector<ir::Region> regions(1);
  const Scoped region(context.region, regions.data());
  const Scoped place(context.place, Place::Combiner);
  const auto one_element = [&] {
    StaticValue element = elements;
    for (Tile* tile : tiles_in(element)) *tile = context.tile(context.builder().parameter({tile->type.dtype, {}}));
    return element;
  };
  const StaticValue earlier = one_element();
  const StaticValue later = one_element();
  StaticValue combined = combine(context, op, earlier, later);
  check_fields(context, combined, earlier);
  if (!same_form(combined, earlier)) {
    context.error("`op` must give what it takes two of, which is {}, but gives {}", describe(earlier),
                  describe(combined));
  }
  for (const Tile* tile : tiles_in(combined)) {
    const DType type = context.kernel.type_of(regions[0].parameters[regions[0].yields.size()]).dtype;
    regions[0].yields.push_back(context.value_of(coerce(context, *tile, type)));
  }
  return regions;
}

ir::Shape without(ir::Shape shape, int axis) {
  shape.erase(shape.begin() + axis);
  return shape;
}

// Emits a reduction or a scan, and puts its results in place of the elements.
void emit(Context& context, ir::OpKind kind, const StaticValue& op, StaticValue& elements,
          const ir::Shape& result_shape, const std::vector<ir::Value>& more_operands) {
  const std::vector<Tile*> tiles = tiles_in(elements);
  std::vector<ir::Value> operands;
  std::vector<ir::Type> types;
  for (const Tile* tile : tiles) {
    operands.push_back(*tile->value);
    types.push_back({tile->type.dtype, result_shape});
  }
  operands.insert(operands.end(), more_operands.begin(), more_operands.end());
  std::vector<ir::Region> regions = combiner(context, op, elements);
  const std::vector<ir::Value> results = context.builder().add(std::move(kind), operands, types, std::move(regions));
  for (std::size_t i = 0; i < tiles.size(); ++i) *tiles[i] = context.tile(results[i]);
}

std::vector<ir::Value> initial_values(Context& context, Item init, StaticValue& elements, const ir::Shape& shape) {
  const Scoped at(context.position, init.position);
  check_fields(context, init.static_value, elements);
  if (!same_form(init.static_value, elements)) {
    context.error("`init` is {}, which does not match the elements: {}", describe(init.static_value),
                  describe(elements));
  }
  const std::vector<Tile*> tiles = tiles_in(elements);
  std::vector<ir::Value> values;
  for (const Tile* tile : tiles_in(init.static_value)) {
    const Tile converted = coerce(context, *tile, tiles[values.size()]->type.dtype);
    values.push_back(context.value_of(broadcast_to(context, converted, shape, "the tile without its scanned axis")));
  }
  return values;
}

int named_axis(Context& context, const Arguments& arguments, const ir::Shape& shape) {
  const std::optional<int> axis = arguments.axis(static_cast<int>(shape.size()));
  if (!axis && shape.size() > 1) context.error("`{}` needs `axis = ...` here", arguments.callee());
  return axis.value_or(0);
}

// A reduction may also take one element for each tile.
const Span& span_across(Context& context, const Item& across, int extent, bool is_scan) {
  const Scoped at(context.position, across.position);
  const auto* span = across.static_value.as<Span>();
  if (span == nullptr || !span->dimension) context.error("`across` takes a span of the enclosing `parallel`");
  if (span->extent != extent && (is_scan || extent != 1)) {
    context.error("the span has an extent of {}, and the {} axis one of {}", span->extent,
                  is_scan ? "scanned" : "reduced", extent);
  }
  if (context.run_time_depth > 0) {
    context.error("a {} with `across` cannot be inside a `for` or a run-time `if`, nor follow a `return`",
                  is_scan ? "scan" : "reduction");
  }
  return *span;
}

}  // namespace

StaticValue reduce(Context& context, const StaticValue& op, const StaticValue& elements, const Arguments& arguments) {
  StaticValue result = prepare(context, op, elements, arguments.callee());
  ir::Shape shape = tiles_in(result)[0]->type.shape;
  ir::Shape kept = shape;
  const auto fold = [&](ir::Reduce kind, const std::vector<ir::Value>& more_operands) {
    shape = without(shape, kind.axis);
    kept[kind.axis] = 1;
    emit(context, kind, op, result, shape, more_operands);
  };
  if (const Item* across = arguments.find("across")) {
    const int axis = named_axis(context, arguments, shape);
    const Span& span = span_across(context, *across, shape[axis], /*is_scan=*/false);
    fold({axis, span.dimension}, {context.value_of(span.remaining)});
  } else {
    // Going from the last axis keeps the elements in row-major order.
    for (const int axis : arguments.axes(static_cast<int>(shape.size()))) fold({axis}, {});
  }
  if (!arguments.flag("keepdims")) return result;
  for (Tile* tile : tiles_in(result)) *tile = reshaped(context, *tile, kept);
  return result;
}

Tile sum_along(Context& context, const Tile& x, int axis) {
  const Items arguments = {{x, context.position}, {known_integer(axis), context.position}};
  return *call(context, *find_builtin("sum"), arguments).as<Tile>();
}

StaticValue scan(Context& context, const StaticValue& op, const StaticValue& elements, const Arguments& arguments,
                 bool starts_at_zero) {
  StaticValue result = prepare(context, op, elements, arguments.callee());
  const ir::Shape shape = tiles_in(result)[0]->type.shape;
  ir::Scan kind{.axis = named_axis(context, arguments, shape),
                .reverse = arguments.flag("reverse"),
                .exclusive = arguments.flag("exclusive")};

  const Item* across = arguments.find("across");
  const Item* init = arguments.find("init");
  const Item zero{literal(DType::I64, 0), context.position};
  // The zero is left out unless some position would show it alone.
  if (init == nullptr && starts_at_zero && (kind.exclusive || (kind.reverse && across != nullptr))) init = &zero;
  if (init == nullptr && kind.exclusive)
    context.error("an `exclusive` scan needs an `init`, which is its first result");

  std::vector<ir::Value> operands;
  kind.has_init = init != nullptr;
  if (init != nullptr) operands = initial_values(context, *init, result, without(shape, kind.axis));
  if (across != nullptr) {
    const Span& span = span_across(context, *across, shape[kind.axis], /*is_scan=*/true);
    kind.across = span.dimension;
    operands.push_back(context.value_of(span.remaining));
  }
  emit(context, kind, op, result, shape, operands);
  return result;
}

}  // namespace kiln::check
