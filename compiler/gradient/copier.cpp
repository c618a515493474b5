#include "compiler/gradient/copier.h"

#include <set>
#include <unordered_set>
#include <utility>

#include "compiler/ir/operands.h"
#include "compiler/passes/simplify/folds.h"

namespace kiln::gradient {

Copier::Copier(const ir::Kernel& old)
    : old(old), kernel_{old.name, old.files, old.tensors, old.assemblies}, copies_(old.types.size()), e(kernel_) {
  e.open();
  for (const Op& op : old.body.ops) {
    if (!op.results.empty()) Copier::copy(op);
  }
  for (ir::Tensor& tensor : kernel_.tensors) tensor.extents = all(tensor.extents);
}

Values Copier::all(std::span<const Value> values) const {
  Values copies;
  for (const Value value : values) copies.push_back((*this)[value]);
  return copies;
}

Place Copier::place_of(const Op& access) const {
  const ir::AccessOp view(access);
  Place place{.shape = old.type_of(view.tile()).shape};
  for (const ir::Subscript& subscript : access.access()->subscripts) {
    const Value limit = subscript.kind == ir::Subscript::Kind::Span ? (*this)[view.limit(subscript)] : Value{};
    place.axes.push_back({subscript.kind, (*this)[view.index(subscript)], limit, subscript.tile_axis});
  }
  return place;
}

void Copier::bind(std::span<const Value> values, const Values& copies) {
  for (std::size_t i = 0; i < values.size(); ++i) bind(values[i], copies[i]);
}

// An elementwise op takes its shape from its operands, so that a combiner can be copied onto whole tiles.
Value Copier::copy_pure(const Op& op) {
  const Values operands = all(op.operands);
  const ir::Type& type = old.type_of(op.result());
  if (const auto* kind = op.as<ir::Elementwise>(); kind != nullptr && kind->op != ScalarOp::Asm) {
    if (kind->op != ScalarOp::Convert && kind->op != ScalarOp::Bitcast) return e.apply(kind->op, operands);
    return simplifier::elementwise(e, kind->op, operands, {type.dtype, e.shape_of(operands[0])});
  }
  if (op.is<ir::Broadcast>()) return e.broadcast(operands[0], type.shape);
  if (op.is<ir::Reshape>()) return e.reshape(operands[0], type.shape);
  if (const auto* kind = op.as<ir::Permute>()) return e.permute(operands[0], kind->axes);
  return e.make(op.kind, operands, type);
}

void Copier::copy(const Op& op) {
  e.position = op.position;
  if (op.regions.empty() && op.results.size() == 1 && !op.is<ir::Atomic>()) return bind(op.result(), copy_pure(op));
  if (op.is<ir::For>()) e.note_write();
  std::vector<Region> regions;
  for (const Region& region : op.regions) {
    std::vector<ir::Type> parameters;
    for (const Value parameter : region.parameters) parameters.push_back(old.type_of(parameter));
    const auto body = [&](const Values& arguments) { return copy_region(region, arguments); };
    regions.push_back(e.region(parameters, body, op.is<ir::Reduce>() || op.is<ir::Scan>()));
  }
  std::vector<ir::Type> results;
  for (const Value result : op.results) results.push_back(old.type_of(result));
  bind(op.results, e.emit(op.kind, all(op.operands), results, std::move(regions)));
}

Values Copier::copy_region(const Region& region, const Values& arguments) {
  bind(region.parameters, arguments);
  for (const Op& op : region.ops) copy(op);
  return all(region.yields);
}

Region Copier::copy_combiner(const Op& fold) {
  return e.combiner(all(ir::FoldOp(fold).inputs()),
                    [&](const Values& pair) { return copy_region(ir::FoldOp(fold).combiner(), pair); });
}

ir::Kernel Copier::run() {
  for (const Op& op : old.body.ops) {
    if (op.results.empty()) copy(op);
  }
  return finish();
}

ir::Kernel Copier::finish() {
  kernel_.body.ops = e.close();
  return std::move(kernel_);
}

Values free_values(const Op& op) {
  std::set<Value> used(op.operands.begin(), op.operands.end());
  std::unordered_set<Value> defined;
  const auto note_regions = [&](const Op& owner) {
    for (const Region& region : owner.regions) {
      defined.insert(region.parameters.begin(), region.parameters.end());
      used.insert(region.yields.begin(), region.yields.end());
    }
  };
  note_regions(op);
  for (const Region& region : op.regions) {
    ir::walk(region, [&](const Op& inner) {
      used.insert(inner.operands.begin(), inner.operands.end());
      defined.insert(inner.results.begin(), inner.results.end());
      note_regions(inner);
    });
  }
  std::erase_if(used, [&](Value value) { return defined.contains(value); });
  return {used.begin(), used.end()};
}

std::optional<std::vector<const Op*>> slice_of(const ir::UseDef& defs, Values roots,
                                               const std::function<Step(Value)>& step_at) {
  std::vector<const Op*> ops;
  std::unordered_set<Value> seen;
  while (!roots.empty()) {
    const Value value = roots.back();
    roots.pop_back();
    const Step step = seen.insert(value).second ? step_at(value) : Step::Stop;
    const Op* op = defs.definition(value);
    if (step == Step::Stop) continue;
    if (step == Step::Fail || op == nullptr) return std::nullopt;
    ops.push_back(op);
    seen.insert(op->results.begin(), op->results.end());
    for (const Value operand : free_values(*op)) roots.push_back(operand);
  }
  // `simplify` numbers values in program order.
  std::ranges::sort(ops, {}, &Op::result);
  return ops;
}

}  // namespace kiln::gradient
