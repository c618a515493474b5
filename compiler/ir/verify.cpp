#include "compiler/ir/verify.h"

#include <algorithm>
#include <bit>

#include "compiler/ir/print.h"
#include "runtime/support/fail.h"

namespace kiln::ir {
namespace {

const Type kIndex{DType::I64, {}};
const Type kCondition{DType::Bool, {}};

bool accepts(ScalarOp op, DType type) {
  using enum ScalarOp;
  if (type != widened(type)) return false;
  if (type == DType::Bool) return op >= And && op <= Ne;
  return is_float(type) ? op <= Max || op >= Eq : op <= Le;
}

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel) : kernel_(kernel), states_(kernel.types.size()) {}

  void run() {
    expect(kernel_.body.parameters.empty() && kernel_.body.yields.empty(),
           "the kernel's body takes and yields nothing");
    enter(kernel_.body);
    for (const Tensor& tensor : kernel_.tensors) {
      for (const Value extent : tensor.extents) expect(type_of(extent) == kIndex, "a tensor's extents are i64 scalars");
    }
  }

 private:
  struct State {
    bool is_defined = false;
    bool is_visible = false;
    bool in_combiner = false;
  };

  void expect(bool holds, const char* rule) const {
    if (holds) return;
    if (op_ == nullptr) bug("invalid IR in {}: {}", kernel_.name, rule);
    bug("invalid IR from {}: {}\n{}", to_string(kernel_, op_->position), rule, to_string(kernel_, *op_));
  }

  const Type& type_of(Value value) const {
    expect(index_of(value) < states_.size() && states_[index_of(value)].is_visible,
           "a value is defined before its use");
    expect(states_[index_of(value)].in_combiner == in_combiner_, "a combiner uses no value from outside");
    return kernel_.type_of(value);
  }

  std::vector<Type> types_of(std::span<const Value> values) const {
    std::vector<Type> types;
    for (const Value value : values) types.push_back(kernel_.type_of(value));
    return types;
  }

  void define(const std::vector<Value>& values) {
    for (const Value value : values) {
      expect(index_of(value) < states_.size() && !states_[index_of(value)].is_defined, "a value is defined once");
      const Shape& shape = kernel_.type_of(value).shape;
      expect(shape.size() <= 4 && std::ranges::all_of(shape, [](int extent) { return extent > 0; }),
             "a tile has up to 4 positive extents");
      states_[index_of(value)] = {true, true, in_combiner_};
    }
  }

  void hide(const std::vector<Value>& values) {
    for (const Value value : values) states_[index_of(value)].is_visible = false;
  }

  void enter(const Region& region) {
    const Op* parent = op_;
    define(region.parameters);
    for (const Op& op : region.ops) visit(op, parent);
    op_ = parent;
    for (const Value value : region.yields) type_of(value);
  }

  void visit(const Op& op, const Op* parent) {
    op_ = &op;
    for (const Value operand : op.operands) type_of(operand);
    const bool outer = in_combiner_;
    if (op.is<Reduce>() || op.is<Scan>()) in_combiner_ = true;
    for (const Region& region : op.regions) {
      enter(region);
      hide(region.parameters);
      for (const Op& inner : region.ops) hide(inner.results);
    }
    in_combiner_ = outer;
    define(op.results);
    parent_ = parent;
    check_place(op);
    std::visit([&](const auto& kind) { check(kind); }, op.kind);
  }

  void check_place(const Op& op) const {
    const bool is_scalar_work =
        op.is<Literal>() || (op.is<Elementwise>() && op.results.size() == 1 && result().is_scalar());
    const bool is_host_work = op.is<Argument>() || op.is<Require>() || op.is<Parallel>();
    expect(is_scalar_work || !in_combiner_, "a combiner holds only literals and scalar arithmetic");
    expect(is_scalar_work || is_host_work == (parent_ == nullptr),
           "the kernel's own body holds scalars, arguments, requires and parallels, and only it does");
  }

  void counts(std::size_t operands, std::size_t results, std::size_t regions = 0) const {
    expect(op_->operands.size() == operands && op_->results.size() == results && op_->regions.size() == regions,
           "an op has the operands, results and regions of its kind");
  }
  const Type& operand(std::size_t i) const { return kernel_.type_of(op_->operands[i]); }
  const Type& result() const { return kernel_.type_of(op_->result()); }

  void check(const Literal& literal) const {
    counts(0, 1);
    expect(result().is_scalar() && normalize(result().dtype, literal.value) == literal.value,
           "a literal is a normalised scalar");
  }

  void check(const Argument& argument) const {
    counts(0, 1);
    expect(argument.input.kind == Input::Kind::Scalar ? result().is_scalar() : result() == kIndex,
           "an argument is a scalar parameter or an i64");
  }

  void check(const Iota& /*iota*/) const {
    counts(0, 1);
    expect(result().dtype == DType::I32 && result().rank() == 1, "iota is i32, of rank 1");
  }

  void check(const Elementwise& elementwise) const {
    using enum ScalarOp;
    const ScalarOp op = elementwise.op;
    const auto arity = std::max<std::size_t>(arity_of(op), op == Asm ? op_->operands.size() : 0);
    counts(arity, 1);
    const DType type = operand(op == Asm ? 0 : arity - 1).dtype;
    bool has_shape = false;
    for (std::size_t i = 0; i < arity; ++i) {
      has_shape = has_shape || operand(i).shape == result().shape;
      expect(operand(i).is_scalar() || operand(i).shape == result().shape,
             "an operand is a scalar or has the result's shape");
      expect(op == Asm || operand(i).dtype == (op == Select && i == 0 ? DType::Bool : type), "operands have one type");
    }
    expect(has_shape, "some operand has the result's shape");
    if (op == Bitcast) {
      expect(size_of(type) == size_of(result().dtype) && type != DType::Bool && result().dtype != DType::Bool,
             "a bitcast keeps the size");
    } else if (op != Convert) {
      expect(op == Select || op == Asm || accepts(op, type), "the operation takes this type");
      expect(result().dtype == (op >= Eq && op <= Le ? DType::Bool : type), "the result has the operation's type");
    }
  }

  void check_rearrangement(std::size_t tiles = 1, bool has_step = false) const {
    counts(tiles + (has_step ? 1 : 0), 1);
    for (std::size_t i = 0; i < tiles; ++i)
      expect(operand(i).dtype == result().dtype, "moving elements keeps their type");
  }

  void check(const Broadcast& /*broadcast*/) const {
    check_rearrangement();
    expect(operand(0).is_scalar() || std::ranges::equal(operand(0).shape, result().shape,
                                                        [](int from, int to) { return from == 1 || from == to; }),
           "a broadcast repeats a scalar, or axes of extent 1");
  }

  void check(const Reshape& /*reshape*/) const {
    check_rearrangement();
    expect(operand(0).elements() == result().elements(), "a reshape keeps the count of elements");
  }

  void check(const Permute& permute) const {
    check_rearrangement();
    const int rank = result().rank();
    expect(operand(0).rank() == rank && std::ssize(permute.axes) == rank, "a permute keeps the rank");
    for (int axis = 0; axis < rank; ++axis)
      expect(std::ranges::count(permute.axes, axis) == 1, "a permute names each axis once");
    for (int axis = 0; axis < rank; ++axis) {
      expect(result().shape[axis] == operand(0).shape[permute.axes[axis]], "a permute moves extents with their axes");
    }
  }

  void check_window(const Type& whole, const Type& part, const std::vector<int>& offsets,
                    std::optional<int> moving_axis) const {
    expect(whole.rank() == part.rank() && std::ssize(offsets) == whole.rank(), "a part has the whole's rank");
    for (int axis = 0; axis < whole.rank(); ++axis) {
      expect(offsets[axis] >= 0 && offsets[axis] + part.shape[axis] <= whole.shape[axis],
             "a part lies inside the whole");
    }
    if (!moving_axis) return;
    expect(kernel_.type_of(op_->operands.back()) == kIndex, "a part's step is an i64 scalar");
    expect(*moving_axis >= 0 && *moving_axis < part.rank() &&
               std::has_single_bit(static_cast<unsigned>(part.shape[*moving_axis])),
           "a part moves along an axis where its extent is a power of two");
  }

  void check(const Slice& slice) const {
    check_rearrangement(1, slice.moving_axis.has_value());
    check_window(operand(0), result(), slice.offsets, slice.moving_axis);
  }

  void check(const Insert& insert) const {
    check_rearrangement(2, insert.moving_axis.has_value());
    expect(operand(0) == result(), "an insert has the whole's type");
    check_window(operand(0), operand(1), insert.offsets, insert.moving_axis);
  }

  void check(const Gather& gather) const {
    counts(2, 1);
    expect(operand(0).dtype == result().dtype && operand(1) == Type{DType::I32, result().shape} &&
               operand(0).rank() == result().rank() && gather.axis >= 0 && gather.axis < result().rank(),
           "a gather has an i32 position for each element of its result");
    for (int axis = 0; axis < result().rank(); ++axis) {
      expect(axis == gather.axis || operand(0).shape[axis] == 1 || operand(0).shape[axis] == result().shape[axis],
             "a gather keeps or repeats its other axes");
    }
  }

  void check(const Dot& dot) const {
    counts(3 + 2 * static_cast<std::size_t>(dot.form), 1);
    const Type& a = operand(0);
    const Type& b = operand(1);
    const int rank = result().rank();
    expect((rank == 2 || rank == 3) && a.rank() == rank && b.rank() == rank && operand(2) == result(),
           "a dot has rank 2 or 3");
    Shape left = result().shape;
    Shape right = result().shape;
    left[rank - 1] = right[rank - 2] = a.shape.back();
    expect(a.shape == left && b.shape == right, "a dot takes [M, K] by [K, N]");
    if (dot.form != Dot::Form::Plain) {
      const int blocks = operand(3).shape.back();
      expect(operand(3) == Type{DType::E8M0, {left[0], blocks}} && operand(4) == Type{DType::E8M0, {blocks, right[1]}},
             "a dot has a scale for each block");
    }
    if (dot.form == Dot::Form::Scaled) return;
    const auto is_byte = [](DType type) { return type == DType::I8 || type == DType::U8; };
    expect((is_float(a.dtype) ? a.dtype == b.dtype || (is_f8(a.dtype) && is_f8(b.dtype))
                              : is_byte(a.dtype) && is_byte(b.dtype)) &&
               result().dtype == widened(a.dtype),
           "a dot takes one float type, f8s or 8-bit integers, and widens");
  }

  // Gives the shape of the elements without the axis.
  Shape check_combiner(int axis, std::size_t operands) const {
    const std::size_t count = op_->results.size();
    expect(count > 0, "there is something to combine");
    counts(operands, count, 1);
    expect(axis >= 0 && axis < operand(0).rank(), "the axis exists");
    std::vector<Type> scalars;
    for (std::size_t i = 0; i < count; ++i) {
      expect(operand(i).shape == operand(0).shape, "the elements have one shape");
      scalars.push_back({operand(i).dtype, {}});
    }
    expect(types_of(op_->regions[0].yields) == scalars, "a combiner yields an element");
    std::vector<Type> both = scalars;
    both.insert(both.end(), scalars.begin(), scalars.end());
    expect(types_of(op_->regions[0].parameters) == both, "a combiner takes two elements");
    Shape rest = operand(0).shape;
    rest.erase(rest.begin() + axis);
    return rest;
  }

  void check(const Reduce& reduce) const {
    const Shape rest = check_combiner(reduce.axis, op_->results.size());
    for (std::size_t i = 0; i < op_->results.size(); ++i) {
      expect(kernel_.type_of(op_->results[i]) == Type{operand(i).dtype, rest}, "a reduction drops the axis");
    }
  }

  void check(const Scan& scan) const {
    const std::size_t count = op_->results.size();
    const Shape rest = check_combiner(scan.axis, count * (scan.has_init ? 2 : 1) + (scan.across ? 1 : 0));
    for (std::size_t i = 0; i < count; ++i) {
      expect(kernel_.type_of(op_->results[i]) == operand(i), "a scan keeps the type");
      expect(!scan.has_init || operand(count + i) == Type{operand(i).dtype, rest}, "an init lacks only the axis");
    }
    expect(scan.has_init || !scan.exclusive, "an exclusive scan has an init");
    if (!scan.across) return;
    expect(operand(op_->operands.size() - 1) == kIndex, "the count of live positions is an i64 scalar");
    expect(parent_->is<Parallel>() && *scan.across >= 0 && *scan.across < std::ssize(parent_->operands),
           "an across scan is directly in a parallel, and names a dimension of it");
  }

  // `tile` is what is loaded or stored.
  void check_access(const TensorAccess& access, const Type& tile) const {
    expect(access.tensor >= 0 && access.tensor < std::ssize(kernel_.tensors), "the tensor exists");
    const Tensor& tensor = kernel_.tensors[access.tensor];
    expect(tile.dtype == tensor.dtype && access.subscripts.size() == tensor.extents.size(),
           "an access has the tensor's type and rank");
    expect(op_->is<Load>() || tensor.access != Access::In, "an input is not written");
    unsigned span_axes = 0;
    bool gathers = false;
    for (const Subscript& subscript : access.subscripts) {
      const bool is_span = subscript.kind == Subscript::Kind::Span;
      const bool is_gather = subscript.kind == Subscript::Kind::Gather;
      expect(subscript.operand >= 1 && subscript.operand + (is_span ? 1 : 0) < std::ssize(op_->operands),
             "a subscript's operands exist");
      expect(operand(subscript.operand) == (is_gather ? Type{DType::I64, tile.shape} : kIndex),
             "a subscript has its kind's type");
      gathers = gathers || is_gather;
      if (!is_span) continue;
      expect(operand(subscript.operand + 1) == kIndex, "a span's limit is an i64 scalar");
      expect(
          subscript.tile_axis >= 0 && subscript.tile_axis < tile.rank() && (span_axes >> subscript.tile_axis & 1) == 0,
          "a span has an axis of its own");
      span_axes |= 1U << subscript.tile_axis;
    }
    expect(gathers || span_axes + 1 == 1U << tile.rank(), "every axis of an access is indexed");
  }

  void check(const Load& load) const {
    counts(std::max<std::size_t>(op_->operands.size(), 1), 1);
    check_access(load, result());
    expect(operand(0) == result() || operand(0) == Type{result().dtype, {}},
           "a fill is a scalar or has the result's shape");
  }

  void check(const Store& store) const { check_write(store, 0); }

  void check(const Atomic& atomic) const {
    check_write(atomic, op_->results.empty() ? 0 : 1);
    expect(takes(atomic.op, operand(0).dtype), "the atomic takes this type");
    expect((op_->results.empty() || result() == operand(0)) &&
               (atomic.op != AtomicOp::Cas || operand(op_->operands.size() - 1) == operand(0)),
           "the old and the expected elements have the value's type");
  }

  void check_write(const TensorAccess& access, std::size_t results) const {
    counts(std::max<std::size_t>(op_->operands.size(), 1), results);
    check_access(access, operand(0));
  }

  void check(const For& loop) const {
    counts(op_->results.size() + 1, op_->results.size(), 1);
    const Region& body = op_->regions[0];
    const std::vector<Type> carried = types_of(std::span(op_->operands).subspan(1));
    expect(operand(0) == kIndex && types_of(body.parameters) == types_of(op_->operands),
           "a loop takes its index and the carried values");
    expect(types_of(body.yields) == carried && types_of(op_->results) == carried, "carried values keep their types");
    expect(!loop.leaves_early || (!carried.empty() && carried.back() == kCondition),
           "a loop that leaves early carries a bool last");
  }

  void check(const If& /*branch*/) const {
    counts(1, op_->results.size(), 2);
    expect(operand(0) == kCondition, "a condition is a bool scalar");
    for (const Region& region : op_->regions) {
      expect(region.parameters.empty() && types_of(region.yields) == types_of(op_->results),
             "a branch takes nothing and yields the results");
    }
  }

  void check(const Parallel& /*parallel*/) const {
    counts(op_->operands.size(), 0, 1);
    const std::vector<Type> indices(op_->operands.size(), kIndex);
    expect(types_of(op_->operands) == indices && types_of(op_->regions[0].parameters) == indices &&
               op_->regions[0].yields.empty(),
           "a parallel has an i64 index for each count, and yields nothing");
  }

  void check(const Require& /*require*/) const {
    counts(1, 0);
    expect(operand(0) == kCondition, "a condition is a bool scalar");
  }

  void check(const Assert& /*claim*/) const {
    counts(1, 0);
    expect(operand(0).dtype == DType::Bool, "an assert takes bool");
  }

  void check(const WithGradient& /*rule*/) const { expect(false, "the checker leaves no rule of a gradient"); }

  void check(const Print& /*print*/) const { counts(op_->operands.size(), 0); }

  const Kernel& kernel_;
  std::vector<State> states_;
  const Op* op_ = nullptr;
  const Op* parent_ = nullptr;
  bool in_combiner_ = false;
};

}  // namespace

void verify(const Kernel& kernel) { Verifier(kernel).run(); }

}  // namespace kiln::ir
