#pragma once

#include <functional>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "compiler/passes/simplify/numbering.h"

namespace kiln::gradient {

using ir::Op;
using ir::Region;
using ir::Shape;
using ir::Value;
using Values = std::vector<Value>;

/// The subscripts of an access, apart from any tensor.
struct Place {
  struct Axis {
    ir::Subscript::Kind kind = ir::Subscript::Kind::Point;
    Value index{};  ///< or a span's start
    Value limit{};
    int tile_axis = 0;
  };
  std::vector<Axis> axes;
  Shape shape;

  /// The same within one row of a tensor that has one more axis in front.
  Place in_row(Value row) const;
  /// And within `count` of its rows, which become the tile's first axis.
  Place in_rows(Value first, int count, Value limit) const;
};

/// Builds a kernel through the folds of `simplify`, so that equal expressions are equal values at once.
class Emitter : public simplifier::Numbering {
 public:
  /// `kernel` has no values yet.
  explicit Emitter(ir::Kernel& kernel) : Numbering(kernel), kernel(kernel) {}

  static constexpr int kTileElements = 1024;

  ir::Kernel& kernel;
  /// Whether a cotangent of 0 must stay 0 even where no mask says so, whatever slope it meets.
  bool keeps_zeros = false;

  Shape shape_of(Value value) const { return type_of(value).shape; }
  /// Whether every element is that number, as a literal.
  bool is_all(Value value, double number) const;

  Value integer(std::int64_t value) { return literal(DType::I64, static_cast<Bits>(value)); }
  Value number(DType type, double value) { return literal(type, from_double(type, value)); }
  Value zeros(const ir::Type& type) { return broadcast(number(type.dtype, 0), type.shape); }
  /// The `i32` positions along one axis, in a shape that broadcasts to `shape`.
  Value positions(const Shape& shape, int axis);
  /// Whether they are below an `i64`.
  Value positions_below(const Shape& shape, int axis, Value count);
  Value product(const Values& counts);
  /// The number of `indices` among all their combinations, in row-major order.
  Value flatten(const Values& indices, const Values& counts);

  /// The operands are scalars, or tiles of one rank that broadcast together.
  Value apply(ScalarOp op, Values operands);
  Value apply(ScalarOp op, Value a, std::int64_t b) { return apply(op, {a, integer(b)}); }
  Value convert(Value x, DType to);
  /// `x` where `condition` holds, and elsewhere 0.
  Value masked(Value x, Value condition);
  /// `g` times `slope`, plus `rest`.
  Value scale(Value g, Value slope, std::optional<Value> rest = std::nullopt);
  Value is_nonzero(Value x) { return apply(ScalarOp::Ne, {x, number(type_of(x).dtype, 0)}); }
  /// The sum, with no work for what is zero: a product takes the other term as its accumulator.
  Value add(Value a, Value b);
  /// `product` equals `a` times `b`, and costs nothing. So `scale` will take (a x) b as `product` times x.
  void note_product(Value a, Value b, Value product) { free_products_[{a, b}] = product; }

  Value broadcast(Value x, const Shape& shape);
  Value reshape(Value x, const Shape& shape);
  Value permute(Value x, std::vector<int> axes);
  Value transpose(Value x);
  Value slice(Value x, std::vector<int> offsets, const Shape& shape);
  Value insert(Value whole, Value part, std::vector<int> offsets);
  Value dot(Value a, Value b, std::optional<bool> tf32);
  Value reduce(ScalarOp op, Value x, int axis);
  Value sum(Value x, int axis) { return reduce(ScalarOp::Add, x, axis); }

  /// Gives the new tensor's index.
  int add_scratch(std::string_view purpose, DType type, Values extents);
  /// One with room for a tile of that type at each combination of the `rows`.
  int add_table(std::string_view purpose, Values rows, const ir::Type& tile);
  /// All of a tile in such a table.
  Place place_in_table(const Values& row, const Shape& shape);
  Value load(int tensor, const Place& place, std::optional<Value> fill = std::nullopt);
  void store(int tensor, const Place& place, Value value);
  void update(int tensor, const Place& place, Value value);
  /// Gives what is there, and leaves zeros.
  Value exchange(int tensor, const Place& place);

  /// Ops with regions take a function from the region's parameters to what it yields.
  using Body = std::function<Values(const Values&)>;
  using Trip = std::function<Values(Value index, const Values& carried)>;
  Region region(const std::vector<ir::Type>& parameters, const Body& body, bool is_combiner = false);
  Values emit(ir::OpKind kind, Values operands, const std::vector<ir::Type>& results, std::vector<Region> regions = {});
  Values loop(Value count, Values inits, const Trip& trip, ir::For kind = {});
  Values branch(Value condition, const std::function<Values(bool is_taken)>& side);
  void parallel(Values counts, const std::function<void(const Values& indices)>& body);
  /// The combiner of a fold over `tiles`. `body` takes the earlier element and then the later one.
  Region combiner(const Values& tiles, const Body& body);
  /// A `parallel` over all of a tensor, in tiles of at most so many elements.
  void for_each_tile(int tensor, const std::function<void(const Place&)>& body, int elements = kTileElements);

  std::vector<ir::Type> types_of(const Values& values) const;

 private:
  ir::TensorAccess address(int tensor, const Place& place, Values& operands);

  std::map<std::pair<Value, Value>, Value> free_products_;
};

}  // namespace kiln::gradient
