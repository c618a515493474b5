#pragma once

// Block IR: what one block of threads does. It is tile IR with a home and a layout on each tile, and with ops for
// rings, copies, waits and roles. One `Function` stands for one `parallel`, and keeps the numbers of tile IR's values.

#include <variant>

#include "compiler/gpu/block_ir/ops.h"
#include "compiler/gpu/home.h"
#include "compiler/gpu/plan/host.h"
#include "compiler/ir/operands.h"

namespace kiln::gpu::block {

using ir::Value;

/// An `ir::Reshape` here is one that no `View` describes.
using OpKind = std::variant<ir::Literal, ir::Iota, ir::Elementwise, ir::Reshape, ir::If, ir::Parallel, ir::Print, View,
                            Convert, Shift, Blend, Gather, Allocate, ReadPart, WritePart, Share, Reduce, Scan, Load,
                            Store, Prefetch, BulkStore, WaitStores, Check, Mma, ReadyOperand, WaitMma,
                            AllocateTensorMemory, FreeTensorMemory, Ring, InitRings, AcquireEmpty, Copy, BulkLoad, Fill,
                            Commit, WaitCopies, AcquireFull, Clip, Part, Release, Advance, Free, Turns, TakeTurn,
                            PassTurn, Fence, Barrier, For, StridedFor, Specialize, GridIndex, Ticket, Assume>;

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
  ir::Position position;
  /// In which it takes its tiles, unless its results or its matrix instruction say. See `operand_layout`.
  Layout layout;
  /// A `bool`. Where it is false, the op touches no memory and reports nothing.
  std::optional<Value> guard;

  template <typename... Kinds>
  bool is() const {
    return (std::holds_alternative<Kinds>(kind) || ...);
  }
  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&kind);
  }
  template <typename Kind>
  Kind* as() {
    return std::get_if<Kind>(&kind);
  }
  Value result() const { return results.front(); }
  Value source() const { return operands.front(); }
  const Region& body() const { return regions.front(); }
  Region& body() { return regions.front(); }
};

/// Calls `visit` on the operands and the guard.
template <typename SomeOp, typename Visit>
void for_each_use(SomeOp& op, const Visit& visit) {
  for (auto& operand : op.operands) visit(operand);
  if (op.guard) visit(*op.guard);
}

/// (x..., init... if `has_init`, live if `across`), and then, by `Scan::Chain`:
///   Loop      place, running...; the running totals after this tile are further results
///   LookBack  place, chain, length, table
struct ScanOp {
  explicit ScanOp(const Op& op) : op(op), scan(*op.as<Scan>()) {}
  const Op& op;
  const Scan& scan;

  std::span<const Value> inputs() const { return std::span(op.operands).first(scan.components); }
  std::span<const Value> inits() const {
    return std::span(op.operands).subspan(scan.components, scan.has_init ? scan.components : 0);
  }
  Value live() const { return rest()[0]; }
  Value place() const { return rest()[1]; }  ///< how many tiles of its chain come before this one
  std::span<const Value> running() const { return rest().subspan(2); }
  Value chain() const { return rest()[2]; }
  Value length() const { return rest()[3]; }
  Value table() const { return rest()[4]; }

  /// Of one total for each row that is scanned: with the axis, and without it.
  Layout totals_layout(const ir::Shape& shape) const;
  Layout inits_layout(const ir::Shape& shape) const;

 private:
  std::span<const Value> rest() const { return std::span(op.operands).subspan(inputs().size() + inits().size()); }
};

struct ValueInfo {
  ir::Type type;
  Home home = Home::Uniform;
  Layout layout;                 ///< if it is in `Registers` or in flight
  layout::SharedLayout shared;   ///< if it is `Shared`
  bool is_displaced = false;     ///< It is a part of a shared tile that does not begin at that tile's corner.
  std::optional<Expr> argument;  ///< The host works it out, so no op defines it.
};

struct Function {
  const ir::Kernel& kernel;
  const Target& target;
  Host& host;
  layout::Threads threads;  ///< that compute one iteration
  int packed = 1;           ///< iterations in a block
  /// The passes fill in its shape and its descriptors, and lowering its arguments.
  LaunchStep launch;
  int resident = 1;
  bool divides_without_branches = false;
  std::vector<ValueInfo> values;
  Region body;

  const ValueInfo& operator[](Value value) const { return values[index_of(value)]; }
  ValueInfo& operator[](Value value) { return values[index_of(value)]; }
  Value new_value(ValueInfo info);
  /// A scalar's too, which every thread holds.
  Layout layout_of(Value value) const;
  std::optional<Bits> literal(Value value) const;
};

/// The layout in which `op` takes the tile at `position` among its operands, unless it takes it from where it is: from
/// shared memory, or in flight.
std::optional<Layout> operand_layout(const Function& function, const Op& op, std::size_t position);

}  // namespace kiln::gpu::block
