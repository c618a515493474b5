#include "tools/commands/work.h"

#include <cmath>

#include "compiler/analysis/use_def.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/host_plan.h"
#include "runtime/abi/evaluate_formula.h"

namespace kiln::tools {
namespace {

class DotCounter {
 public:
  DotCounter(const ir::Kernel& kernel, const Binding& binding)
      : kernel_(kernel), plan_(plan_host(kernel, binding.variant)), values_(plan_.launch_plan.formula) {
    values_.evaluate([&](const Input& input) -> Bits {
      if (input.kind == Input::Kind::Size) return binding.call.sizes[input.index];
      return input.kind == Input::Kind::Scalar ? binding.call.arguments[input.index].value : 0;
    });
  }

  /// NaN stands for a number that is not known.
  double count(const ir::Region& region) const {
    double total = 0;
    for (const ir::Op& op : region.ops) {
      if (op.is<ir::Dot>()) {
        const int rank = kernel_.type_of(op.result()).rank();
        double operations = 2 * live_extent(ir::DotOp(op).b(), rank - 1);
        for (int axis = 0; axis < rank; ++axis) operations *= live_extent(ir::DotOp(op).a(), axis);
        total += operations;
      }
      for (const ir::Region& inner : op.regions) {
        if (const double each = count(inner); each != 0) total += each * repeats(op);
      }
    }
    return total;
  }

 private:
  double host_value(ir::Value value) const {
    const auto found = plan_.values.find(value);
    return found == plan_.values.end() ? std::nan("") : to_double(DType::I64, values_[found->second]);
  }

  double repeats(const ir::Op& op) const {
    if (op.is<ir::For>() && !ir::leaves_early(op)) return host_value(ir::LoopOp(op).count());
    double product = op.is<ir::Parallel>() ? 1 : std::nan("");
    for (const ir::Value count : op.operands) product *= host_value(count);
    return product;
  }

  /// The mean number of positions along a tile's axis that lie inside the tensor that it was loaded from.
  double live_extent(ir::Value tile, int axis) const {
    const double extent = kernel_.type_of(tile).shape[axis];
    if (defs_.definition(tile) == nullptr) return extent;
    const ir::Op& op = *defs_.definition(tile);
    if (const auto* permute = op.as<ir::Permute>()) return live_extent(op.source(), permute->axes[axis]);
    if (op.is<ir::Elementwise>() && op.operands.size() == 1) return live_extent(op.source(), axis);

    const auto* load = op.as<ir::Load>();
    for (std::size_t i = 0; load != nullptr && i < load->subscripts.size(); ++i) {
      if (load->subscripts[i].kind != ir::Subscript::Kind::Span || load->subscripts[i].tile_axis != axis) continue;
      const double length = host_value(kernel_.tensors[load->tensor].extents[i]);
      return length == 0 ? 0 : length / std::ceil(length / extent);
    }
    return extent;
  }

  const ir::Kernel& kernel_;
  const HostPlan plan_;
  FormulaValues values_;
  const ir::UseDef defs_{kernel_};
};

}  // namespace

std::optional<double> count_dot_operations(const ir::Kernel& kernel, const Binding& binding) {
  const double count = DotCounter(kernel, binding).count(kernel.body);
  return count > 0 ? std::optional(count) : std::nullopt;
}

}  // namespace kiln::tools
