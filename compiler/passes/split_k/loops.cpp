// Which loops can be split.

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "compiler/analysis/combiner.h"
#include "compiler/analysis/likely_branches.h"
#include "compiler/analysis/reductions.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/independence.h"
#include "compiler/passes/split_k/partials.h"

namespace kiln {
namespace split {

bool shows_outside(const ir::Op& op) {
  return ir::holds(
      op, [](const ir::Op& part) { return part.is<ir::Store>() || part.is<ir::Atomic>() || part.is<ir::Print>(); });
}

}  // namespace split

namespace {

using ir::Op;
using split::shows_outside;

constexpr std::size_t kMostCarried = 16;  // It bounds the cost of a search.
constexpr int kFewRows = 16;
constexpr int kMostAxes = 3;  // Partial results are read several at a time, which takes one more.

class LoopFinder {
 public:
  LoopFinder(const ir::Kernel& kernel, const Variant& variant, const Op& parallel, MainBranch branch)
      : kernel_(kernel), variant_(variant), parallel_(parallel), branch_(branch) {}

  std::optional<CarryingLoop> as_carrying(const Op& loop) {
    if (loop.results.empty() || ir::leaves_early(loop) || (shows_outside(loop) && !has_independent_trips(loop)))
      return std::nullopt;
    CarryingLoop found{.loop = &loop};
    if (add_reductions(found, {})) {
      found.is_nest = is_nest(loop);
      return found;
    }
    const auto is_too_deep = [&](ir::Value result) { return kernel_.type_of(result).rank() > kMostAxes; };
    if (loop.results.size() > kMostCarried || std::ranges::any_of(loop.results, is_too_deep)) return std::nullopt;
    if (const auto softmax = online_softmax_of(defs(), loop); softmax && softmax->others.empty()) {
      found.softmax = softmax;
      return found;
    }

    if (!is_product_loop(loop)) found.by_fn = fn_reductions_of(defs(), parallel_, loop);
    std::vector<std::size_t> others;
    for (const FnReduction& one : found.by_fn) others.insert(others.end(), one.carried.begin(), one.carried.end());
    for (std::size_t i = 0; i < loop.results.size(); ++i) {
      if (std::ranges::count(others, i) != 0 || only_accumulates(loop, i)) continue;
      const std::optional<Recurrence> recurrence = recurrence_of(defs(), loop, i);
      if (!recurrence || std::ranges::find_first_of(others, recurrence->carried) != others.end()) return std::nullopt;
      found.recurrences.push_back(*recurrence);
      others.insert(others.end(), recurrence->carried.begin(), recurrence->carried.end());
    }
    return add_reductions(found, others) ? std::optional(found) : std::nullopt;
  }

  // The other writes are left to the first part, so they must give no results and meet no other access.
  bool can_share_stores(const Op& loop) {
    return loop.results.empty() && has_independent_trips(loop) &&
           (branch_.other == nullptr || std::ranges::none_of(branch_.other->ops, shows_outside)) &&
           std::ranges::all_of(ops(), [&](const Op* op) {
             return !shows_outside(*op) || (op->results.empty() && independence().can_move(*op));
           });
  }

  // Those of an iteration that takes the branch.
  std::vector<const Op*> ops() const {
    std::vector<const Op*> all;
    for (const Op& op : parallel_.body().ops) {
      if (&op != branch_.choice) all.push_back(&op);
    }
    for (std::size_t i = 0; branch_.taken != nullptr && i < branch_.taken->ops.size(); ++i)
      all.push_back(&branch_.taken->ops[i]);
    return all;
  }

 private:
  // An inner loop of constant length is left whole, since it may be unrolled.
  bool is_nest(const Op& outer) {
    const std::vector<Op>& ops = outer.body().ops;
    const auto inner = std::ranges::find_if(ops, &Op::is<ir::For>);
    if (inner == ops.end() || is_product_loop(outer)) return false;
    const ir::LoopOp loop(*inner);
    const bool does_all = std::ranges::is_permutation(inner->results, outer.body().yields) &&
                          std::ranges::is_permutation(loop.inits(), std::span(outer.body().parameters).subspan(1)) &&
                          std::ranges::count_if(ops, shows_outside) == (shows_outside(*inner) ? 1 : 0);
    return does_all && !defs().literal(loop.count()) && (!shows_outside(*inner) || has_independent_trips(*inner));
  }

  const Op* only_fold_of(ir::Value result, ScalarOp operation) {
    const std::span<const Op* const> users = defs().users(result);
    const bool is_fold = users.size() == 1 && reduces_by(*users[0], operation);
    return is_fold && defs().region(users[0]->result()) == defs().region(result) ? users[0] : nullptr;
  }

  bool add_reductions(CarryingLoop& found, const std::vector<std::size_t>& others) {
    const std::optional<std::vector<ScalarOp>> operations = reductions_of(kernel_, *found.loop, others);
    for (std::size_t i = 0; operations && i < operations->size(); ++i) {
      if (std::ranges::count(others, i) != 0) continue;
      const ScalarOp operation = (*operations)[i];
      found.by_op.push_back(
          {i, operation, shows_outside(*found.loop) ? only_fold_of(found.loop->results[i], operation) : nullptr});
    }
    return operations.has_value();
  }

  bool only_accumulates(const Op& loop, std::size_t i) const {
    std::vector<std::size_t> others(loop.results.size());
    std::iota(others.begin(), others.end(), 0);
    std::erase(others, i);
    return reductions_of(kernel_, loop, others).has_value();
  }

  bool has_independent_trips(const Op& loop) { return independence().has_independent_trips(defs(), loop); }

  // A GEMM's loop needs neither, and is looked at for each of its many candidates.
  const ir::UseDef& defs() { return defs_ ? *defs_ : defs_.emplace(kernel_); }
  const Independence& independence() {
    return independence_ ? *independence_
                         : independence_.emplace(parallel_, host_.emplace(plan_host(kernel_, variant_)), branch_.other);
  }

  const ir::Kernel& kernel_;
  const Variant& variant_;
  const Op& parallel_;
  MainBranch branch_;
  std::optional<ir::UseDef> defs_;
  std::optional<HostPlan> host_;
  std::optional<Independence> independence_;
};

// By the elements that its ops give.
double seeding_share_of(const ir::Kernel& kernel, const CarryingLoop& carrying) {
  std::unordered_set<ir::Value> needed;
  for (const Recurrence& recurrence : carrying.recurrences) {
    for (const std::size_t i : recurrence.carried) needed.insert(ir::LoopOp(*carrying.loop).next(i));
  }
  double seeding = 1;
  double all = 1;
  const std::vector<Op>& ops = carrying.loop->body().ops;
  for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
    const bool is_needed = std::ranges::any_of(op->results, [&](ir::Value result) { return needed.contains(result); });
    if (is_needed) needed.insert(op->operands.begin(), op->operands.end());
    if (op->is<ir::Broadcast>() || op->is<ir::Reshape>()) continue;
    for (const ir::Value result : op->results) {
      const auto elements =
          static_cast<double>(kernel.type_of(op->is<ir::Reduce>() ? op->source() : result).elements());
      all += elements;
      seeding += is_needed ? elements : 0;
    }
  }
  return seeding / all;
}

SplitLoops find_loops(const ir::Kernel& kernel, const Variant& variant, const Op& parallel, MainBranch branch) {
  const std::vector<Op>& ops = parallel.body().ops;
  const bool has_products = ir::holds<ir::Dot>(parallel);
  if (std::ranges::any_of(ops, ir::is_across) || (has_products && std::ranges::count_if(ops, is_product_loop) != 1))
    return {};
  LoopFinder finder(kernel, variant, parallel, branch);
  SplitLoops found{.branch = branch};
  std::vector<const Op*> others;
  bool has_written = false;
  for (const Op* next : finder.ops()) {
    const Op& op = *next;
    if (has_products ? is_product_loop(op) : op.is<ir::For>()) {
      if (auto carrying = others.empty() && !has_written ? finder.as_carrying(op) : std::nullopt) {
        found.carrying.push_back(std::move(*carrying));
        if (!found.carrying.back().recurrences.empty())
          found.seeding_share = seeding_share_of(kernel, found.carrying.back());
        std::vector<ir::Value> handed_on = op.results;
        for (const OpReduction& one : found.carrying.back().by_op) {
          if (one.fold != nullptr) handed_on[one.carried] = one.fold->result();
        }
        if (const auto& softmax = found.carrying.back().softmax)
          found.has_skinny_softmax =
              has_products && kernel.type_of(op.results[softmax->maximum]).elements() <= kFewRows;
        for (const ir::Value result : handed_on) {
          found.elements += kernel.type_of(result).elements();
          found.bytes += kernel.type_of(result).elements() * size_of(kernel.type_of(result).dtype);
        }
        continue;
      }
      others.push_back(&op);
    }
    has_written = has_written || shows_outside(op);
  }
  if (!has_products && others.size() == 1 && finder.can_share_stores(*others[0])) found.stores = others[0];
  return found;
}

bool may_have_main_branch(const Op& parallel) {
  const std::vector<Op>& ops = parallel.body().ops;
  return !ops.empty() && ops.back().is<ir::If>() && ir::holds<ir::For>(ops.back()) && !ir::holds<ir::Dot>(parallel);
}

}  // namespace

bool SplitLoops::has_recurrence() const {
  return std::ranges::any_of(carrying, [](const CarryingLoop& loop) { return !loop.recurrences.empty(); });
}

bool SplitLoops::has_softmax() const {
  return std::ranges::any_of(carrying, [](const CarryingLoop& loop) { return loop.softmax.has_value(); });
}

bool SplitLoops::has_scan_like_loop() const {
  return branch.choice == nullptr &&
         std::ranges::any_of(carrying, [](const CarryingLoop& loop) { return shows_outside(*loop.loop); });
}

bool is_product_loop(const Op& op) { return op.is<ir::For>() && ir::holds<ir::Dot>(op); }

MainBranch main_branch_of(const ir::UseDef& defs, const Op& parallel) {
  if (!may_have_main_branch(parallel)) return {};
  const Op& last = parallel.body().ops.back();
  const auto has_loop = [&](int i) { return std::ranges::any_of(last.regions[i].ops, &Op::is<ir::For>); };
  const std::optional<int> likely = likely_branch(defs, last);
  const int taken = likely.value_or(has_loop(0) ? 0 : 1);
  if (!has_loop(taken) || (!likely && has_loop(1 - taken))) return {};
  return {&last, &last.regions[taken], &last.regions[1 - taken]};
}

SplitLoops loops_to_split(const ir::Kernel& kernel, const Variant& variant, const Op& parallel) {
  SplitLoops found = find_loops(kernel, variant, parallel, {});
  if (!may_have_main_branch(parallel)) return found;
  SplitLoops with_branch = find_loops(kernel, variant, parallel, main_branch_of(ir::UseDef(kernel), parallel));
  return with_branch.count() > found.count() ? with_branch : found;
}

}  // namespace kiln
