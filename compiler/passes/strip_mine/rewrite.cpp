#include "compiler/passes/strip_mine/rewrite.h"

#include <algorithm>
#include <climits>
#include <map>
#include <numeric>

#include "compiler/analysis/combiner.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/operands.h"

namespace kiln {
namespace {

using ir::Value;

class LoopWriter {
 public:
  LoopWriter(ir::Kernel& kernel, ir::Region& region, const Strip& strip)
      : kernel_(kernel), strip_(strip), outside_(kernel, region, strip.ops[0]->position), inside_(kernel, body_) {}

  void run() {
    loop_.operands = {outside_.integer(strip_.extent / strip_.step)};
    step_ = inside_.parameter({DType::I64, {}});
    for (const std::size_t i : order()) write(*strip_.ops[i], strip_.axes[i]);
    loop_.position = outside_.position;
    loop_.regions.push_back(std::move(body_));
    outside_.region().ops.push_back(std::move(loop_));
  }

 private:
  // No work overlaps across the barrier of a reduction over warps. So the reductions that nothing in the trip needs
  // come last, each with what only it needs, and last of all those of the leading axes, which warps share out.
  std::vector<std::size_t> order() const {
    std::vector<int> lateness(strip_.ops.size());
    std::unordered_map<Value, int> needed_at;
    for (std::size_t i = lateness.size(); i-- > 0;) {
      const ir::Op& op = *strip_.ops[i];
      std::optional<int> first_need;
      for (const Value result : op.results) {
        if (needed_at.contains(result)) first_need = std::min(first_need.value_or(INT_MAX), needed_at.at(result));
      }
      const bool is_in_trip = op.is<ir::Reduce>() && strip_.axes[i].results;
      lateness[i] = first_need.value_or(is_in_trip ? kernel_.type_of(op.source()).rank() - ir::FoldOp(op).axis() : 0);
      for (const Value operand : op.operands) {
        int& need = needed_at.try_emplace(operand, lateness[i]).first->second;
        need = std::min(need, lateness[i]);
      }
    }
    std::vector<std::size_t> order(lateness.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](std::size_t i) { return lateness[i]; });
    return order;
  }

  ir::Type one_step(Value value, std::optional<int> axis) const {
    ir::Type type = kernel_.type_of(value);
    if (axis) type.shape[*axis] = strip_.step;
    return type;
  }

  Value part_of(Value value, std::optional<int> axis) {
    if (!axis) return value;
    const auto [entry, is_new] = parts_.try_emplace({value, *axis});
    if (is_new) {
      const ir::Type type = one_step(value, axis);
      entry->second = inside_.value(ir::Slice{std::vector<int>(type.shape.size()), axis}, {value, step_}, type);
    }
    return entry->second;
  }

  Value first_index() { return inside_.apply(ScalarOp::Mul, {step_, inside_.integer(strip_.step)}); }

  void write(const ir::Op& op, const OpAxis& along) {
    inside_.position = op.position;
    std::vector<Value> operands;
    for (std::size_t i = 0; i < op.operands.size(); ++i) operands.push_back(part_of(op.operands[i], along.operands[i]));
    if (const ir::TensorAccess* access = op.access()) {
      for (const ir::Subscript& subscript : access->subscripts) {
        if (subscript.kind != ir::Subscript::Kind::Span ||
            subscript.tile_axis != (op.is<ir::Load>() ? along.results : along.operands[0]))
          continue;
        operands[subscript.operand] = inside_.apply(ScalarOp::Add, {operands[subscript.operand], first_index()});
      }
    }
    std::vector<ir::Type> types;
    for (const Value result : op.results) types.push_back(one_step(result, along.results));
    std::vector<Value> results = inside_.add(op.kind, operands, types, op.regions);
    if (op.is<ir::Iota>())
      results[0] = inside_.apply(ScalarOp::Add, {results[0], inside_.convert(first_index(), DType::I32)});

    if (op.is<ir::Reduce>() && !along.results) return accumulate(op, results);
    for (std::size_t i = 0; i < results.size(); ++i) {
      parts_[{op.results[i], *along.results}] = results[i];
      if (!strip_.outputs.contains(op.results[i])) continue;
      const ir::Type type = kernel_.type_of(op.results[i]);
      const ir::Insert insert{std::vector<int>(type.shape.size()), along.results};
      body_.yields.push_back(inside_.value(insert, {carry(op.results[i], 0), results[i], step_}, type));
    }
  }

  // Makes `result` a result of the loop, and gives its value in each trip. The caller yields the next.
  Value carry(Value result, Bits initial) {
    const ir::Type type = kernel_.type_of(result);
    const auto addition = strip_.additions.find(result);
    if (addition == strip_.additions.end()) {
      loop_.operands.push_back(outside_.broadcast(outside_.literal(type.dtype, initial), type.shape));
      loop_.results.push_back(result);
    } else {
      const std::vector<Value>& terms = addition->second->operands;
      loop_.operands.push_back(outside_.broadcast(terms[terms[0] == result ? 1 : 0], type.shape));
      loop_.results.push_back(addition->second->result());
    }
    return inside_.parameter(type);
  }

  void accumulate(const ir::Op& reduce, const std::vector<Value>& partials) {
    const ir::Region& combiner = ir::FoldOp(reduce).combiner();
    const std::optional<std::vector<Bits>> identity = identity_of(kernel_, combiner);
    std::map<Value, Value> lifted;  // from the combiner's scalars to tiles
    for (std::size_t i = 0; i < partials.size(); ++i) {
      lifted[combiner.parameters[i]] = carry(reduce.results[i], identity ? (*identity)[i] : 0);
      lifted[combiner.parameters[partials.size() + i]] = partials[i];
    }
    const ir::Shape shape = kernel_.type_of(partials[0]).shape;
    for (const ir::Op& op : combiner.ops) {
      std::vector<Value> operands;
      for (const Value operand : op.operands) operands.push_back(lifted.at(operand));
      const ir::Type type{kernel_.type_of(op.result()).dtype, operands.empty() ? ir::Shape{} : shape};
      lifted[op.result()] = inside_.broadcast(inside_.value(op.kind, operands, type), shape);
    }
    for (std::size_t i = 0; i < partials.size(); ++i) {
      const Value combined = lifted.at(combiner.yields[i]);
      const auto is_first = [&] { return inside_.apply(ScalarOp::Eq, {step_, inside_.integer(0)}); };
      body_.yields.push_back(identity ? combined
                                      : inside_.apply(ScalarOp::Select, {is_first(), partials[i], combined}));
    }
  }

  ir::Kernel& kernel_;
  const Strip& strip_;
  ir::Op loop_{ir::For{}};
  ir::Region body_;
  ir::Builder outside_;
  ir::Builder inside_;
  Value step_{};
  std::map<std::pair<Value, int>, Value> parts_;
};

}  // namespace

void append_loop(ir::Kernel& kernel, ir::Region& region, const Strip& strip) {
  LoopWriter(kernel, region, strip).run();
}

}  // namespace kiln
