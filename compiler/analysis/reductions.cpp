#include "compiler/analysis/reductions.h"

#include <unordered_map>

#include "compiler/ir/operands.h"

namespace kiln {
namespace {

using enum ScalarOp;
using ir::Op;
using ir::Value;

// The operation by which `op` accumulates into its operand at `position`. Products are left out, because one of floats
// can overflow in one order and not in another.
std::optional<ScalarOp> accumulation(const Op& op, std::size_t position) {
  if (((op.is<ir::Dot>() || op.applies(Fma)) && position == 2) || (op.applies(Sub) && position == 0)) return Add;
  for (const ScalarOp one : {Add, Min, Max, And, Or, Xor}) {
    if (op.applies(one)) return one;
  }
  return std::nullopt;
}

// Follows each carried value forwards, through the values that stand for it after some of a trip's updates.
class Follower {
 public:
  Follower(const ir::Kernel& kernel, const Op& loop, const std::vector<std::size_t>& others)
      : kernel_(kernel), loop_(loop), operations_(loop.results.size()) {
    for (std::size_t i = 0; i < operations_.size(); ++i) accumulators_[loop_.carried(i)] = static_cast<int>(i);
    for (const std::size_t i : others) {
      accumulators_.erase(loop_.carried(i));
      operations_[i] = Add;
    }
  }

  std::optional<std::vector<ScalarOp>> run() {
    if (!follow(loop_.op.body())) return std::nullopt;
    std::vector<ScalarOp> found;
    for (std::size_t i = 0; i < operations_.size(); ++i) {
      if (accumulator(loop_.next(i)) != accumulator(loop_.carried(i)) || !operations_[i]) return std::nullopt;
      found.push_back(*operations_[i]);
    }
    return found;
  }

 private:
  static constexpr int kNone = -1;

  // A slice of a carried value. These are numbered after the carried values.
  struct Part {
    int whole = 0;
    std::vector<int> offsets;
    ir::Shape shape;
    bool operator==(const Part&) const = default;
  };

  bool is_part(int index) const { return index >= std::ssize(operations_); }
  const Part& part(int index) const { return parts_[index - operations_.size()]; }

  int accumulator(Value value) const {
    const auto found = accumulators_.find(value);
    return found == accumulators_.end() ? kNone : found->second;
  }

  // `result` is one of `a` and `b`, so both must stand for the same accumulator, or for none.
  bool join(Value result, Value a, Value b) {
    if (const int index = accumulator(a); index != kNone) accumulators_[result] = index;
    return accumulator(a) == accumulator(b);
  }

  bool follow(const ir::Region& region) {
    return std::ranges::all_of(region.ops, [&](const Op& op) { return follow(op); });
  }

  bool follow(const Op& op) {
    if (op.is<ir::For>()) return follow_loop(ir::LoopOp(op));
    if (op.is<ir::If>()) return follow_branch(ir::IfOp(op));
    if (op.is<ir::Slice>() || op.is<ir::Insert>() || keeps_elements(op)) return follow_part(op);
    if (op.applies(Select)) {
      const ir::SelectOp select(op);
      return accumulator(select.condition()) == kNone && join(op.result(), select.if_true(), select.if_false());
    }
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      const int index = accumulator(op.operands[i]);
      if (index == kNone) continue;
      const std::optional<ScalarOp> operation = accumulation(op, i);
      std::optional<ScalarOp>& known = operations_[is_part(index) ? part(index).whole : index];
      if (!operation || known.value_or(*operation) != *operation) return false;
      known = operation;
      if (!accumulators_.emplace(op.result(), index).second) return false;  // a second operand is an accumulator
    }
    return true;
  }

  bool keeps_elements(const Op& op) const {
    return op.is<ir::Reshape>() || (op.is<ir::Broadcast>() && kernel_.type_of(op.result()).elements() == 1);
  }

  // `sums[i] += x` takes a slice, and puts it back where it was.
  bool follow_part(const Op& op) {
    const int index = accumulator(op.source());
    if (const auto* insert = op.as<ir::Insert>()) {
      const ir::Value tile = ir::InsertOp(op).part();
      const int own = accumulator(tile);
      if (index == kNone || !is_part(own)) return index == kNone && own == kNone;
      accumulators_[op.result()] = index;
      return part(own) == Part{index, insert->offsets, kernel_.type_of(tile).shape} && !insert->moving_axis;
    }
    if (index == kNone) return true;
    if (const auto* slice = op.as<ir::Slice>()) {
      accumulators_[op.result()] = static_cast<int>(operations_.size() + parts_.size());
      parts_.push_back({index, slice->offsets, kernel_.type_of(op.result()).shape});
      return !is_part(index) && !slice->moving_axis;
    }
    accumulators_[op.result()] = index;
    return is_part(index);
  }

  bool follow_loop(const ir::LoopOp<const Op>& loop) {
    const std::vector<Value>& results = loop.op.results;
    for (std::size_t i = 0; i < results.size(); ++i) join(loop.carried(i), loop.init(i), loop.init(i));
    bool holds = accumulator(loop.count()) == kNone && follow(loop.op.body());
    for (std::size_t i = 0; i < results.size(); ++i) holds = holds && join(results[i], loop.init(i), loop.next(i));
    return holds && (!ir::leaves_early(loop.op) || accumulator(loop.goes_on()) == kNone);
  }

  bool follow_branch(const ir::IfOp<const Op>& branch) {
    const std::vector<Value>& results = branch.op.results;
    bool holds = accumulator(branch.condition()) == kNone && follow(branch.then()) && follow(branch.otherwise());
    for (std::size_t i = 0; i < results.size(); ++i)
      holds = holds && join(results[i], branch.then().yields[i], branch.otherwise().yields[i]);
    return holds;
  }

  const ir::Kernel& kernel_;
  ir::LoopOp<const Op> loop_;
  std::vector<Part> parts_;
  std::vector<std::optional<ScalarOp>> operations_;  // by carried value
  std::unordered_map<Value, int> accumulators_;
};

}  // namespace

std::optional<std::vector<ScalarOp>> reductions_of(const ir::Kernel& kernel, const Op& loop,
                                                   const std::vector<std::size_t>& others) {
  return loop.results.empty() || ir::leaves_early(loop) ? std::nullopt : Follower(kernel, loop, others).run();
}

}  // namespace kiln
