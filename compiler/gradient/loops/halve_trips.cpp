// Strip mining, for a loop that sums products. The adjoint of attention's keys holds two accumulators and two tiles of
// scores where the forward loop held one of each. If they are too many for a block's registers, each trip becomes two,
// with half of the depth of the sums:
//
//     for m { dv += dot(exp(dot(k, q[m]^T)), g[m]) }     =>     for m, half { the same, with half of the rows of m }

#include <map>
#include <set>

#include "compiler/analysis/reshapes.h"
#include "compiler/gradient/analysis/directions.h"
#include "compiler/gradient/copier.h"
#include "compiler/gradient/passes.h"
#include "compiler/ir/operands.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;

constexpr std::int64_t kMostElements = 48 << 10;  // three quarters of a multiprocessor's registers
constexpr int kLeastDepth = 64;

using Cut = std::pair<Value, int>;  // a tile, and the axis along which it is halved

class Halver : public Copier {
 public:
  explicit Halver(const ir::Kernel& kernel) : Copier(kernel), defs_(kernel) {
    ir::walk(kernel.body, [&](const Op& op) {
      if (!op.is<ir::For>()) return;
      if (std::optional<Plan> found = plan(op)) plans_[&op] = std::move(*found);
    });
  }

  bool has_work() const { return !plans_.empty(); }

  // Each op is copied whole too, which is dead code if only its halves are used.
  void copy(const Op& op) override {
    if (plans_.contains(&op)) return copy_loop(op);
    if (plan_ != nullptr && plan_->sums.contains(&op)) {
      const ir::DotOp dot(op);
      const Values operands = {halves_.at({dot.a(), 1}), halves_.at({dot.b(), 0}), (*this)[dot.accumulator()]};
      return bind(op.result(), e.make(op.kind, operands, old.type_of(op.result())));
    }
    if (plan_ != nullptr && op.is<ir::If>()) return copy_branch(op);
    Copier::copy(op);
    if (plan_ == nullptr) return;
    for (const Cut& cut : cuts_of(op)) copy_half(cut);
  }

 private:
  struct Plan {
    std::set<const Op*> sums;  // the products that add to what the loop carries
    std::set<Cut> cuts;
    int depth = 0;
  };

  std::optional<Plan> plan(const Op& loop) const {
    Plan plan;
    std::int64_t elements = 0;
    for (const Op& op : loop.body().ops) elements += op.is<ir::Dot>() ? old.type_of(op.result()).elements() : 0;
    if (elements < kMostElements || !ir::effects_of(loop).writes.empty()) return std::nullopt;
    std::vector<Cut> pending;
    for (std::size_t i = 0; i < loop.results.size(); ++i) {
      const Op* dot = defs_.defined_by<ir::Dot>(ir::LoopOp(loop).next(i));
      const Value carried = ir::LoopOp(loop).carried(i);
      if (dot == nullptr || dot->operands.size() != 3 || ir::DotOp(*dot).accumulator() != carried ||
          old.type_of(carried).rank() != 2 || defs_.users(carried).size() != 1 ||
          defs_.users(dot->result()).size() != 1) {
        return std::nullopt;
      }
      const int depth = old.type_of(dot->rhs()).shape[0];
      if (depth % (2 * kLeastDepth) != 0 || (i > 0 && depth != plan.depth)) return std::nullopt;
      plan.depth = depth;
      plan.sums.insert(dot);
      pending.insert(pending.end(), {{dot->lhs(), 1}, {dot->rhs(), 0}});
    }
    bool has_scores = false;
    while (!pending.empty()) {
      const auto [value, axis] = pending.back();
      pending.pop_back();
      const Op* op = defs_.definition(value);
      if (!plan.cuts.emplace(value, axis).second) continue;
      if (op == nullptr) return std::nullopt;
      has_scores |= op->is<ir::Dot>();
      const bool is_inside = defs_.is_inside(value, loop);
      if (op->is<ir::If>() && is_inside) {
        const auto result = std::ranges::find(op->results, value) - op->results.begin();
        for (const Region& side : op->regions) pending.emplace_back(side.yields[result], axis);
        continue;
      }
      const bool is_light = op->is<ir::Iota>() || op->is<ir::Elementwise>() || is_view(*op);
      const std::optional<OpAxis> along = direction_of(old, *op, axis);
      if (!along || !(is_light || (is_inside && (op->is<ir::Load>() || op->is<ir::Dot>())))) return std::nullopt;
      for (std::size_t i = 0; i < op->operands.size(); ++i) {
        if (along->operands[i]) pending.emplace_back(op->operands[i], *along->operands[i]);
      }
    }
    return has_scores ? std::optional(plan) : std::nullopt;
  }

  std::vector<Cut> cuts_of(const Op& op) const {
    std::vector<Cut> cuts;
    for (const Value result : op.results)
      cuts.insert(cuts.end(), plan_->cuts.lower_bound({result, 0}), plan_->cuts.lower_bound({result, INT32_MAX}));
    return cuts;
  }

  void copy_loop(const Op& loop) {
    e.position = loop.position;
    const auto trip = [&](Value index, Values arguments) {
      plan_ = &plans_.at(&loop);
      offset_ = e.apply(Mul, e.apply(Mod, index, 2), plan_->depth / 2);
      for (const Cut& cut : plan_->cuts) {
        if (!defs_.is_inside(cut.first, loop)) copy_half(cut);
      }
      arguments.insert(arguments.begin(), e.apply(Div, index, 2));
      return copy_region(loop.body(), arguments);
    };
    bind(loop.results, e.loop(e.apply(Mul, (*this)[ir::LoopOp(loop).count()], 2), all(ir::LoopOp(loop).inits()), trip));
    plan_ = nullptr;
  }

  void copy_branch(const Op& op) {
    const std::vector<Cut> cuts = cuts_of(op);
    const Values results = e.branch((*this)[ir::IfOp(op).condition()], [&](bool is_taken) {
      const Region& side = op.regions[is_taken ? 0 : 1];
      Values yields = copy_region(side, {});
      for (const auto& [value, axis] : cuts)
        yields.push_back(halves_.at({side.yields[std::ranges::find(op.results, value) - op.results.begin()], axis}));
      return yields;
    });
    bind(op.results, results);
    for (std::size_t i = 0; i < cuts.size(); ++i) halves_[cuts[i]] = results[op.results.size() + i];
  }

  void copy_half(const Cut& cut) {
    const auto [value, axis] = cut;
    const Op& op = *defs_.definition(value);
    const OpAxis along = *direction_of(old, op, axis);
    Values operands = all(op.operands);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (along.operands[i]) operands[i] = halves_.at({op.operands[i], *along.operands[i]});
    }
    for (const ir::Subscript& span : op.access() != nullptr ? op.access()->subscripts : std::vector<ir::Subscript>()) {
      if (span.kind == ir::Subscript::Kind::Span && span.tile_axis == axis)
        operands[span.operand] = e.apply(Add, {operands[span.operand], offset_});
    }
    ir::Type type = old.type_of(value);
    type.shape[axis] /= 2;
    const Value half = e.make(op.kind, operands, type);
    halves_[cut] = op.is<ir::Iota>() ? e.apply(Add, {half, e.convert(offset_, DType::I32)}) : half;
  }

  ir::UseDef defs_;
  std::map<const Op*, Plan> plans_;  // by loop
  const Plan* plan_ = nullptr;       // of the loop that is being copied
  Value offset_{};                   // of its trip's half
  std::map<Cut, Value> halves_;
};

}  // namespace

void halve_trips(Derivation& derivation) {
  if (Halver halver(derivation.kernel); halver.has_work()) derivation.replace(halver.run());
}

}  // namespace kiln::gradient
