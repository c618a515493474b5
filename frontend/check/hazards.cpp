#include "frontend/check/hazards.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "compiler/analysis/value_tracking.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/operands.h"
#include "frontend/limits.h"

namespace kiln::check {
namespace {

using enum ScalarOp;
using ir::Op;
using ir::Value;

// What a value may depend on: a bit for each index of its `parallel`, and these.
using Causes = std::uint32_t;
constexpr Causes kArguments = 1U << limits::kParallelIndices;  // sizes, scalars and tensors
constexpr Causes kStores = kArguments << 1;                    // what the same `parallel` stores
constexpr Causes kBounds = kArguments << 2;                    // a choice, or an argument that a `require` bounds

class Dependence {
 public:
  explicit Dependence(const ir::ValueTracking& tracking)
      : causes_(tracking.kernel.types.size()), shared_along_(causes_.size()), users_(causes_.size()) {
    for (const Op& op : tracking.kernel.body.ops) {
      if (op.is<ir::Argument>()) add(op.result(), kArguments);
      if (op.is<ir::Require>()) {
        tracking.draws_on(ir::AccessOp(op).value(), [&](Value value) {
          if (tracking.definition(value)->is<ir::Argument>()) add(value, kBounds);
          return false;
        });
      }
      if (op.is<ir::Parallel>()) seed(op);
    }
    ir::walk(tracking.kernel.body, [&](const Op& op) { link(op); });
    while (!pending_.empty()) {
      const Value value = pending_.back();
      pending_.pop_back();
      for (const Value user : users_[ir::index_of(value)]) add(user, of(value));
    }
  }

  Causes of(Value value) const { return causes_[ir::index_of(value)]; }

 private:
  void add(Value value, Causes causes) {
    causes &= ~shared_along_[ir::index_of(value)];
    if ((causes & ~of(value)) == 0) return;
    causes_[ir::index_of(value)] |= causes;
    pending_.push_back(value);
  }

  void seed(const Op& parallel) {
    for (std::size_t i = 0; i < parallel.operands.size(); ++i) add(ir::ParallelOp(parallel).index(i), 1U << i);
    const std::vector<int> written = ir::effects_of(parallel).writes;
    ir::walk(parallel.body(), [&](const Op& op) {
      if (op.is<ir::Load>())
        add(op.result(), std::ranges::count(written, op.access()->tensor) != 0 ? kArguments | kStores : kArguments);
      if (op.is<ir::Atomic>() && !op.results.empty()) add(op.result(), kArguments | kStores);
      if (ir::is_across(op)) {
        for (const Value result : op.results) add(result, 1U << *op.as<ir::Scan>()->across);
      }
      if (op.is<ir::Reduce>() && op.as<ir::Reduce>()->across) {
        for (const Value result : op.results) shared_along_[ir::index_of(result)] = 1U << *op.as<ir::Reduce>()->across;
      }
    });
  }

  void link(const Op& op) {
    const auto edge = [&](Value from, Value to) { users_[ir::index_of(from)].push_back(to); };
    if (const auto* kind = op.as<ir::Elementwise>()) {
      if (kind->op == Min || kind->op == Select || kind->op == Mod || kind->op == Convert) add(op.result(), kBounds);
    }
    const bool is_control = op.is<ir::For>() || op.is<ir::If>();
    for (std::size_t i = 0; i < op.results.size(); ++i) {
      for (const Value operand : std::span(op.operands).first(is_control ? 1 : op.operands.size()))
        edge(operand, op.results[i]);
      for (std::size_t j = 0; is_control && j < op.regions.size(); ++j) edge(op.regions[j].yields[i], op.results[i]);
      if (!op.is<ir::For>()) continue;
      edge(ir::LoopOp(op).init(i), op.results[i]);
      edge(op.results[i], ir::LoopOp(op).carried(i));
      if (ir::leaves_early(op)) edge(ir::LoopOp(op).goes_on(), op.results[i]);
    }
    if (op.is<ir::For>()) edge(ir::LoopOp(op).count(), ir::LoopOp(op).index());
  }

  std::vector<Causes> causes_;
  std::vector<Causes> shared_along_;  // for a total, the index along which all iterations get the same
  std::vector<std::vector<Value>> users_;
  std::vector<Value> pending_;
};

// As under `+=`: the value that is stored is arithmetic on what was there.
bool is_update(const ir::ValueTracking& tracking, const Op& store) {
  const auto unconverted = [&](Value value) {
    const Op* conversion = tracking.defined_by(value, Convert);
    return tracking.definition(conversion != nullptr ? conversion->source() : value);
  };
  const auto is_old = [&](Value value) {
    const Op* load = unconverted(value);
    return load != nullptr && load->is<ir::Load>() && load->access()->tensor == store.access()->tensor &&
           ir::have_same_place(*load, store);
  };
  const Op* arithmetic = unconverted(ir::AccessOp(store).value());
  if (arithmetic == nullptr) return false;
  const auto* kind = arithmetic->as<ir::Elementwise>();
  return (arithmetic->is<ir::Dot>() || (kind != nullptr && kind->op <= Div)) &&
         std::ranges::any_of(arithmetic->operands, is_old);
}

void refuse_unwritten_scratch(const ir::ValueTracking& tracking, syntax::Diagnostics& diagnostics) {
  const ir::Kernel& kernel = tracking.kernel;
  std::vector<bool> is_stored;
  for (const ir::Tensor& tensor : kernel.tensors) {
    const auto is_zero = [&](Value extent) { return tracking.constant(extent) == 0; };
    is_stored.push_back(tensor.parameter || std::ranges::any_of(tensor.extents, is_zero));
  }
  const auto note_store = [&](const Op& op) {
    const bool exchanges = op.is<ir::Atomic>() && op.as<ir::Atomic>()->op == AtomicOp::Exchange && op.results.empty();
    if (exchanges || (op.is<ir::Store>() && !is_update(tracking, op))) is_stored[op.access()->tensor] = true;
  };
  ir::walk(kernel.body, [&](const Op& op) {
    // A load may see the store of an earlier trip.
    if (op.is<ir::For>()) ir::walk(op.body(), note_store);
    note_store(op);
    if (op.access() == nullptr || is_stored[op.access()->tensor]) return;
    diagnostics.stop(op.position, fmt::format("this reads the scratch `{0}`, which nothing has stored; store to it "
                                              "first, as in `{0}[...] = 0`",
                                              kernel.tensors[op.access()->tensor].name));
  });
}

// A store that goes to one place in all the iterations along a dimension, each with a value of its own.
struct Clash {
  const Op* store = nullptr;
  Value count{};
};

// `guards` is what decides whether the region runs.
void find_clashes(const ir::ValueTracking& tracking, const Dependence& dependence, const Op& parallel,
                  const ir::Region& region, Causes guards, std::vector<Clash>& clashes) {
  for (const Op& op : region.ops) {
    if (op.is<ir::For>() || op.is<ir::If>()) {
      Causes own = dependence.of(ir::IfOp(op).condition());
      if (ir::leaves_early(op)) own |= dependence.of(ir::LoopOp(op).goes_on());
      if (op.is<ir::If>() && own >= kArguments) continue;
      for (const ir::Region& inner : op.regions)
        find_clashes(tracking, dependence, parallel, inner, guards | own, clashes);
    }
    if (!op.is<ir::Store>()) continue;
    Causes place = guards;
    for (const Value operand : ir::AccessOp(op).place()) place |= dependence.of(operand);
    for (std::size_t i = 0; i < parallel.operands.size() && (place & kStores) == 0; ++i) {
      const bool differs = (dependence.of(ir::AccessOp(op).value()) >> i & 1) != 0 || is_update(tracking, op);
      const bool has_several = tracking.constant(ir::ParallelOp(parallel).count(i)).value_or(2) > 1;
      if ((place >> i & 1) == 0 && differs && has_several) clashes.push_back({&op, ir::ParallelOp(parallel).count(i)});
    }
  }
}

}  // namespace

bool refuse_hazards(ir::Kernel& kernel, syntax::Diagnostics& diagnostics, bool for_any_size) {
  const ir::ValueTracking tracking(kernel);
  refuse_unwritten_scratch(tracking, diagnostics);
  const Dependence dependence(tracking);
  ir::Region guards;
  for (const Op& op : kernel.body.ops) {
    std::vector<Clash> clashes;
    if (op.is<ir::Parallel>()) find_clashes(tracking, dependence, op, op.body(), 0, clashes);
    for (const auto& [store, count] : clashes) {
      const std::string message = fmt::format(
          "the iterations of the `parallel` all store their own values to the same part of `{}`, which would keep "
          "only some; combine them with `atomic_add`, `atomic_min` or `atomic_max`, give each a part of its own, or "
          "walk that range with a `for`",
          kernel.tensors[store->access()->tensor].name);
      const bool expects_several = for_any_size || is_update(tracking, *store) || tracking.constant(count);
      if (expects_several && (dependence.of(count) & kBounds) == 0) diagnostics.stop(store->position, message);
      ir::Builder builder(kernel, guards, store->position);
      Value is_alone = builder.apply(Le, {count, builder.integer(1)});
      for (const Value other : op.operands)
        is_alone = builder.apply(Or, {is_alone, builder.apply(Eq, {other, builder.integer(0)})});
      builder.add(ir::Require{fmt::format("line {}: with these sizes {}", store->position.line, message)}, {is_alone},
                  {});
    }
  }
  std::ranges::move(guards.ops, std::back_inserter(kernel.body.ops));
  return !guards.ops.empty();
}

}  // namespace kiln::check
