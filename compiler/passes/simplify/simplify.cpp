// Canonicalisation: constant folding, value numbering and hoisting of invariant scalars, in one walk.

#include "compiler/passes/simplify.h"

#include <utility>

#include "compiler/analysis/use_def.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/dead_code.h"
#include "compiler/passes/simplify/folds.h"

namespace kiln {
namespace simplifier {
namespace {

using ir::Op;
using ir::Region;

// One round can expose work for the next, as when a carried value turns out to be constant.
constexpr int kMostRounds = 4;

// Copies a kernel, op by op, through the folds.
class Rebuilder {
 public:
  Rebuilder(const ir::Kernel& old, ir::Kernel& kernel)
      : old_(old), old_uses_(old), kernel_(kernel), ops_(kernel), renamed_(old.types.size()) {}

  void run() {
    kernel_.types.reserve(old_.types.size());
    kernel_.body = rebuild(old_.body, false);
    for (ir::Tensor& tensor : kernel_.tensors) tensor.extents = renamed(tensor.extents);
  }

 private:
  std::vector<Value> renamed(std::vector<Value> values) const {
    for (Value& value : values) value = renamed_[ir::index_of(value)];
    return values;
  }

  void rename(const std::vector<Value>& from, const std::vector<Value>& to) {
    for (std::size_t i = 0; i < from.size(); ++i) renamed_[ir::index_of(from[i])] = to[i];
  }

  std::vector<Value> define(std::vector<Value> values) {
    for (Value& value : values) value = renamed_[ir::index_of(value)] = ops_.new_value(old_.type_of(value));
    return values;
  }

  // Gives what the region yields.
  std::vector<Value> rebuild_in_place(const Region& region) {
    for (const Op& op : region.ops) rebuild(op);
    return renamed(region.yields);
  }

  Region rebuild(const Region& old, bool is_combiner) {
    ops_.open(is_combiner);
    Region region{.parameters = define(old.parameters)};
    region.yields = rebuild_in_place(old);
    region.ops = ops_.close();
    return region;
  }

  void rebuild(const Op& old) {
    ops_.position = old.position;
    std::vector<Value> operands = renamed(old.operands);
    if (old.is<ir::For>()) return rebuild_for(old, operands);
    if (old.is<ir::If>()) return rebuild_if(old, operands[0]);
    if (old.regions.empty() && old.results.size() == 1 && !old.is<ir::Atomic>()) {
      renamed_[ir::index_of(old.result())] = fold(old, std::move(operands));
      return;
    }
    const bool is_claim = old.is<ir::Require>() || old.is<ir::Assert>();
    if (is_claim && ops_.literal_of(unrepeated(ops_, operands[0])) == 1) return;
    if (old.access() != nullptr) ops_.note_write();
    Op op{old.kind, operands, {}, {}, old.position};
    for (const Region& region : old.regions)
      op.regions.push_back(rebuild(region, old.is<ir::Reduce>() || old.is<ir::Scan>()));
    op.results = define(old.results);
    ops_.append(std::move(op));
  }

  Value fold(const Op& old, std::vector<Value> operands) {
    const ir::Type& type = old_.type_of(old.result());
    if (const auto* kind = old.as<ir::Elementwise>(); kind != nullptr && kind->op != ScalarOp::Asm) {
      const std::optional<Value> dot = kind->op == ScalarOp::Add ? add_into_dot(old, operands) : std::nullopt;
      return dot ? *dot : elementwise(ops_, kind->op, std::move(operands), type);
    }
    if (old.is<ir::Broadcast>()) return broadcast(ops_, operands[0], type.shape);
    if (old.is<ir::Reshape>()) return reshape(ops_, operands[0], type.shape);
    if (const auto* kind = old.as<ir::Permute>()) return permute(ops_, operands[0], kind->axes);
    if (const auto* kind = old.as<ir::Slice>()) return slice(ops_, operands[0], kind->offsets, type.shape);
    if (old.is<ir::Insert>() && ops_.type_of(operands[1]) == type) return operands[1];
    if (old.is<ir::Load>()) operands[0] = unrepeated(ops_, operands[0]);
    return ops_.make(old.kind, std::move(operands), type);
  }

  // A product that has other uses, or is outside the loop that adds it, would be worked out again.
  std::optional<Value> add_into_dot(const Op& add, const std::vector<Value>& operands) {
    for (const std::size_t side : {1U, 0U}) {
      const Op* dot = ops_.made_by<ir::Dot>(operands[side]);
      const Value other = operands[1 - side];
      if (dot == nullptr || old_uses_.users(add.operands[side]).size() > 1 || !ops_.is_in_open_region(operands[side]))
        continue;
      if (ops_.literal_of(unrepeated(ops_, ir::DotOp(*dot).accumulator())) != 0 || ops_.is_scalar(other)) continue;
      ops_.position = dot->position;
      Op sum = *dot;
      ir::DotOp(sum).accumulator() = other;
      return ops_.make(sum.kind, std::move(sum.operands), ops_.type_of(other));
    }
    return std::nullopt;
  }

  void rebuild_for(const Op& old, const std::vector<Value>& operands) {
    const Region& body = old.body();
    const std::optional<Bits> count = ops_.literal_of(operands[0]);
    if (count == 0) return rename(old.results, {operands.begin() + 1, operands.end()});
    if (count == 1) {
      rename(body.parameters, operands);
      rename({ir::LoopOp(old).index()}, {ops_.literal(DType::I64, 0)});
      return rename(old.results, rebuild_in_place(body));
    }
    // A load in the body may follow a store of the trip before.
    if (!ir::effects_of(old).writes.empty()) ops_.note_write();
    const auto keep_constants = [&](std::span<const Value> carried) {
      for (std::size_t i = 0; i < carried.size(); ++i) {
        const bool is_constant =
            body.yields[i] == ir::LoopOp(old).carried(i) || body.yields[i] == ir::LoopOp(old).init(i);
        if (is_constant) renamed_[ir::index_of(carried[i])] = operands[i + 1];
      }
    };
    Op op{old.kind, operands, {}, std::vector<Region>(1), old.position};
    ops_.open();
    op.body().parameters = define(body.parameters);
    keep_constants(std::span(body.parameters).subspan(1));
    op.body().yields = rebuild_in_place(body);
    op.body().ops = ops_.close();
    if (ir::leaves_early(op) && ops_.literal_of(ir::LoopOp(op).goes_on()) == 1) op.kind = ir::For{};
    op.results = define(old.results);
    keep_constants(old.results);
    ops_.append(std::move(op));
  }

  void rebuild_if(const Op& old, Value condition) {
    if (const std::optional<Bits> known = ops_.literal_of(condition)) {
      return rename(old.results, rebuild_in_place(old.regions[*known != 0 ? 0 : 1]));
    }
    Op op{ir::If{}, {condition}, {}, {}, old.position};
    for (const Region& region : old.regions) op.regions.push_back(rebuild(region, false));
    op.results = define(old.results);
    for (std::size_t i = 0; i < old.results.size(); ++i) {
      const Value taken = ir::IfOp(op).then().yields[i];
      const Value otherwise = ir::IfOp(op).otherwise().yields[i];
      const ir::Type type = ops_.type_of(taken);
      if (taken == otherwise) {
        renamed_[ir::index_of(old.results[i])] = taken;
      } else if (type.dtype == DType::Bool && ops_.literal_of(taken) && ops_.literal_of(otherwise)) {
        // It only says which branch was taken, as after a `break`.
        renamed_[ir::index_of(old.results[i])] =
            ops_.literal_of(taken) == 1 ? condition : elementwise(ops_, ScalarOp::Not, {condition}, type);
      }
    }
    ops_.append(std::move(op));
  }

  const ir::Kernel& old_;
  const ir::UseDef old_uses_;
  ir::Kernel& kernel_;
  Numbering ops_;
  std::vector<Value> renamed_;  // by old value
};

}  // namespace
}  // namespace simplifier

void simplify(ir::Kernel& kernel) {
  for (int round = 0; round < simplifier::kMostRounds; ++round) {
    const ir::Kernel old = std::exchange(kernel, {kernel.name, kernel.files, kernel.tensors, kernel.assemblies});
    simplifier::Rebuilder(old, kernel).run();
    remove_dead_code(kernel);
    if (round > 0 && kernel.types.size() == old.types.size()) break;
  }
}

}  // namespace kiln
