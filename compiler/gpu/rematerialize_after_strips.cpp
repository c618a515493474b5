// Rematerialisation. A strip-mined loop needs the registers, so if many tiles would only wait in them until it ends,
// they are worked out afterwards, from new loads that the cache serves:
//
//     g = sigmoid(z[l]);  for s { ... };  y[l] = g * v    =>    for s { ... };  g = sigmoid(z[l]);  y[l] = g * v

#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "compiler/analysis/reshapes.h"
#include "compiler/gpu/plan/plan.h"
#include "compiler/gpu/strip_loops.h"
#include "compiler/passes/dead_code.h"
#include "compiler/passes/independence.h"

namespace kiln::gpu {
namespace {

using ir::Op;
using ir::Value;

template <typename Visit>
void for_each_use(Op& op, const Visit& visit) {
  std::ranges::for_each(op.operands, visit);
  for (ir::Region& inner : op.regions) {
    for (Op& part : inner.ops) for_each_use(part, visit);
    std::ranges::for_each(inner.yields, visit);
  }
}

class Rematerializer {
 public:
  Rematerializer(ir::Kernel& kernel, const Independence& independence, ir::Region& region, std::size_t loop)
      : kernel_(kernel), region_(region), loop_(loop) {
    const std::span earlier = std::span(region.ops).first(loop);
    for (const Op& op : earlier) {
      if (is_view(op)) viewed_[op.result()] = op.source();
    }
    // What the loop takes part by part lies in shared memory. The rest is in registers anyway.
    std::unordered_set<Value> held;
    for (Op& op : region.ops[loop].body().ops) {
      if (!op.is<ir::Slice>()) for_each_use(op, [&](Value value) { held.insert(root_of(value)); });
    }
    for (const Op& op : earlier) {
      if (!is_view(op) && !op.is<ir::Elementwise>() && !(op.is<ir::Load>() && independence.can_move(op))) continue;
      const auto is_at_hand = [&](Value operand) {
        return repeatable_.contains(operand) || held.contains(root_of(operand)) ||
               elements_of(operand) < elements_of(op.result());
      };
      if (elements_of(op.result()) > 1 && !held.contains(op.result()) && std::ranges::all_of(op.operands, is_at_hand))
        repeatable_[op.result()] = &op;
    }
  }

  bool run() {
    const std::span later = std::span(region_.ops).subspan(loop_ + 1);
    std::unordered_set<Value> waiting;
    for (Op& op : later) for_each_use(op, [&](Value value) { waiting.insert(root_of(value)); });
    std::int64_t elements = 0;
    for (const Value value : waiting) elements += repeatable_.contains(value) ? elements_of(value) : 0;
    if (elements <= kStripMineLimits.largest) return false;

    for (Op& op : later) {
      for_each_use(op, [&](Value& value) { value = copy_of(value); });
      rewritten_.push_back(std::move(op));
    }
    region_.ops.resize(loop_ + 1);
    std::ranges::move(rewritten_, std::back_inserter(region_.ops));
    return true;
  }

 private:
  std::int64_t elements_of(Value value) const { return kernel_.type_of(value).elements(); }
  Value root_of(Value value) const { return viewed_.contains(value) ? root_of(viewed_.at(value)) : value; }

  Value copy_of(Value value) {
    if (!repeatable_.contains(value)) return value;
    if (const auto found = renamed_.find(value); found != renamed_.end()) return found->second;
    Op copy = *repeatable_.at(value);
    for (Value& operand : copy.operands) operand = copy_of(operand);
    copy.results = {kernel_.new_value(ir::Type(kernel_.type_of(value)))};
    return renamed_[value] = rewritten_.emplace_back(std::move(copy)).result();
  }

  ir::Kernel& kernel_;
  ir::Region& region_;
  std::size_t loop_;
  std::unordered_map<Value, Value> viewed_;
  std::unordered_map<Value, const Op*> repeatable_;  // tiles from before the loop, whose copies keep no other waiting
  std::unordered_map<Value, Value> renamed_;
  std::vector<Op> rewritten_;  // what follows the loop
};

bool rematerialize_in(ir::Kernel& kernel, const Independence& independence, ir::Region& region) {
  bool changed = false;
  for (std::size_t at = 0; at < region.ops.size(); ++at) {
    for (ir::Region& inner : region.ops[at].regions) changed = rematerialize_in(kernel, independence, inner) || changed;
    if (is_strip_mined(region.ops[at])) changed = Rematerializer(kernel, independence, region, at).run() || changed;
  }
  return changed;
}

}  // namespace

void rematerialize_after_strips(ir::Kernel& kernel, const Variant& variant) {
  bool changed = false;
  for (Op& parallel : kernel.body.ops) {
    if (!ir::holds(parallel, is_strip_mined)) continue;
    const HostPlan host = plan_host(kernel, variant);
    changed = rematerialize_in(kernel, Independence(parallel, host), parallel.body()) || changed;
  }
  if (changed) remove_dead_code(kernel);
}

}  // namespace kiln::gpu
