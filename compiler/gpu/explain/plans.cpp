#include "compiler/gpu/explain/plans.h"

#include <fmt/core.h>

#include <algorithm>

#include "compiler/ir/print.h"
#include "runtime/types/dtype.h"

namespace kiln::gpu {
namespace {

// How many elements along each axis these bits tell apart: `8 x 4`.
std::string extents_of(const std::vector<layout::Element>& bits, const ir::Shape& shape) {
  const layout::Numbering numbering(shape);
  std::string text;
  for (int axis = 0; axis < numbering.rank(); ++axis)
    text +=
        fmt::format("{}{}", axis > 0 ? " x " : "", 1 << std::popcount(layout::span_of(bits) & numbering.mask(axis)));
  return text;
}

class Explainer {
 public:
  Explainer(const Analysis& analysis, const BlockPlan& plan, const Target& target, Explanation& explanation)
      : analysis_(analysis), plan_(plan), target_(target), explanation_(explanation) {}

  void run() {
    const ir::Op& block = *plan_.block;
    if (!plan_.producer_ops.empty()) remark(block, "blocks are persistent, and each has a warp that only loads");
    if (plan_.cluster_dimension) {
      remark(block, "clusters of {} blocks along index {} share what they load", plan_.schedule.cluster,
             *plan_.cluster_dimension + 1);
    }
    ir::walk(block.regions[0], [&](const ir::Op& op) {
      if (op.is<ir::Dot>()) explain_product(op);
      if (op.is<ir::For>()) explain_loop(op);
      if (op.is<ir::Scan>() && op.as<ir::Scan>()->across) explain_across(op);
      if (op.access() != nullptr && !analysis_.access_type(op).is_scalar()) explain_access(op);
      if (op.is<ir::Load>() || op.is<ir::Dot>() || op.is<ir::Scan>() || op.is<ir::Reduce>()) explain_layout(op);
      if (const auto used = plan_.op_layouts.find(&op); op.is<ir::Store>() && used != plan_.op_layouts.end())
        add_tile(op, analysis_.access_type(op), used->second);
    });
  }

 private:
  template <typename... Args>
  void remark(const ir::Op& op, fmt::format_string<Args...> format, Args&&... args) {
    explanation_.remarks.push_back({op.position, fmt::format(format, std::forward<Args>(args)...)});
  }

  void add_tile(const ir::Op& op, const ir::Type& type, const layout::Layout& layout) {
    if (type.is_scalar()) return;
    explanation_.tiles.push_back({op.position, type, layout});
    const int copies = 1 << std::popcount(layout.replica_bits());
    remark(op, "{} lies in {} registers, {} lanes and {} warps{}", ir::to_string(type),
           extents_of(layout.registers, type.shape), extents_of(layout.lanes, type.shape),
           extents_of(layout.warps, type.shape), copies > 1 ? fmt::format(", {} times over", copies) : "");
  }

  void explain_layout(const ir::Op& op) {
    const auto found = plan_.layouts.find(op.result());
    if (found != plan_.layouts.end() && !plan_.streamed.contains(op.result()))
      add_tile(op, analysis_.type_of(op.result()), found->second);
  }

  void explain_product(const ir::Op& op) {
    const DotPlan& dot = plan_.dots.at(&op);
    const DType type = analysis_.type_of(op.operands[0]).dtype;
    if (dot.kind == DotPlan::Kind::WarpGroup) return remark(op, "the product uses wgmma");
    if (dot.kind == DotPlan::Kind::Warp) {
      remark(op, "the product uses each warp's matrix unit");
      if (target_.has(Feature::Wgmma)) remark(op, "not wgmma: {}", dot.obstacle_to_wgmma);
    } else if (type == DType::F32 && find_matrix_instruction(target_, type, type, true) != nullptr) {
      remark(op, "not a matrix unit: an f32 product is exact unless the launch allows TF32, as --tf32 does");
    } else {
      remark(op, "not a matrix unit: {} has none for {} that beats plain arithmetic", target_.name, name_of(type));
    }
  }

  void explain_loop(const ir::Op& loop) {
    if (is_rolled_loop(loop))
      remark(loop, "a large tile is worked on in {} parts, by a loop", analysis_.literal(loop.operands[0]).value_or(0));
    const auto found = plan_.pipelines.find(&loop);
    if (found == plan_.pipelines.end()) return;
    remark(loop, "the loop is pipelined in {} stages of {} bytes{}", plan_.schedule.stages, found->second.stage_bytes,
           found->second.by_producer ? ", filled by TMA" : "");
  }

  void explain_across(const ir::Op& op) {
    remark(op, "{}",
           plan_.schedule.carry_across ? "each chain of the scan is a loop in one block"
                                       : "the scan's tiles run side by side, and look back at earlier ones");
  }

  void explain_access(const ir::Op& op) {
    const std::string& name = analysis_.kernel.tensors[op.access()->tensor].name;
    const TensorPlace& place = analysis_.host.tensors[op.access()->tensor];
    if (!analysis_.contiguous_axis(op)) {
      remark(op, "`{}` moves an element at a time: the tile does not run along an axis of stride 1", name);
    } else if (place.alignment < Alignment::Rows) {
      remark(op, "`{}` moves an element at a time: its rows are not known to be contiguous and 16-byte aligned", name);
    }
    const ir::Op& around = *analysis_.parent(op);
    if (op.is<ir::Load>() && around.is<ir::For>()) explain_load_in_loop(op, around, name);
  }

  void explain_load_in_loop(const ir::Op& load, const ir::Op& loop, const std::string& name) {
    if (plan_.prefetches.contains(&loop) && !obstacle_to_running_ahead(analysis_, load, loop))
      return remark(load, "`{}` is loaded in place, and the next trip's tile is brought into L2", name);
    const auto pipeline = plan_.pipelines.find(&loop);
    if (!plan_.streamed.contains(load.result())) {
      const std::string_view otherwise = plan_.schedule.stages < 2 ? "the schedule has no stages"
                                         : pipeline != plan_.pipelines.end()
                                             ? "TMA fills this loop's stages, and cannot copy it"
                                             : "only an innermost loop of several trips is pipelined";
      return remark(load, "`{}` is not loaded ahead: {}", name,
                    obstacle_to_running_ahead(analysis_, load, loop).value_or(otherwise));
    }
    if (pipeline->second.by_producer || !target_.has(Feature::TensorCopy)) return;
    remark(load, "`{}` is not loaded by TMA: {}", name,
           obstacle_to_tma(analysis_, load)
               .value_or("the schedule has no producer warp, which needs wgmma and every operand by TMA"));
  }

  const Analysis& analysis_;
  const BlockPlan& plan_;
  const Target& target_;
  Explanation& explanation_;
};

}  // namespace

void explain_plan(const Analysis& analysis, const BlockPlan& plan, const Target& target, Explanation& explanation) {
  Explainer(analysis, plan, target, explanation).run();
}

}  // namespace kiln::gpu
