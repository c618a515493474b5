#include "frontend/check/tiles.h"

#include <algorithm>
#include <numeric>

#include "frontend/check/numbers.h"
#include "frontend/check/picks.h"
#include "frontend/check/scans.h"
#include "frontend/check/views.h"
#include "frontend/limits.h"
#include "runtime/support/scoped.h"

namespace kiln::check {
namespace {

// The extents may also come as one tuple, such as another tile's `shape`. With `elements`, one may be -1, for the rest.
ir::Shape shape_given(Context& context, const Arguments& arguments, std::optional<std::int64_t> elements = {}) {
  ir::Shape shape;
  std::optional<std::size_t> open;
  for (const Item& item : arguments.all("extents...")) {
    const Scoped at(context.position, item.position);
    const auto* tuple = item.static_value.as<Tuple>();
    for (const StaticValue& extent : tuple != nullptr ? *tuple : Tuple{item.static_value}) {
      const bool is_open = elements && context.as_known_integer(extent, "an extent") == -1;
      if (is_open && open) context.error("only one extent can be -1");
      if (is_open) open = shape.size();
      shape.push_back(is_open ? 1 : context.as_extent(extent, "an extent"));
    }
  }
  context.builder_for(shape);
  if (!open) return shape;
  const std::int64_t others = ir::Type{DType::Bool, shape}.elements();
  if (*elements % others != 0) context.error("{} elements do not divide by the other extents, {}", *elements, others);
  shape[*open] = static_cast<int>(*elements / others);
  return shape;
}

DType product_type(Context& context, DType a, DType b) {
  if ((a == b && is_float(a) && a != DType::E8M0) || (is_f8(a) && is_f8(b))) return widened(a);
  if (is_integer(a) && is_integer(b) && size_of(a) == 1 && size_of(b) == 1) return DType::I32;
  context.error(
      "`dot` takes two tiles of one float type, of f8 types or of 8-bit integers, but these hold `{}` and `{}`{}",
      name_of(a), name_of(b), is_float(a) && is_float(b) ? "; convert one, as in `f16(x)`" : "");
}

Tile product(Context& context, const Tile& a, const Tile& b, const ir::Dot& kind) {
  const ir::Shape& left = a.type.shape;
  const ir::Shape& right = b.type.shape;
  const auto is_matrix = [](const ir::Shape& shape) { return shape.size() == 2 || shape.size() == 3; };
  if (!is_matrix(left) || !is_matrix(right) || left.back() != right.end()[-2]) {
    context.error("`dot` takes [M, K] by [K, N], with an optional batch axis in front, but these are {} and {}",
                  describe(left), describe(right));
  }
  if (left.size() == 3 && right.size() == 3 && left[0] != right[0] && left[0] != 1 && right[0] != 1) {
    context.error("the shapes {} and {} differ in their batch axis", describe(left), describe(right));
  }
  const ir::Shape batch = common_shape(context, {left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
  const auto batched = [&](const Tile& x, int rows, int columns) {
    ir::Shape shape = batch;
    shape.insert(shape.end(), {rows, columns});
    return *broadcast_to(context, x, shape).value;
  };
  const int m = left.end()[-2];
  const int k = left.back();
  const int n = right.back();
  const ir::Value zeros = batched(known(product_type(context, a.type.dtype, b.type.dtype), 0), m, n);
  std::vector<ir::Value> operands = {batched(a, m, k), batched(b, k, n), zeros};
  return context.tile(context.builder().value(kind, std::move(operands), context.kernel.type_of(zeros)));
}

// Gives the operands the types in which they are multiplied, which hold them exactly.
ir::Dot settle_operands(Context& context, const Arguments& arguments, Tile& a, Tile& b) {
  ir::Dot kind;
  if (arguments.find("precision") != nullptr) {
    const std::string precision = arguments.text("precision");
    if (precision != "f32" && precision != "tf32") context.error(R"(the `precision` of `dot` is "f32" or "tf32")");
    kind.tf32 = precision == "tf32";
  }
  const auto is_tiny = [](const Tile& x) { return is_f8(x.type.dtype) || x.type.dtype == DType::F4E2M1; };
  // Matrix units keep fewer bits in a sum of f8 products than in one of `f16`.
  if (is_tiny(a) && is_tiny(b) && (kind.tf32 == false || is_packed(a.type.dtype) || is_packed(b.type.dtype))) {
    a = cast(context, a, DType::F16);
    b = cast(context, b, DType::F16);
  }
  for (const auto& [own, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    const DType beside = other->type.dtype;
    const bool joins_float = is_float(beside) && size_of(beside) > 1;
    if (is_packed(own->type.dtype) && (joins_float || is_integer(own->type.dtype)))
      *own = cast(context, *own, joins_float ? beside : DType::I8);
  }
  if (a.type.dtype != DType::F32) kind.tf32.reset();
  return kind;
}

}  // namespace

StaticValue full(Context& context, const Arguments& arguments) {
  const DType type = arguments.type("type");
  const Tile value =
      arguments.find("value") != nullptr ? coerce(context, arguments.tile("value"), type) : known(type, 0);
  return broadcast_to(context, value, shape_given(context, arguments));
}

StaticValue iota(Context& context, const Arguments& arguments) {
  const int extent = arguments.extent("n");
  return context.tile(context.builder_for({extent}).iota(extent));
}

StaticValue transpose(Context& context, const Arguments& arguments) {
  const Tile x = arguments.tile("x");
  if (x.type.rank() < 2) context.error("`transpose` swaps the last two axes, but this is {}", describe(x));
  std::vector<int> axes(x.type.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::iter_swap(axes.end() - 2, axes.end() - 1);
  return context.tile(context.builder().permute(*x.value, axes));
}

StaticValue permute(Context& context, const Arguments& arguments) {
  const Tile x = arguments.tile("x");
  std::vector<int> axes;
  for (const Item& item : arguments.all("axes...")) {
    const Scoped at(context.position, item.position);
    axes.push_back(context.as_axis(item.static_value, x.type.rank()));
    if (std::ranges::count(axes, axes.back()) > 1) context.error("axis {} is named twice", axes.back());
  }
  if (axes.size() != x.type.shape.size()) context.error("`permute` must name each axis of {}", describe(x));
  return x.is_known() ? x : context.tile(context.builder().permute(*x.value, axes));
}

StaticValue reshape(Context& context, const Arguments& arguments) {
  if (const auto* tensor = arguments["x"].as<Tensor>())
    return view_as_shape(context, *tensor, arguments.all("extents..."));
  const Tile x = settle(context, arguments.tile("x"));
  const ir::Type result{x.type.dtype, shape_given(context, arguments, x.type.elements())};
  if (result.elements() != x.type.elements()) {
    context.error("cannot reshape {} to {}: one has {} elements and the other {}", describe(x.type.shape),
                  describe(result.shape), x.type.elements(), result.elements());
  }
  return context.tile(context.builder().reshape(context.value_of(x), result.shape));
}

StaticValue concat(Context& context, const Arguments& arguments) {
  std::vector<Tile> parts;
  for (const Item& item : arguments.all("tiles...")) {
    const Scoped at(context.position, item.position);
    parts.push_back(context.as_tile(item.static_value, "what `concat` joins"));
    if (parts.back().type.is_scalar()) context.error("`concat` joins tiles, not scalars; `x[None]` gives one an axis");
  }
  unify(context, parts);
  ir::Type result = parts[0].type;
  if (arguments.find("axis") == nullptr && result.rank() > 1) context.error("`concat` needs `axis = ...` here");
  const int axis = arguments.axis(result.rank()).value_or(0);
  result.shape[axis] = 0;
  for (const Tile& part : parts) {
    ir::Shape expected = parts[0].type.shape;
    if (part.type.rank() == result.rank()) expected[axis] = part.type.shape[axis];
    if (part.type.shape != expected) {
      context.error("the shapes {} and {} must agree on every axis but {}", describe(parts[0].type.shape),
                    describe(part.type.shape), axis);
    }
    result.shape[axis] += part.type.shape[axis];
    context.builder_for(result.shape);
  }
  ir::Value whole = *broadcast_to(context, known(result.dtype, 0), result.shape).value;
  std::vector<int> offsets(result.shape.size());
  for (const Tile& part : parts) {
    whole = context.builder().value(ir::Insert{offsets}, {whole, *part.value}, result);
    offsets[axis] += part.type.shape[axis];
  }
  return context.tile(whole);
}

StaticValue dot(Context& context, const Arguments& arguments) {
  Tile a = arguments.tile("a");
  Tile b = arguments.tile("b");
  const ir::Dot kind = settle_operands(context, arguments, a, b);
  if (a.type.rank() != 1 && b.type.rank() != 1) return product(context, a, b, kind);
  // As in NumPy, a vector is a row on the left and a column on the right, and the result lacks that axis.
  const Tile result = product(context, a.type.rank() == 1 ? reshaped(context, a, {1, a.type.shape[0]}) : a,
                              b.type.rank() == 1 ? reshaped(context, b, {b.type.shape[0], 1}) : b, kind);
  ir::Shape shape = result.type.shape;
  if (a.type.rank() == 1) shape.erase(shape.end() - 2);
  if (b.type.rank() == 1) shape.pop_back();
  return reshaped(context, result, shape);
}

StaticValue dot_of_blocks(Context& context, const Arguments& arguments) {
  const Tile result = product(context, arguments.tile("a"), arguments.tile("b"), {});
  const ir::Type type = result.type;
  std::vector<ir::Value> operands = context.region->ops.back().operands;
  for (const char* name : {"a_scales", "b_scales", "rows"}) operands.push_back(*arguments.tile(name).value);
  const Tile columns = arguments.tile("columns");
  ir::Builder builder = context.builder();
  operands.push_back(
      builder.value(ir::Permute{{1, 0}}, {*columns.value}, {columns.type.dtype, arguments.tile("b").type.shape}));
  return context.tile(builder.value(ir::Dot{.form = ir::Dot::Form::Both}, std::move(operands), type));
}

// Between widths, the last axis grows or shrinks, and the lowest bits come first, as they do in memory.
StaticValue reinterpret(Context& context, const Arguments& arguments) {
  const DType to = arguments.type("type");
  if (const auto* tensor = arguments["x"].as<Tensor>()) return view_as_type(context, *tensor, to);
  const Tile x = arguments.tile("x");
  const DType from = x.type.dtype;
  if (x.type.is_scalar() || width_of(from) == width_of(to) || from == DType::Bool || to == DType::Bool)
    return bitcast(context, x, to);
  const bool splits = width_of(to) < width_of(from);
  const int parts = splits ? width_of(from) / width_of(to) : width_of(to) / width_of(from);
  if (!splits && x.type.shape.back() % parts != 0) {
    context.error("one `{}` takes {} of `{}`, and the last axis of {} is no multiple of that", name_of(to), parts,
                  name_of(from), describe(x));
  }
  ir::Shape shape = x.type.shape;
  shape.back() = splits ? shape.back() * parts : shape.back() / parts;
  ir::Shape grouped = splits ? x.type.shape : shape;
  grouped.push_back(splits ? 1 : parts);

  const DType wide = widened(bits_type(splits ? from : to));
  const Tile words = reshaped(context, cast(context, bitcast(context, x, bits_type(from)), wide), grouped);
  const Tile places = cast(context, context.tile(context.builder().iota(parts)), wide);
  const Tile shifts = apply(context, ScalarOp::Mul, {places, known(wide, std::min(width_of(from), width_of(to)))});
  Tile moved = apply(context, splits ? ScalarOp::Shr : ScalarOp::Shl, {words, shifts});
  if (!splits) moved = sum_along(context, moved, -1);
  Tile result = bitcast(context, cast(context, reshaped(context, moved, shape), bits_type(to)), to);
  if (!is_packed(to) || from != DType::U8) return result;
  // A mark of its own, since the ops before it may yet get masks.
  const ir::Value marked = context.builder().value(ir::Reshape{}, {*result.value}, result.type);
  context.unpacked_bytes[marked] = *x.value;
  return context.tile(marked);
}

// Each item is selected by its position, which moves nothing between threads.
Tile stack(Context& context, std::vector<Tile> items) {
  if (items.empty() || std::ssize(items) > limits::kTupleItems)
    context.error("a tile's literal has from 1 to {} items", limits::kTupleItems);
  unify(context, items);
  ir::Shape shape = items[0].type.shape;
  shape.insert(shape.begin(), static_cast<int>(items.size()));
  Tile result = broadcast_to(context, items[0], shape);
  for (int i = 1; i < std::ssize(items); ++i) {
    if (items[i].type.shape != items[0].type.shape) {
      context.error("the items of a tile must have one shape, but these have {} and {}", describe(items[0].type.shape),
                    describe(items[i].type.shape));
    }
    result = select(context, is_at(context, shape, 0, known_integer(i)), items[i], result);
  }
  return result;
}

}  // namespace kiln::check
