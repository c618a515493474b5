// Cuts the iterations of a `parallel` into tasks. The launch plan does the cutting, since it depends on the sizes
// and on the number of threads.

#include <algorithm>
#include <cmath>

#include "compiler/cpu/emit/emit.h"
#include "compiler/cpu/plan/op_facts.h"

namespace kiln::cpu {
namespace {

constexpr std::int64_t kMostIterations = std::int64_t{1} << 62;
constexpr double kLeastCyclesInTask = 20000;  // several times what it costs to hand one to another thread
constexpr int kTasksPerThread = 16;
constexpr int kChainsPerThread = 4;  // With fewer, whole chains would leave threads idle.

class ParallelEmitter {
 public:
  ParallelEmitter(Frame& frame, const ir::Op& parallel, const ParallelOptions& options)
      : frame_(frame),
        builder_(frame.builder),
        formula_(frame.host.launch_plan.formula),
        body_(parallel.body()),
        options_(options) {
    const auto scan = std::ranges::find_if(body_.ops, ir::is_across);
    if (scan != body_.ops.end()) {
      across_ = scan->as<ir::Scan>();
      frame.chain.dimension = frame.plan[scan->source()].dimensions[across_->axis];
    }
    for (const int tensor : ir::effects_of(parallel).writes)
      frame.written_classes.push_back(frame.host.tensors[tensor].alias_class);
    for (const ir::Value count : parallel.operands) counts_.push_back(frame.host.values.at(count));
    iterations_ = guarded_product(frame.host.launch_plan, counts_, kMostIterations,
                                  "a `parallel` would have more than 2^62 iterations");
  }

  // Gives the number of tasks.
  Expr emit(const Vec& task) {
    const Expr tasks = across_ == nullptr ? emit_independent(task) : emit_chained(task);
    if (frame_.streams) builder_.finish_streaming();
    return tasks;
  }

 private:
  Expr apply(ScalarOp op, Expr a, Expr b) { return formula_.apply(op, a, b); }
  Expr less(Expr a, Expr b) { return formula_.apply(ScalarOp::Lt, DType::Bool, {a, b}); }
  Expr choose(Expr condition, Expr a, Expr b) {
    return formula_.apply(ScalarOp::Select, DType::I64, {condition, a, b});
  }
  Expr threads() { return formula_.input({Input::Kind::Processors}); }

  // A `parallel` that prints is one task, so that its lines come in order.
  Expr least_iterations_in_task() {
    bool prints = false;
    ir::walk(body_, [&](const ir::Op& op) { prints |= op.is<ir::Print>(); });
    return formula_.integer(prints ? kMostIterations
                                   : static_cast<std::int64_t>(std::ceil(kLeastCyclesInTask / options_.cycles)));
  }

  Expr share_of(Expr items, Expr least) {
    const Expr tasks = apply(ScalarOp::Mul, threads(), formula_.integer(kTasksPerThread));
    return apply(ScalarOp::Max, apply(ScalarOp::Div, items, tasks), least);
  }

  void for_each_in_share(const Vec& task, Expr items, Expr share, const std::function<void(const Vec&)>& visit) {
    const Vec first = task * frame_.argument(share);
    builder_.loop(lesser(frame_.argument(items) - first, frame_.argument(share)),
                  [&](const Vec& i) { visit(first + i); });
  }

  Expr emit_independent(const Vec& task) {
    const Expr share = share_of(iterations_, least_iterations_in_task());
    for_each_in_share(task, iterations_, share, [&](const Vec& iteration) {
      bind_indices(iteration);
      emit_iteration();
    });
    return apply(ScalarOp::CeilDiv, iterations_, share);
  }

  // A task is either some whole chains, or, if they are relayed, one step of one. Earlier steps are earlier tasks.
  Expr emit_chained(const Vec& task) {
    const Expr zero = formula_.integer(0);
    const Expr one = formula_.integer(1);
    const Expr steps = counts_[*across_->across];
    const Expr chains = apply(ScalarOp::Div, iterations_, steps);
    const Expr least = least_iterations_in_task();
    const Expr most_relayed = apply(ScalarOp::Mul, apply(ScalarOp::Sub, threads(), one),
                                    formula_.integer(options_.carry_across ? 0 : kChainsPerThread));
    const Expr relayed =
        formula_.apply(ScalarOp::And, DType::Bool,
                       {less(chains, most_relayed),
                        less(least, apply(ScalarOp::Div, iterations_, formula_.integer(kTasksPerThread)))});
    const Expr share = choose(relayed, one, share_of(chains, apply(ScalarOp::CeilDiv, least, steps)));

    Chain& chain = frame_.chain;
    chain.relayed = frame_.argument(relayed);
    chain.relayed_chains = choose(relayed, chains, zero);
    const Expr turn = choose(relayed, choose(less(one, chains), zero, threads()), one);
    chain.next_tile = frame_.argument(turn) * (across_->reverse ? -1 : 1);
    const Vec first_step = task / frame_.argument(chains);
    for_each_in_share(task % frame_.argument(chains), chains, share, [&](const Vec& number) {
      builder_.loop(frame_.argument(choose(relayed, one, steps)), [&](const Vec& i) {
        chain.number = number;
        chain.step = first_step + i;
        bind_indices(number);
        frame_.bind(body_.parameters[*across_->across],
                    across_->reverse ? frame_.argument(steps) - 1 - chain.step : chain.step);
        emit_iteration();
      });
    });
    return choose(relayed, iterations_, apply(ScalarOp::CeilDiv, chains, share));
  }

  // Binds every index but that of the chain. The last changes fastest.
  void bind_indices(const Vec& number) {
    std::vector<int> dimensions;
    for (int i = static_cast<int>(counts_.size()) - 1; i >= 0; --i) {
      if (across_ == nullptr || i != *across_->across) dimensions.push_back(i);
    }
    Vec rest = cast(number, DType::U64);
    for (const int i : dimensions) {
      const Vec count = cast(frame_.argument(counts_[i]), DType::U64);
      const bool is_slowest = i == dimensions.back();
      frame_.bind(body_.parameters[i], cast(is_slowest ? rest : rest % count, DType::I64));
      if (!is_slowest) rest = rest / count;
    }
  }

  // Emits a scalar of the `parallel` ahead of its turn.
  void emit_early(ir::Value value, std::vector<bool>& emitted) {
    std::vector<const ir::Op*> needed;
    for (std::vector pending = {value}; !pending.empty();) {
      const ir::Value next = pending.back();
      pending.pop_back();
      const ir::Op* definition = frame_.plan.defs.definition(next);
      if (frame_.plan.defs.region(next) != &body_ || definition == nullptr || emitted[ir::index_of(next)]) continue;
      emitted[ir::index_of(next)] = true;
      needed.push_back(definition);
      pending.insert(pending.end(), definition->operands.begin(), definition->operands.end());
    }
    std::ranges::sort(needed);  // into the order of the body
    for (const ir::Op* op : needed) emit_op(frame_, *op);
  }

  void find_needed_positions() {
    std::vector<bool> emitted(frame_.plan.tiles.size());
    ir::walk(body_, [&](const ir::Op& op) {
      if (op.access() == nullptr || op.is<ir::Load>()) return;
      for (const int dimension : frame_.plan[op.source()].dimensions) {
        Vec needed = builder_.integer(0);
        const std::vector<StoredSpan>& spans = frame_.plan.limits[dimension];
        if (spans.empty() || spans[0].store != &op) continue;
        for (const auto& [store, axis] : spans) {
          const int operand = store->access()->subscripts[axis].operand;
          emit_early(store->operands[operand], emitted);
          emit_early(store->operands[operand + 1], emitted);
          needed = greater(positions_before_end(frame_, *store, axis), needed);
        }
        frame_.set_needed(dimension, needed);
      }
    });
  }

  void emit_iteration() {
    find_needed_positions();
    emit_ops(frame_, body_);
  }

  Frame& frame_;
  Builder& builder_;
  Formula& formula_;
  const ir::Region& body_;
  const ParallelOptions& options_;
  const ir::Scan* across_ = nullptr;
  std::vector<Expr> counts_;
  Expr iterations_ = 0;
};

}  // namespace

void emit_parallel(Builder& builder, const Plan& plan, HostPlan& host, const ir::Op& parallel,
                   const ParallelOptions& options) {
  LaunchStep step{.entry = options.entry, .grid_y = host.launch_plan.formula.integer(1)};
  builder.define_entry(options.entry, [&](const EntryParameters& entry) {
    Frame frame(builder, plan, host, step, entry);
    step.grid_x = ParallelEmitter(frame, parallel, options).emit(entry.task);
    step.shared_bytes = static_cast<std::uint32_t>(frame.memory.most_used());
  });
  host.launch_plan.steps.emplace_back(std::move(step));
}

}  // namespace kiln::cpu
