#include "frontend/check/builtins.h"

#include <algorithm>
#include <limits>
#include <numbers>

#include "frontend/check/assembly.h"
#include "frontend/check/gradient_rules.h"
#include "frontend/check/numbers.h"
#include "frontend/check/records.h"
#include "frontend/check/scans.h"
#include "frontend/check/spans.h"
#include "frontend/check/tiles.h"
#include "runtime/support/fail.h"
#include "runtime/support/immortal.h"
#include "runtime/support/scoped.h"

namespace kiln::check {
namespace {

StaticValue elementwise(Context& context, const Arguments& arguments) {
  std::vector<Tile> operands;
  for (const std::string_view parameter : {"x", "a", "b", "c"}) {
    if (arguments.find(parameter) != nullptr) operands.push_back(arguments.tile(parameter));
  }
  return apply(context, op_named(arguments.callee()), std::move(operands));
}

StaticValue silu(Context& context, const Arguments& arguments) {
  const Tile x = arguments.tile("x");
  return apply(context, ScalarOp::Mul, {x, apply(context, ScalarOp::Sigmoid, {x})});
}

StaticValue extreme(Context& context, const Arguments& arguments) {
  if (arguments.find("b") == nullptr)
    return reduce(context, *find_builtin(arguments.callee()), arguments["a"], arguments);
  if (arguments.find("axis") != nullptr || arguments.find("across") != nullptr || arguments.flag("keepdims"))
    context.error("`{}` takes two values, or one and an axis", arguments.callee());
  return elementwise(context, arguments);
}

StaticValue where(Context& context, const Arguments& arguments) {
  return choose(context, arguments.tile("condition"), arguments["a"], arguments["b"]);
}

StaticValue is_tuple(Context& /*context*/, const Arguments& arguments) {
  return known_bool(arguments["x"].is<Tuple>());
}

StaticValue is_known(Context& /*context*/, const Arguments& arguments) {
  return known_bool(arguments.tile("x").is_known());
}

StaticValue all_of(Context& context, const Arguments& arguments) {
  StaticValue masks = arguments["masks"];
  Tile all = known_bool(true);
  for (const Tile* mask : tiles_in(masks)) all = apply(context, ScalarOp::And, {all, *mask});
  return all;
}

// Of a tile of `true`: the same with `false` in its padding, which must come last along the axis.
StaticValue live_positions(Context& context, const Arguments& arguments) {
  const Tile all = arguments.tile("all");
  const ir::Value marked = context.builder().value(ir::Reshape{}, {*all.value}, all.type);
  context.span_notes.live_positions[marked] = *arguments.axis(all.type.rank());
  return context.tile(marked);
}

// The same tile, where the padding along the axis is zeros that count.
StaticValue zero_padding(Context& context, const Arguments& arguments) {
  const Tile x = arguments.tile("x");
  const ir::Value marked = context.builder().value(ir::Reshape{}, {*x.value}, x.type);
  context.span_notes.zero_padding[marked] = *arguments.axis(x.type.rank());
  return context.tile(marked);
}

// Along one axis, with a position inside it for each element of x.
StaticValue take(Context& context, const Arguments& arguments) {
  const Tile x = arguments.tile("x");
  const ir::Gather kind{*arguments.axis(x.type.rank())};
  return context.tile(context.builder().value(kind, {*x.value, *arguments.tile("positions").value}, x.type));
}

StaticValue sum(Context& context, const Arguments& arguments) {
  return reduce(context, *find_builtin("add"), arguments["x"], arguments);
}

StaticValue cumsum(Context& context, const Arguments& arguments) {
  return scan(context, *find_builtin("add"), arguments.tile("x"), arguments, true);
}

StaticValue reduce_by(Context& context, const Arguments& arguments) {
  return reduce(context, arguments["op"], arguments["xs"], arguments);
}

StaticValue scan_by(Context& context, const Arguments& arguments) {
  return scan(context, arguments["op"], arguments["xs"], arguments, false);
}

// `tiles(hi, B)` or `tiles(lo, hi, B)`
StaticValue tiles(Context& context, const Arguments& arguments) {
  const Items given = arguments.all("bounds...");
  if (given.size() != 2 && given.size() != 3) context.error("write `tiles(hi, B)` or `tiles(lo, hi, B)`");
  const auto bound = [&](const Item& item) {
    const Scoped at(context.position, item.position);
    return as_index(context, item.static_value, "a bound of `tiles`");
  };
  Range range{.lo = given.size() == 3 ? bound(given[0]) : known_integer(0), .hi = bound(given.end()[-2])};
  const Scoped at(context.position, given.back().position);
  range.span_extent = context.as_extent(given.back().static_value, "the extent of `tiles`");
  return range;
}

StaticValue reverse(Context& context, const Arguments& arguments) {
  Range range = as_range(context, arguments["range"]);
  range.reversed = !range.reversed;
  return range;
}

StaticValue step(Context& context, const Arguments& arguments) {
  Range range = as_range(context, arguments["range"]);
  if (range.span_extent || range.step) context.error("`step` takes a plain range, `lo..hi`");
  const Tile size = as_index(context, arguments["size"], "a step");
  if (size.is_known() && static_cast<std::int64_t>(size.bits) < 1)
    context.error("a step is 1 or more, not {}; `reverse` turns a range round", describe(size));
  range.step = apply(context, ScalarOp::Max, {size, known_integer(0)});
  if (!range.reversed) return range;
  // It still starts from the last item.
  const Tile last = apply(context, ScalarOp::Sub, {range.hi, known_integer(1)});
  const Tile spare = apply(context, ScalarOp::Mod, {apply(context, ScalarOp::Sub, {last, range.lo}), *range.step});
  range.lo = apply(context, ScalarOp::Add, {range.lo, spare});
  return range;
}

StaticValue span(Context& context, const Arguments& arguments) {
  return Span{.start = as_index(context, arguments["start"], "the start of a span"),
              .extent = arguments.extent("extent")};
}

StaticValue read_span(Context& context, const Arguments& arguments) {
  const auto* span = arguments["span"].as<Span>();
  if (span == nullptr) context.error("`{}` takes a span, not {}", arguments.callee(), describe(arguments["span"]));
  return arguments.callee() == "live" ? mask_of(context, *span) : indices_of(context, *span);
}

StaticValue has(Context& context, const Arguments& arguments) {
  const auto* tensor = arguments["tensor"].as<Tensor>();
  if (tensor == nullptr) context.error("`has` takes a tensor, not {}", describe(arguments["tensor"]));
  return known_bool(tensor->index.has_value());
}

void add_printed(Context& context, const StaticValue& static_value, std::vector<ir::Value>& values) {
  if (const auto* tuple = static_value.as<Tuple>()) {
    for (const StaticValue& item : *tuple) add_printed(context, item, values);
  } else {
    values.push_back(
        context.value_of(settle(context, context.as_tile(static_value, "what follows the text of `print`"))));
  }
}

StaticValue print(Context& context, const Arguments& arguments) {
  context.need_iteration("print");
  const auto* text = arguments["text"].as<Text>();
  if (text == nullptr) context.error(R"(`print` takes a string first, as in `print("x", x)`)");
  std::vector<ir::Value> values;
  for (const Item& item : arguments.all("values...")) {
    const Scoped at(context.position, item.position);
    add_printed(context, item.static_value, values);
  }
  context.builder().add(ir::Print{syntax::unquote(text->literal)}, values, {});
  return Tuple{};
}

std::vector<Builtin> make_functions() {
  std::vector<Builtin> functions = {
      {"tiles", {"bounds..."}, 0, tiles},
      {"reverse", {"range"}, 1, reverse},
      {"step", {"range", "size"}, 2, step},
      {"span", {"start", "extent"}, 2, span},
      {"index", {"span"}, 1, read_span},
      {"live", {"span"}, 1, read_span},
      {"has", {"tensor"}, 1, has},
      {"zeros", {"type", "extents..."}, 1, full},
      {"full", {"type", "value", "extents..."}, 2, full},
      {"iota", {"n"}, 1, iota},
      {"transpose", {"x"}, 1, transpose},
      {"permute", {"x", "axes..."}, 1, permute},
      {"reshape", {"x", "extents..."}, 1, reshape},
      {"concat", {"tiles...", "axis"}, 1, concat},
      {"dot", {"a", "b", "precision"}, 2, dot},
      {"asm", {"target", "text", "portable", "inputs..."}, 4, assembly},
      {"add", {"a", "b"}, 2, elementwise},
      {"mul", {"a", "b"}, 2, elementwise},
      {"cdiv", {"a", "b"}, 2, elementwise},
      {"fast_div", {"a", "b"}, 2, elementwise},
      {"fma", {"a", "b", "c"}, 3, elementwise},
      {"silu", {"x"}, 1, silu},
      {"where", {"condition", "a", "b"}, 3, where},
      {"bitcast", {"type", "x"}, 2, reinterpret},
      {"min", {"a", "b", "axis", "across", "keepdims"}, 1, extreme},
      {"max", {"a", "b", "axis", "across", "keepdims"}, 1, extreme},
      {"sum", {"x", "axis", "across", "keepdims"}, 1, sum},
      {"reduce", {"op", "xs", "axis", "across", "keepdims"}, 2, reduce_by},
      {"scan", {"op", "xs", "axis", "init", "reverse", "exclusive", "across"}, 2, scan_by},
      {"cumsum", {"x", "axis", "init", "reverse", "exclusive", "across"}, 1, cumsum},
      {"print", {"text", "values..."}, 1, print},
      {"stop_gradient", {"x"}, 1, stop_gradient},
      {"with_gradient", {"y", "xs", "rule"}, 3, with_gradient},
      {"len", {"tuple"}, 1, length},
      {"_map", {"function", "tuples..."}, 1, map},
      {"_is_tuple", {"x"}, 1, is_tuple},
      {"_is_known", {"x"}, 1, is_known},
      {"_all_of", {"masks"}, 1, all_of},
      {"_take", {"x", "positions", "axis"}, 3, take},
      {"_dot_of_blocks", {"a", "b", "a_scales", "b_scales", "rows", "columns"}, 6, dot_of_blocks},
      {"_live", {"all", "axis"}, 2, live_positions},
      {"_zero_padding", {"x", "axis"}, 2, zero_padding},
      {"atomic_cas", {"place", "expected", "value"}},
  };
  for (const std::string_view name :
       {"atomic_add", "atomic_min", "atomic_max", "atomic_and", "atomic_or", "atomic_xor", "atomic_exchange"}) {
    functions.push_back({name, {"place", "value"}});
  }
  for (const std::string_view name :
       {"abs",  "floor",   "ceil",     "round",     "exp",      "exp2",     "log",
        "log2", "log1p",   "sqrt",     "rsqrt",     "sin",      "cos",      "tanh",
        "erf",  "sigmoid", "softplus", "fast_sqrt", "fast_sin", "fast_cos", "fast_tanh"}) {
    functions.push_back({name, {"x"}, 1, elementwise});
  }
  return functions;
}

const std::vector<Builtin>& functions() {
  return immortal([] { return make_functions(); });
}

}  // namespace

std::optional<StaticValue> find_builtin(std::string_view name) {
  const auto function = std::ranges::find(functions(), name, &Builtin::name);
  if (function != functions().end()) return Function{.builtin = &*function};
  if (const std::optional<DType> type = parse_dtype(name)) return *type;
  if (name == "None") return NewAxis{};
  if (name == "inf") return static_value_of(std::numeric_limits<double>::infinity());
  if (name == "pi") return static_value_of(std::numbers::pi);
  return std::nullopt;
}

std::vector<std::string_view> builtin_names() {
  std::vector<std::string_view> names = {"None", "inf", "pi", "true", "false"};
  for (const TypeRow& row : kTypeTable) names.push_back(row.name);
  for (const Builtin& function : functions()) names.push_back(function.name);
  return names;
}

ScalarOp op_named(std::string_view name) {
  for (int op = 0; op < kScalarOpCount; ++op) {
    if (name_of(static_cast<ScalarOp>(op)) == name) return static_cast<ScalarOp>(op);
  }
  bug("no operation is called {}", name);
}

}  // namespace kiln::check
