#include "compiler/passes/guard_masks.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "compiler/ir/builder.h"

namespace kiln {
namespace {

using ir::Op;
using ir::Value;

constexpr std::int64_t kLeastElements = 2048;  // With fewer, a thread has too few for a branch to pay.

bool is(const Op& op, ScalarOp kind) { return op.is<ir::Elementwise>() && op.as<ir::Elementwise>()->op == kind; }

class Guard {
 public:
  explicit Guard(ir::Kernel& kernel) : kernel_(kernel) {}

  void run(ir::Region& region, bool is_in_loop_of_products) {
    for (Op& op : std::exchange(region.ops, {})) {
      for (ir::Region& inner : op.regions) {
        run(inner, op.is<ir::For>() && std::ranges::any_of(inner.ops, &Op::is<ir::Dot>));
      }
      note_mask(op);
      note_scores(op);
      const bool is_masked = is(op, ScalarOp::Select) && masks_.contains(op.operands[0]) &&
                             kernel_.type_of(op.result()).elements() >= kLeastElements &&
                             scores_.contains(op.operands[1]);
      if (is_in_loop_of_products && is_masked) op = guarded(op, region);
      region.ops.push_back(std::move(op));
    }
  }

 private:
  // `iota(extent) < count`, along any axis.
  struct Mask {
    Value count{};
    int extent = 0;
  };

  void note_mask(const Op& op) {
    if (op.is<ir::Iota>()) iotas_[op.result()] = kernel_.type_of(op.result()).shape[0];
    if (is(op, ScalarOp::Lt) && iotas_.contains(op.operands[0]) && kernel_.type_of(op.operands[1]).is_scalar())
      masks_[op.result()] = {op.operands[1], iotas_[op.operands[0]]};
    if ((op.is<ir::Reshape>() || op.is<ir::Broadcast>()) && masks_.contains(op.operands[0]))
      masks_[op.result()] = masks_[op.operands[0]];
  }

  // These have an accumulator's layout on both sides of a branch. Any other tile takes the one that its reader wants,
  // which a branch would hide.
  void note_scores(const Op& op) {
    const auto is_score = [&](Value value) { return scores_.contains(value); };
    if (op.is<ir::Dot>() || (op.is<ir::Elementwise>() && std::ranges::any_of(op.operands, is_score)))
      scores_.insert(op.result());
    for (std::size_t i = 0; op.is<ir::If>() && i < op.results.size(); ++i) {
      if (is_score(op.regions[0].yields[i]) || is_score(op.regions[1].yields[i])) scores_.insert(op.results[i]);
    }
  }

  Op guarded(Op select, ir::Region& region) {
    const Mask mask = masks_[select.operands[0]];
    ir::Builder builder(kernel_, region, select.position);
    const Value has_padding =
        builder.apply(ScalarOp::Lt, {mask.count, builder.literal(DType::I32, static_cast<Bits>(mask.extent))});
    Op branch{ir::If{}, {has_padding}, select.results, std::vector<ir::Region>(2), select.position};
    select.results = {kernel_.new_value(builder.type_of(select.result()))};
    branch.regions[1].yields = {select.operands[1]};
    branch.regions[0].yields = select.results;
    branch.regions[0].ops.push_back(std::move(select));
    return branch;
  }

  ir::Kernel& kernel_;
  std::unordered_map<Value, int> iotas_;  // to their extents
  std::unordered_map<Value, Mask> masks_;
  std::unordered_set<Value> scores_;  // the results of products, and what is worked out from them by element
};

}  // namespace

void guard_masks(ir::Kernel& kernel) { Guard(kernel).run(kernel.body, false); }

}  // namespace kiln
