#include "compiler/gradient/emitter.h"

#include <bit>
#include <numeric>
#include <string>
#include <tuple>
#include <utility>

#include "compiler/ir/operands.h"
#include "compiler/passes/simplify/folds.h"

namespace kiln::gradient {

using enum ScalarOp;
using Kind = ir::Subscript::Kind;

Place Place::in_row(Value row) const {
  Place place = *this;
  place.axes.insert(place.axes.begin(), {.index = row});
  return place;
}

Place Place::in_rows(Value first, int count, Value limit) const {
  Place place = *this;
  for (Axis& axis : place.axes) axis.tile_axis += axis.kind == Kind::Span ? 1 : 0;
  place.axes.insert(place.axes.begin(), {Kind::Span, first, limit, 0});
  place.shape.insert(place.shape.begin(), count);
  return place;
}

bool Emitter::is_all(Value value, double number) const {
  const std::optional<Bits> bits = literal_of(simplifier::unrepeated(*this, value));
  return bits && to_double(type_of(value).dtype, *bits) == number;
}

Value Emitter::positions(const Shape& shape, int axis) {
  Shape along(shape.size(), 1);
  along[axis] = shape[axis];
  return reshape(make(ir::Iota{}, {}, {DType::I32, {shape[axis]}}), along);
}

// In just the form that `live` has, so that the two are one value.
Value Emitter::positions_below(const Shape& shape, int axis, Value count) {
  const Value below = apply(Lt, {positions({shape[axis]}, 0), convert(apply(Min, count, shape[axis]), DType::I32)});
  return reshape(below, shape_of(positions(shape, axis)));
}

Value Emitter::product(const Values& counts) {
  return std::accumulate(counts.begin(), counts.end(), integer(1),
                         [&](Value a, Value b) { return apply(Mul, {a, b}); });
}

Value Emitter::flatten(const Values& indices, const Values& counts) {
  Value number = integer(0);
  for (std::size_t i = 0; i < indices.size(); ++i) number = apply(Add, {apply(Mul, {number, counts[i]}), indices[i]});
  return number;
}

Value Emitter::apply(ScalarOp op, Values operands) {
  ir::Type type{op >= Eq && op <= Le ? DType::Bool : type_of(operands.back()).dtype, {}};
  for (const Value operand : operands) {
    const Shape shape = shape_of(operand);
    type.shape.resize(std::max(type.shape.size(), shape.size()), 1);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) type.shape[axis] = std::max(type.shape[axis], shape[axis]);
  }
  return simplifier::elementwise(*this, op, std::move(operands), type);
}

Value Emitter::convert(Value x, DType to) { return simplifier::elementwise(*this, Convert, {x}, {to, shape_of(x)}); }

Value Emitter::masked(Value x, Value condition) { return apply(Select, {condition, x, number(type_of(x).dtype, 0)}); }

Value Emitter::scale(Value g, Value slope, std::optional<Value> rest) {
  if (keeps_zeros) {
    slope = masked(slope, is_nonzero(g));
  } else if (const Op* product = made_by<ir::Elementwise>(g); product != nullptr && product->applies(Mul)) {
    if (const auto known = free_products_.find({product->lhs(), slope}); known != free_products_.end())
      std::tie(g, slope) = std::pair(known->second, product->rhs());
  }
  return rest ? apply(Fma, {g, slope, *rest}) : apply(Mul, {g, slope});
}

Value Emitter::add(Value a, Value b) {
  if (is_all(a, 0)) return b;
  if (is_all(b, 0)) return a;
  if (const Op* product = made_by<ir::Dot>(b)) {
    const ir::DotOp dot(*product);
    return make(product->kind, {dot.a(), dot.b(), add(a, dot.accumulator())}, type_of(a));
  }
  for (const auto& [whole, other] : {std::pair(a, b), std::pair(b, a)}) {
    const Op* window = made_by<ir::Insert>(other);
    if (window == nullptr || !is_all(ir::InsertOp(*window).whole(), 0)) continue;
    const std::vector<int>& offsets = window->as<ir::Insert>()->offsets;
    const Value part = ir::InsertOp(*window).part();
    return insert(whole, add(slice(whole, offsets, shape_of(part)), part), offsets);
  }
  return apply(Add, {a, b});
}

Value Emitter::broadcast(Value x, const Shape& shape) { return simplifier::broadcast(*this, x, shape); }
Value Emitter::reshape(Value x, const Shape& shape) { return simplifier::reshape(*this, x, shape); }
Value Emitter::permute(Value x, std::vector<int> axes) { return simplifier::permute(*this, x, std::move(axes)); }

Value Emitter::transpose(Value x) {
  std::vector<int> axes(shape_of(x).size());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes.end()[-1], axes.end()[-2]);
  return permute(x, axes);
}

Value Emitter::slice(Value x, std::vector<int> offsets, const Shape& shape) {
  return simplifier::slice(*this, x, std::move(offsets), shape);
}

Value Emitter::insert(Value whole, Value part, std::vector<int> offsets) {
  if (type_of(whole) == type_of(part)) return part;
  return make(ir::Insert{std::move(offsets)}, {whole, part}, type_of(whole));
}

Value Emitter::dot(Value a, Value b, std::optional<bool> tf32) {
  ir::Type type{widened(type_of(a).dtype), shape_of(a)};
  type.shape.back() = shape_of(b).back();
  return make(ir::Dot{tf32}, {a, b, zeros(type)}, type);
}

Value Emitter::reduce(ScalarOp op, Value x, int axis) {
  ir::Type type = type_of(x);
  const int extent = type.shape[axis];
  type.shape.erase(type.shape.begin() + axis);
  if (extent == 1) return reshape(x, type.shape);
  const auto combine = [&](const Values& pair) { return Values{apply(op, pair)}; };
  return emit(ir::Reduce{axis}, {x}, {type}, {combiner({x}, combine)})[0];
}

int Emitter::add_scratch(std::string_view purpose, DType type, Values extents) {
  const auto index = static_cast<int>(kernel.tensors.size());
  kernel.tensors.push_back(
      {std::string(purpose) + "_" + std::to_string(index), type, Access::InOut, std::nullopt, std::move(extents)});
  return index;
}

int Emitter::add_table(std::string_view purpose, Values rows, const ir::Type& tile) {
  for (const int extent : tile.shape) rows.push_back(integer(extent));
  return add_scratch(purpose, tile.dtype, std::move(rows));
}

Place Emitter::place_in_table(const Values& row, const Shape& shape) {
  Place place{.shape = shape};
  for (const Value index : row) place.axes.push_back({.index = index});
  for (int axis = 0; axis < std::ssize(shape); ++axis)
    place.axes.push_back({Kind::Span, integer(0), integer(shape[axis]), axis});
  return place;
}

ir::TensorAccess Emitter::address(int tensor, const Place& place, Values& operands) {
  ir::TensorAccess access{tensor, {}};
  for (const Place::Axis& axis : place.axes) {
    access.subscripts.push_back({axis.kind, static_cast<int>(operands.size()), axis.tile_axis});
    operands.push_back(axis.kind == Kind::Gather ? broadcast(axis.index, place.shape) : axis.index);
    if (axis.kind == Kind::Span) operands.push_back(axis.limit);
  }
  return access;
}

Value Emitter::load(int tensor, const Place& place, std::optional<Value> fill) {
  const DType type = kernel.tensors[tensor].dtype;
  Values operands = {fill ? simplifier::unrepeated(*this, *fill) : number(type, 0)};
  const ir::TensorAccess access = address(tensor, place, operands);
  return make(ir::Load{access}, std::move(operands), {type, place.shape});
}

void Emitter::store(int tensor, const Place& place, Value value) {
  Values operands = {broadcast(convert(value, kernel.tensors[tensor].dtype), place.shape)};
  const ir::TensorAccess access = address(tensor, place, operands);
  emit(ir::Store{access}, std::move(operands), {});
}

void Emitter::update(int tensor, const Place& place, Value value) {
  Values operands = {convert(value, kernel.tensors[tensor].dtype)};
  const ir::TensorAccess access = address(tensor, place, operands);
  emit(ir::Atomic{access, AtomicOp::Add}, std::move(operands), {});
}

Value Emitter::exchange(int tensor, const Place& place) {
  const ir::Type type{kernel.tensors[tensor].dtype, place.shape};
  Values operands = {zeros(type)};
  const ir::TensorAccess access = address(tensor, place, operands);
  return emit(ir::Atomic{access, AtomicOp::Exchange}, std::move(operands), {type})[0];
}

std::vector<ir::Type> Emitter::types_of(const Values& values) const {
  std::vector<ir::Type> types;
  for (const Value value : values) types.push_back(type_of(value));
  return types;
}

Region Emitter::region(const std::vector<ir::Type>& parameters, const Body& body, bool is_combiner) {
  const ir::Position outer = position;
  open(is_combiner);
  Region made;
  for (const ir::Type& type : parameters) made.parameters.push_back(new_value(type));
  made.yields = body(made.parameters);
  made.ops = close();
  position = outer;
  return made;
}

Values Emitter::emit(ir::OpKind kind, Values operands, const std::vector<ir::Type>& results,
                     std::vector<Region> regions) {
  Op op{std::move(kind), std::move(operands), {}, std::move(regions), position};
  for (const ir::Type& type : results) op.results.push_back(new_value(type));
  if (op.access() != nullptr) note_write();
  Values made = op.results;
  append(std::move(op));
  return made;
}

Values Emitter::loop(Value count, Values inits, const Trip& trip, ir::For kind) {
  const std::vector<ir::Type> results = types_of(inits);
  inits.insert(inits.begin(), count);
  note_write();  // A load in the body may follow a store of the trip before.
  std::vector<Region> body(1);
  body[0] = region(types_of(inits), [&](const Values& all) { return trip(all[0], {all.begin() + 1, all.end()}); });
  return emit(kind, std::move(inits), results, std::move(body));
}

Values Emitter::branch(Value condition, const std::function<Values(bool)>& side) {
  std::vector<Region> sides;
  for (const bool is_taken : {true, false}) sides.push_back(region({}, [&](const Values&) { return side(is_taken); }));
  const std::vector<ir::Type> results = types_of(sides[0].yields);
  return emit(ir::If{}, {condition}, results, std::move(sides));
}

void Emitter::parallel(Values counts, const std::function<void(const Values&)>& body) {
  const std::ptrdiff_t rank = std::ssize(counts);
  if (counts.empty()) counts = {integer(1)};
  std::vector<Region> regions(1);
  regions[0] = region(types_of(counts), [&](const Values& indices) {
    body({indices.begin(), indices.begin() + rank});
    return Values();
  });
  emit(ir::Parallel{}, std::move(counts), {}, std::move(regions));
}

Region Emitter::combiner(const Values& tiles, const Body& body) {
  std::vector<ir::Type> scalars;
  for (std::size_t i = 0; i < 2 * tiles.size(); ++i) scalars.push_back({type_of(tiles[i % tiles.size()]).dtype, {}});
  return region(scalars, body, /*is_combiner=*/true);
}

void Emitter::for_each_tile(int tensor, const std::function<void(const Place&)>& body, int elements) {
  constexpr int kRowOfUnknownLength = 256;
  const Values extents = kernel.tensors[tensor].extents;
  const int rank = static_cast<int>(extents.size());
  const int first_span = std::max(rank - 2, 0);
  Shape shape(rank - first_span);
  if (rank > 0) {
    const Bits row = literal_of(extents.back()).value_or(kRowOfUnknownLength);
    shape.back() = static_cast<int>(std::clamp<Bits>(row, 1, elements));
  }
  if (rank > 1) shape[0] = static_cast<int>(std::bit_floor(static_cast<unsigned>(elements / shape[1])));
  Values counts = extents;
  for (int axis = first_span; axis < rank; ++axis)
    counts[axis] = apply(CeilDiv, extents[axis], shape[axis - first_span]);
  parallel(counts, [&](const Values& indices) {
    Place place{.shape = shape};
    for (int axis = 0; axis < first_span; ++axis) place.axes.push_back({.index = indices[axis]});
    for (int axis = first_span; axis < rank; ++axis) {
      const int tile_axis = axis - first_span;
      place.axes.push_back({Kind::Span, apply(Mul, indices[axis], shape[tile_axis]), extents[axis], tile_axis});
    }
    body(place);
  });
}

}  // namespace kiln::gradient
