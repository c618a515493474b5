#pragma once

// Tile IR: what a kernel computes, with no word of threads or of where a tile lives. It is SSA with nested regions,
// and an op may use any value defined before it in its own region or an enclosing one.
//
// All compile-time work is done: calls are inlined, `unroll for` is unrolled, conversions are explicit, and every loop
// counts from 0 in steps of 1.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "runtime/abi/formula.h"
#include "runtime/abi/signature.h"
#include "runtime/types/atomic_op.h"

namespace kiln::ir {

using Shape = std::vector<int>;

/// A tile. One of rank 0 is a scalar.
struct Type {
  DType dtype = DType::F32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  bool is_scalar() const { return shape.empty(); }
  std::int64_t elements() const;
  bool operator==(const Type&) const = default;
};

/// An index into `Kernel::types`.
enum class Value : std::uint32_t {};
constexpr std::size_t index_of(Value value) { return static_cast<std::size_t>(value); }

struct Position {
  std::uint32_t file = 0;  ///< an index into `Kernel::files`
  std::uint32_t line = 0;  ///< from 1, as is the column
  std::uint32_t column = 0;
  std::uint32_t bytes = 0;  ///< of the token or the expression that starts there
};

// Below, (a, b) lists an op's operands.

/// A scalar.
struct Literal {
  Bits value = 0;
  bool operator==(const Literal&) const = default;
};

/// A run-time size, a scalar parameter, or a tensor parameter's address or stride. Only in the kernel's own body.
struct Argument {
  Input input;
  bool operator==(const Argument&) const = default;
};

/// The `i32` tile 0, 1, 2, ... of rank 1.
struct Iota {
  bool operator==(const Iota&) const = default;
};

/// Each operand is a scalar or has the result's shape, and one at least has the result's shape.
/// (x, input...) for `Asm`: x, which on one target is worked out from the inputs, of any types, by some assembly.
struct Elementwise {
  ScalarOp op = ScalarOp::Add;
  int assembly = 0;  ///< an index into `Kernel::assemblies`
  bool operator==(const Elementwise&) const = default;
};

/// (x): repeats a scalar, or a tile of the result's rank along its axes of extent 1.
struct Broadcast {
  bool operator==(const Broadcast&) const = default;
};

/// (x): the same elements in row-major order. Either side may be a scalar.
struct Reshape {
  bool operator==(const Reshape&) const = default;
};

/// (x): axis `i` of the result is axis `axes[i]` of x.
struct Permute {
  std::vector<int> axes;
  bool operator==(const Permute&) const = default;
};

/// (x): the part of x that starts at `offsets` and has the result's shape, which has x's rank.
/// (x, step) with a `moving_axis`: the part lies `step` times its own extent further along that axis. The step is an
/// `i64`, and the extent a power of two. Only `strip_mine` makes these.
struct Slice {
  std::vector<int> offsets;
  std::optional<int> moving_axis;
  bool operator==(const Slice&) const = default;
};

/// (whole, part): `whole`, with `part`, of the same rank, in place at `offsets`.
/// (whole, part, step) with a `moving_axis`: as in `Slice`. `whole` is then a loop's carried value, used only here, and
/// the result is only yielded in its place.
struct Insert {
  std::vector<int> offsets;
  std::optional<int> moving_axis;
  bool operator==(const Insert&) const = default;
};

/// (x, positions): the elements of x at these `i32` positions along `axis`, all of which are inside it. The positions
/// have the result's shape, and so does x along each other axis, unless its extent there is 1.
struct Gather {
  int axis = 0;
  bool operator==(const Gather&) const = default;
};

inline constexpr int kScaleBlock = 32;

/// (a, b, accumulator): accumulator + a b. All have rank 2, or rank 3 and one batch extent.
struct Dot {
  enum class Form : std::uint8_t {
    Plain,
    /// (a, b, accumulator, a's scales, b's scales): each `kScaleBlock` elements along k are multiplied by an `e8m0`.
    /// They are f8, or else `u8` that each hold two `f4e2m1`. Only a back end with such an instruction sees this form.
    Scaled,
    /// `Plain`, followed by the scales and then the a and b of a `Scaled` product that gives the same.
    Both,
  };
  std::optional<bool> tf32;  ///< in place of `Variant::tf32`
  Form form = Form::Plain;
  bool operator==(const Dot&) const = default;
};

/// (x...): one result for each x, without the axis. The region is the combiner: from the earlier element's scalars and
/// then the later one's, it yields the combined ones. It uses no value from outside, and no tile or tensor.
/// (x..., live) with `across`: as in `Scan`. Only the checker sees these, since it ends with `split_across_reductions`.
struct Reduce {
  int axis = 0;
  std::optional<int> across;
  bool operator==(const Reduce&) const = default;
};

/// (x..., init... if `has_init`, live if `across`): one result for each x. The region is a combiner, as in `Reduce`.
/// Each init has the shape of x without the axis. `live` is an `i64` scalar, 1 or more and perhaps above the extent:
/// the positions below it are live.
struct Scan {
  int axis = 0;
  bool reverse = false;
  bool exclusive = false;
  bool has_init = false;
  std::optional<int> across;  ///< a dimension of the `Parallel` whose region holds this op directly
  bool operator==(const Scan&) const = default;
};

/// How one axis of a tensor is indexed. `operand` is the position, among the op's operands, of:
///   Point   an `i64` scalar;
///   Span    the `i64` scalar `start`, followed by the `i64` scalar `limit`: position p along `tile_axis` is index
///           start + p, and is live if that is below the limit;
///   Gather  an `i64` tile with the shape of the whole access.
struct Subscript {
  enum class Kind : std::uint8_t { Point, Span, Gather };
  Kind kind = Kind::Point;
  int operand = 0;
  int tile_axis = 0;
  bool operator==(const Subscript&) const = default;
};

/// The positions that a load, store or atomic touches. One that is not live, or is outside the tensor, is left out.
struct TensorAccess {
  int tensor = 0;                     ///< an index into `Kernel::tensors`
  std::vector<Subscript> subscripts;  ///< one for each axis of the tensor
  bool operator==(const TensorAccess&) const = default;
};

/// (fill, subscripts' operands...): `fill` is a scalar or has the result's shape.
struct Load : TensorAccess {
  bool operator==(const Load&) const = default;
};

/// (value, subscripts' operands...): `value` has the tensor's type and the shape of the whole access.
struct Store : TensorAccess {
  bool operator==(const Store&) const = default;
};

/// As `Store`, and `Cas` has the expected elements as its last operand. If it has a result, that is the old elements,
/// with zeros for the positions that are left out.
struct Atomic : TensorAccess {
  AtomicOp op = AtomicOp::Add;
  bool operator==(const Atomic&) const = default;
};

/// (count, init...): runs the region `count` times, which is an `i64` and not negative. The region takes the `i64`
/// index and the carried values, and yields their next values. The results are the last ones.
struct For {
  bool leaves_early = false;  ///< The last carried value is a `bool`, at first true. No trip starts once it is false.
  bool operator==(const For&) const = default;
};

/// The count of a `while`.
inline constexpr std::int64_t kEndless = std::int64_t{1} << 62;

/// (condition): runs the first region or the second, and gives what that yields.
struct If {
  bool operator==(const If&) const = default;
};

/// (count...): runs the region for every combination of its `i64` indices, in any order. No count is negative. Only in
/// the kernel's own body.
struct Parallel {
  bool operator==(const Parallel&) const = default;
};

/// (condition): refuses the call before anything runs. Only in the kernel's own body.
struct Require {
  std::string message;
  bool operator==(const Require&) const = default;
};

/// (condition): a `bool` of any shape, all of which must be true.
struct Assert {
  std::string message;
  bool is_required = false;  ///< a `require` inside a `parallel`, which is checked even without `Variant::debug`
  bool operator==(const Assert&) const = default;
};

/// (value...)
struct Print {
  std::string text;
  bool operator==(const Print&) const = default;
};

/// (y, x...): y, with a rule of the author's for its gradient. From that of y, the region yields that of each x. It has
/// no effect. Only the checker and `gradient::derive` see these.
struct WithGradient {
  bool is_same_value = false;  ///< The one x is y itself, worked out another way.
  bool operator==(const WithGradient&) const = default;
};

using OpKind =
    std::variant<Literal, Argument, Iota, Elementwise, Broadcast, Reshape, Permute, Slice, Insert, Gather, Dot, Reduce,
                 Scan, Load, Store, Atomic, For, If, Parallel, Require, Assert, Print, WithGradient>;

struct Op;

struct Region {
  std::vector<Value> parameters;
  std::vector<Op> ops;
  std::vector<Value> yields;
};

struct Op {
  OpKind kind;
  std::vector<Value> operands;
  std::vector<Value> results;
  std::vector<Region> regions;
  Position position;

  template <typename Kind>
  bool is() const {
    return std::holds_alternative<Kind>(kind);
  }
  /// Null if the op is of another kind.
  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&kind);
  }
  /// Whether it is that elementwise op.
  bool applies(ScalarOp op) const { return is<Elementwise>() && as<Elementwise>()->op == op; }
  /// Null unless the op is a load, a store or an atomic.
  const TensorAccess* access() const;

  // operands.h names the rest.
  Value result() const { return results.front(); }
  /// The first operand of an op that works on one thing: a rearrangement, a fold, a unary op or a claim.
  Value source() const { return operands[0]; }
  Value lhs() const { return operands[0]; }  ///< of a binary op
  Value rhs() const { return operands[1]; }
  /// Of a `For` or a `Parallel`.
  const Region& body() const { return regions[0]; }
  Region& body() { return regions[0]; }
};

/// A parameter's memory as another type or shape. It keeps the first axes of `base`. The others are contiguous there,
/// and hold the rest of this tensor in row-major order.
struct TensorView {
  int base = 0;  ///< an index into `Kernel::tensors`
  int kept_axes = 0;
};

struct Tensor {
  std::string name;
  DType dtype = DType::F32;
  Access access = Access::In;
  std::optional<int> parameter;  ///< an index into the signature's parameters; scratch has none
  std::vector<Value> extents;    ///< `i64` scalars of the kernel's own body, never negative
  std::optional<TensorView> view;
};

/// One result of an `asm`.
struct Assembly {
  std::string target;  ///< as `is_for` takes it
  std::string text;    ///< in which `$0`, `$1` and so on are the results and then the inputs
  std::vector<DType> results;
  int result = 0;
};

struct Kernel {
  std::string name;
  std::vector<std::string> files;
  std::vector<Tensor> tensors;  ///< the parameters that are present, their views, and scratch
  std::vector<Assembly> assemblies;
  std::vector<Type> types;
  /// Holds only `Literal`, `Argument`, scalar `Elementwise`, `Require` and `Parallel`.
  Region body;

  const Type& type_of(Value value) const { return types[index_of(value)]; }
  Value new_value(Type type);
};

/// The `Parallel` ops of its body, in order.
std::vector<const Op*> parallels_of(const Kernel& kernel);

inline bool leaves_early(const Op& op) { return op.is<For>() && op.as<For>()->leaves_early; }
inline bool is_across(const Op& op) { return op.is<Scan>() && op.as<Scan>()->across; }
/// The dimension along which a scan or a reduction with `across` runs.
inline std::optional<int> chain_of(const Op& op) {
  return op.is<Scan>() ? op.as<Scan>()->across : op.is<Reduce>() ? op.as<Reduce>()->across : std::nullopt;
}

/// Calls `visit` on each op of `region` and of the regions inside it, an op before its contents.
template <typename SomeRegion, typename Visit>
void walk(SomeRegion& region, const Visit& visit) {
  for (auto& op : region.ops) {
    visit(op);
    for (auto& inner : op.regions) walk(inner, visit);
  }
}

/// Whether the op, or one inside it, passes `test`.
template <typename SomeOp, typename Test>
bool holds(const SomeOp& op, const Test& test) {
  if (test(op)) return true;
  return std::ranges::any_of(op.regions, [&](const auto& region) {
    return std::ranges::any_of(region.ops, [&](const SomeOp& inner) { return holds(inner, test); });
  });
}
template <typename Kind>
bool holds(const Op& op) {
  return holds(op, [](const Op& part) { return part.is<Kind>(); });
}

/// What an op does beyond giving its results, the ops inside it included.
struct Effects {
  std::vector<int> reads;   ///< tensors
  std::vector<int> writes;  ///< tensors
  bool reports = false;     ///< prints, or may refuse or stop the call
};
Effects effects_of(const Op& op);

}  // namespace kiln::ir
