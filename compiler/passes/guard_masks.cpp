// Mask guarding, which does the work of peeling the last trip of a loop with no second copy of its body.
//
// In a loop of products, a mask on a large result costs as much as the arithmetic on it, and only the last trip has any
// padding. So the mask goes behind a branch that all threads take alike:
//
//     s = where(iota(64) < n, s, -inf)    becomes    if n < 64 { s = where(iota(64) < n, s, -inf) }
//
// A mask of 0 on an exponential becomes one of -inf on its operand.

#include "compiler/passes/guard_masks.h"

#include <algorithm>
#include <map>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "compiler/analysis/combiner.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/operands.h"

namespace kiln {
namespace {

using ir::Op;
using ir::Value;

constexpr std::int64_t kLeastElements = 2048;  // With fewer, a thread has too few for a branch to pay.

// For each value that `body` uses, the mask of the selects in which all its uses end, if there is one such mask.
std::unordered_map<Value, std::optional<Value>> final_masks(const ir::Region& body) {
  std::unordered_map<Value, std::optional<Value>> masks;
  const auto note_use = [&](Value value, std::optional<Value> mask) {
    if (auto& known = masks.emplace(value, mask).first->second; known != mask) known.reset();
  };
  for (const Value value : body.yields) note_use(value, std::nullopt);
  for (auto op = body.ops.rbegin(); op != body.ops.rend(); ++op) {
    const std::optional<Value> of_result = op->is<ir::Elementwise>() ? masks[op->result()] : std::nullopt;
    for (std::size_t i = 0; i < op->operands.size(); ++i) {
      note_use(op->operands[i], op->applies(ScalarOp::Select) && i == 1 ? ir::SelectOp(*op).condition() : of_result);
    }
    for (const ir::Region& inner : op->regions) {
      for (const auto& [value, mask] : final_masks(inner)) note_use(value, std::nullopt);
    }
  }
  return masks;
}

class Guard {
 public:
  explicit Guard(ir::Kernel& kernel) : kernel_(kernel) {}

  void run(ir::Region& region, bool is_in_loop_of_products) {
    std::unordered_map<Value, std::optional<Value>> final_mask;
    if (is_in_loop_of_products) final_mask = final_masks(region);
    std::map<std::pair<Value, Value>, Value> masked;  // a tile and a mask, to the guarded select of them
    for (Op& op : std::exchange(region.ops, {})) {
      for (ir::Region& inner : op.regions) {
        run(inner, op.is<ir::For>() && std::ranges::any_of(inner.ops, &Op::is<ir::Dot>));
      }
      // Where the padding will be masked again anyway, the masked tile serves, and only it needs registers.
      if (const std::optional<Value> mask = op.is<ir::Elementwise>() ? final_mask[op.result()] : std::nullopt) {
        for (Value& operand : op.operands) {
          if (const auto found = masked.find({operand, *mask}); found != masked.end()) operand = found->second;
        }
      }
      note_mask(op);
      note_scores(op);
      note_exponential(op);
      const bool is_masked = op.applies(ScalarOp::Select) && masks_.contains(ir::SelectOp(op).condition()) &&
                             kernel_.type_of(op.result()).elements() >= kLeastElements &&
                             scores_.contains(ir::SelectOp(op).if_true());
      if (is_in_loop_of_products && is_masked) {
        masked[{ir::SelectOp(op).if_true(), ir::SelectOp(op).condition()}] = op.result();
        op = guarded_before_exponential(op, region);
      }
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
    if (op.applies(ScalarOp::Lt) && iotas_.contains(op.lhs()) && kernel_.type_of(op.rhs()).is_scalar())
      masks_[op.result()] = {op.rhs(), iotas_[op.lhs()]};
    if ((op.is<ir::Reshape>() || op.is<ir::Broadcast>()) && masks_.contains(op.source()))
      masks_[op.result()] = masks_[op.source()];
  }

  // These have an accumulator's layout on both sides of a branch. Any other tile takes the one that its reader wants,
  // which a branch would hide.
  void note_scores(const Op& op) {
    const auto is_score = [&](Value value) { return scores_.contains(value); };
    if (op.is<ir::Dot>() || (op.is<ir::Elementwise>() && std::ranges::any_of(op.operands, is_score)))
      scores_.insert(op.result());
    for (std::size_t i = 0; op.is<ir::If>() && i < op.results.size(); ++i) {
      if (is_score(ir::IfOp(op).then().yields[i]) || is_score(ir::IfOp(op).otherwise().yields[i]))
        scores_.insert(op.results[i]);
    }
  }

  void note_exponential(const Op& op) {
    if (op.applies(ScalarOp::Exp) || op.applies(ScalarOp::Exp2)) exponentials_[op.result()] = op;
    if (op.is<ir::Literal>() && op.as<ir::Literal>()->value == 0) zeros_.insert(op.result());
  }

  // Exponentials are slow to issue, and hide the arithmetic that follows them unless a branch comes between.
  Op guarded_before_exponential(Op select, ir::Region& region) {
    const auto found = exponentials_.find(ir::SelectOp(select).if_true());
    if (found == exponentials_.end() || !zeros_.contains(ir::SelectOp(select).if_false()))
      return guarded(std::move(select), region);
    Op exponential = found->second;
    ir::Builder builder(kernel_, region, select.position);
    const ir::Type type = builder.type_of(select.result());
    select.operands = {ir::SelectOp(select).condition(), exponential.source(),
                       builder.literal(type.dtype, *identity_of(ScalarOp::Max, type.dtype))};
    exponential.operands = {kernel_.new_value(type)};
    exponential.results = std::exchange(select.results, exponential.operands);
    region.ops.push_back(guarded(std::move(select), region));
    return exponential;
  }

  Op guarded(Op select, ir::Region& region) {
    const Mask mask = masks_[ir::SelectOp(select).condition()];
    ir::Builder builder(kernel_, region, select.position);
    const Value has_padding =
        builder.apply(ScalarOp::Lt, {mask.count, builder.literal(DType::I32, static_cast<Bits>(mask.extent))});
    Op branch{ir::If{}, {has_padding}, select.results, std::vector<ir::Region>(2), select.position};
    select.results = {kernel_.new_value(builder.type_of(select.result()))};
    ir::IfOp(branch).otherwise().yields = {ir::SelectOp(select).if_true()};
    ir::IfOp(branch).then().yields = select.results;
    ir::IfOp(branch).then().ops.push_back(std::move(select));
    return branch;
  }

  ir::Kernel& kernel_;
  std::unordered_map<Value, int> iotas_;  // to their extents
  std::unordered_map<Value, Mask> masks_;
  std::unordered_map<Value, Op> exponentials_;
  std::unordered_set<Value> zeros_;
  std::unordered_set<Value> scores_;  // the results of products, and what is worked out from them by element
};

}  // namespace

void guard_masks(ir::Kernel& kernel) { Guard(kernel).run(kernel.body, false); }

}  // namespace kiln
