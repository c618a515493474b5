// Ping-pong scheduling. Two groups of consumers that run in step both leave the matrix unit idle during a softmax. If
// they take turns at that arithmetic, each group's products run under the other's:
//
//     %s = wait mma                        %s = wait mma;  take_turn %t
//     %p = exp2 %s                 =>      %p = exp2 %s
//     %o = mma.start %p, %v                %o = mma.start %p, %v;  pass_turn %t

#include <algorithm>
#include <array>
#include <ranges>

#include "compiler/gpu/block_ir/builder.h"
#include "compiler/gpu/block_ir/passes/passes.h"

namespace kiln::gpu::block {
namespace {

class Alternator {
 public:
  explicit Alternator(Function& function) : function_(function) {}

  void run() {
    ir::walk(function_.body, [&](Op& op) {
      if (op.is<For>() && std::ranges::any_of(op.body().ops, &Op::is<Release>)) alternate(op.body().ops);
    });
    if (!turns_) return;
    std::vector<Op>& ops = function_.body.ops;
    const auto init = std::ranges::find_if(ops, &Op::is<InitRings>);
    ops.insert(init, {Turns{}, {}, {*turns_}, {}, init->position});
  }

 private:
  bool is_slow(const Op& op) const {
    using enum ScalarOp;
    const auto* kind = op.as<ir::Elementwise>();
    return kind != nullptr && std::ranges::count(std::array{Exp, Exp2, Exp4, Tanh, FastTanh, Sigmoid}, kind->op) != 0 &&
           function_[op.result()].type.rank() > 1;
  }

  static bool is_in_ring(const std::vector<Op>& ops, Value value) {
    for (const Op& op : std::views::reverse(ops)) {
      if (op.results.empty() || op.result() != value) continue;
      if (!op.is<View>()) return op.is<Part>();
      value = op.source();
    }
    return false;
  }

  // A group that met a barrier in its turn would wait for the other, which waits for the turn.
  bool may_need_barrier(const std::vector<Op>& ops, const Op& op) const {
    if (const auto* reduce = op.as<Reduce>())
      return (layout::span_of(op.layout.warps) &
              layout::Numbering(function_[op.source()].type.shape).mask(reduce->axis)) != 0;
    if (op.is<Convert>()) {
      const ValueInfo& from = function_[op.source()];
      const ValueInfo& to = function_[op.result()];
      if (to.home != Home::Registers) return true;
      if (from.home != Home::Registers) return !is_in_ring(ops, op.source());
      return layout::route(from.layout, to.layout) == layout::Route::SharedMemory;
    }
    return !op.is<ir::Literal, ir::Iota, ir::Elementwise, ir::If, View>() &&
           !(op.is<Load>() && op.as<Load>()->read_only);
  }

  // A product that read a temporary buffer might be given a barrier too.
  bool reads_only_ring(const std::vector<Op>& ops, const Op& mma) const {
    return function_[ir::DotOp(mma).a()].home == Home::Registers && is_in_ring(ops, ir::DotOp(mma).b());
  }

  // `rotate_loops` has put a trip's products side by side, so there the turn is at starting those.
  bool alternate_products(std::vector<Op>& ops) {
    const auto ready = std::ranges::find_if(ops, &Op::is<ReadyOperand>);
    if (ready == ops.end()) return false;
    const auto first = std::ranges::find_if(ready, ops.end(), &Op::is<Mma>);
    const auto last = std::ranges::find_if(first + 1, ops.end(), &Op::is<Mma>);
    const auto is_in_the_way = [&](const Op& op) {
      return ir::holds(op, [&](const Op& part) { return may_need_barrier(ops, part); });
    };
    if (has_two_groups(first->as<Mma>()->plan->unit()) && reads_only_ring(ops, *first) && reads_only_ring(ops, *last) &&
        std::none_of(first + 1, last, is_in_the_way))
      add_turn(ops, first, last + 1);
    return true;
  }

  bool has_two_groups(const MatrixUnit& unit) const { return 2 * unit.warps == 1 << function_.threads.warp_bits; }

  void add_turn(std::vector<Op>& ops, std::vector<Op>::iterator begin, std::vector<Op>::iterator end) {
    if (!turns_) turns_ = function_.new_value({});
    const std::ptrdiff_t start = begin - ops.begin();
    ops.insert(end, {PassTurn{}, {*turns_}, {}, {}, std::prev(end)->position});
    ops.insert(ops.begin() + start, {TakeTurn{}, {*turns_}, {}, {}, ops[start].position});
  }

  void alternate(std::vector<Op>& ops) {
    if (alternate_products(ops)) return;
    const auto wait = std::ranges::find_if(ops, &Op::is<WaitMma>);
    if (wait == ops.end() || wait->as<WaitMma>()->pending > 0 || !has_two_groups(*wait->as<WaitMma>()->unit)) return;
    const auto next = std::ranges::find_if(wait, ops.end(), &Op::is<Mma>);
    const auto any_between = [&](auto test) {
      return std::any_of(wait + 1, next, [&](const Op& op) { return ir::holds(op, test); });
    };
    if (next == ops.end() || !any_between([&](const Op& op) { return is_slow(op); }) ||
        any_between([&](const Op& op) { return may_need_barrier(ops, op); })) {
      return;
    }
    add_turn(ops, wait + 1, reads_only_ring(ops, *next) ? next + 1 : next);
  }

  Function& function_;
  std::optional<Value> turns_;
};

}  // namespace

void alternate_consumers(Function& function) { Alternator(function).run(); }

}  // namespace kiln::gpu::block
