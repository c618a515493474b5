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
    return kind != nullptr && std::ranges::count(std::array{Exp, Exp2, Exp4, Tanh, Sigmoid}, kind->op) != 0 &&
           function_[op.result()].type.rank() > 1;
  }

  // A group that met a barrier in its turn would wait for the other, which waits for the turn.
  bool may_need_barrier(const Op& op) const {
    if (const auto* reduce = op.as<Reduce>())
      return (layout::span_of(op.layout.warps) &
              layout::Numbering(function_[op.source()].type.shape).mask(reduce->axis)) != 0;
    if (op.is<Convert>()) {
      const ValueInfo& from = function_[op.source()];
      const ValueInfo& to = function_[op.result()];
      return from.home != Home::Registers || to.home != Home::Registers ||
             layout::route(from.layout, to.layout) == layout::Route::SharedMemory;
    }
    return !op.is<ir::Literal, ir::Iota, ir::Elementwise, ir::If, View>() &&
           !(op.is<Load>() && op.as<Load>()->read_only);
  }

  // A product that read a temporary buffer might be given a barrier too.
  bool reads_only_ring(const std::vector<Op>& ops, const Op& mma) const {
    const auto is_safe = [&](Value value) {
      if (function_[value].home == Home::Registers) return true;
      for (const Op& op : std::views::reverse(ops)) {
        if (op.results.empty() || op.result() != value) continue;
        if (!op.is<View>()) return op.is<Part>();
        value = op.source();
      }
      return false;
    };
    return is_safe(ir::DotOp(mma).a()) && is_safe(ir::DotOp(mma).b());
  }

  // Where the turn starts. It ends with the next product.
  std::vector<Op>::iterator find_turn(std::vector<Op>& ops) const {
    const auto first = std::ranges::find_if(ops, &Op::is<Mma>);
    if (first == ops.end() || 2 * first->as<Mma>()->plan->unit().warps != 1 << function_.threads.warp_bits)
      return ops.end();
    // A lone product that its group waits for, and then scales, is the turn itself.
    if (!first->as<Mma>()->plan->can_overlap())
      return first->as<Mma>()->overwrites && std::ranges::count_if(ops, &Op::is<Mma>) == 1 && !getenv("KX_NOF8")
                 ? first
                 : ops.end();
    const auto wait = std::ranges::find_if(ops, &Op::is<WaitMma>);
    if (wait == ops.end() || wait->as<WaitMma>()->pending > 0) return ops.end();
    const auto any_before_product = [&](auto test) {
      return std::any_of(wait + 1, std::ranges::find_if(wait, ops.end(), &Op::is<Mma>),
                         [&](const Op& op) { return ir::holds(op, test); });
    };
    const bool pays = any_before_product([&](const Op& op) { return is_slow(op); });
    return pays && !any_before_product([&](const Op& op) { return may_need_barrier(op); }) ? wait + 1 : ops.end();
  }

  void alternate(std::vector<Op>& ops) {
    const auto start = find_turn(ops);
    const auto product = std::ranges::find_if(start, ops.end(), &Op::is<Mma>);
    if (product == ops.end() || !product->as<Mma>()->plan->unit().is_asynchronous || !reads_only_ring(ops, *product))
      return;
    if (!turns_) turns_ = function_.new_value({});
    const std::ptrdiff_t place = start - ops.begin();
    ops.insert(product + 1, {PassTurn{}, {*turns_}, {}, {}, product->position});
    ops.insert(ops.begin() + place, {TakeTurn{}, {*turns_}, {}, {}, ops[place].position});
  }

  Function& function_;
  std::optional<Value> turns_;
};

}  // namespace

void alternate_consumers(Function& function) { Alternator(function).run(); }

}  // namespace kiln::gpu::block
