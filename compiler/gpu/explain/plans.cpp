#include "compiler/gpu/explain/plans.h"

#include <fmt/core.h>

#include <algorithm>

#include "compiler/gpu/plan/access.h"
#include "compiler/ir/operands.h"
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
  Explainer(const Analysis& analysis, const Plan& plan, const block::Function& function, Explanation& explanation)
      : analysis_(analysis), plan_(plan), function_(function), target_(function.target), explanation_(explanation) {}

  void run() {
    const ir::Op& parallel = *plan_.parallel;
    remark(parallel, "schedule: {}", to_string(schedule_as_run(analysis_, plan_, target_)));
    if (plan_.has_producer())
      remark(parallel, "warp specialisation: blocks are persistent, and each has a producer warp that only loads");
    if (plan_.packed > 1)
      remark(parallel, "{} iterations share a block, with a {} for each", plan_.packed,
             plan_.threads.count() == 1 ? "thread" : "warp");
    if (plan_.cluster_dimension) {
      remark(parallel, "clusters of {} blocks along index {} multicast what they share", plan_.schedule.cluster,
             *plan_.cluster_dimension + 1);
    }
    explain_loop(parallel);  // along its chains
    ir::walk(parallel.body(), [&](const ir::Op& op) {
      if (op.is<ir::Dot>()) explain_product(op);
      if (op.is<ir::For>()) explain_loop(op);
      if (op.is<ir::Scan>() && op.as<ir::Scan>()->across) explain_across(op);
      if (op.access() != nullptr && !analysis_.access_type(op).is_scalar()) explain_access(op);
    });
    ir::walk(function_.body, [&](const block::Op& op) {
      if (const auto* store = op.as<block::Store>()) add_tile(op.position, store->tile, op.layout);
      if (op.is<block::Load, block::Mma, block::Scan, block::Reduce>() &&
          function_[op.result()].home == Home::Registers)
        add_tile(op.position, function_[op.result()].type, function_[op.result()].layout);
    });
  }

 private:
  template <typename... Args>
  void remark(const ir::Op& op, fmt::format_string<Args...> format, Args&&... args) {
    explanation_.remarks.push_back({op.position, fmt::format(format, std::forward<Args>(args)...)});
  }

  void add_tile(ir::Position position, const ir::Type& type, const layout::Layout& layout) {
    if (type.is_scalar()) return;
    explanation_.tiles.push_back({position, type, layout});
    const int copies = 1 << std::popcount(layout.replica_bits());
    explanation_.remarks.push_back(
        {position, fmt::format("layout: {} lies in {} registers, {} lanes and {} warps{}", ir::to_string(type),
                               extents_of(layout.registers, type.shape), extents_of(layout.lanes, type.shape),
                               extents_of(layout.warps, type.shape),
                               copies > 1 ? fmt::format(", replicated {} times", copies) : "")});
  }

  void explain_product(const ir::Op& op) {
    const DotPlan& dot = plan_.dots.at(&op);
    const DType type = analysis_.type_of(ir::DotOp(op).a()).dtype;
    if (!dot.passed_over.empty()) remark(op, "{}", dot.passed_over);
    if (!dot.unit().is_per_thread()) return remark(op, "the product uses tensor cores, by {}", dot.unit().name);
    if (type == DType::F32 && !matrix_instructions(target_, type, type, true)[0]->unit->is_per_thread()) {
      remark(op, "no tensor cores: an f32 product is exact unless the launch allows TF32, as --tf32 does");
    } else {
      remark(op, "no tensor cores: {} has none for {} that beat {}", target_.name, name_of(type), dot.unit().name);
    }
  }

  void explain_loop(const ir::Op& loop) {
    if (is_strip_mined(loop))
      remark(loop, "a large tile is strip-mined into a loop of {} trips",
             analysis_.literal(ir::LoopOp(loop).count()).value_or(0));
    const auto found = plan_.pipelines.find(&loop);
    if (found == plan_.pipelines.end()) return;
    remark(loop, "the loop is software-pipelined in {} stages of {} bytes, filled by {}", plan_.schedule.stages,
           found->second.stage_bytes, found->second.engine->name);
    if (found->second.early_loads > 0) remark(loop, "each trip's first product starts in the trip before");
  }

  void explain_across(const ir::Op& op) {
    remark(op, "{}",
           plan_.schedule.carry_across ? "each chain of the scan is a loop in one block"
                                       : "the scan's tiles run side by side, by decoupled look-back");
  }

  void explain_access(const ir::Op& op) {
    const std::string& name = analysis_.kernel.tensors[op.access()->tensor].name;
    const TensorPlace& place = analysis_.host.tensors[op.access()->tensor];
    if (!analysis_.contiguous_axis(op)) {
      remark(op, "`{}` moves an element at a time, with no vectors: the tile does not run along an axis of stride 1",
             name);
    } else if (place.alignment < Alignment::Rows) {
      remark(op,
             "`{}` moves an element at a time, with no vectors: its rows are not known to be contiguous and 16-byte "
             "aligned",
             name);
    }
    const ir::Op& around = *analysis_.parent(op);
    if (op.is<ir::Load>() && around.is<ir::For>()) explain_load_in_loop(op, around, name);
  }

  void explain_load_in_loop(const ir::Op& load, const ir::Op& loop, const std::string& name) {
    if (plan_.prefetches.contains(&loop) && !obstacle_to_running_ahead(analysis_, load, loop))
      return remark(load, "`{}` is loaded in place, and the next trip's tile is prefetched into L2", name);
    const auto pipeline = plan_.pipelines.find(&loop);
    if (plan_.pipelined(load.result()) == nullptr) {
      const std::string_view otherwise = plan_.schedule.stages < 2 ? "the schedule has no stages"
                                         : pipeline != plan_.pipelines.end()
                                             ? "a producer fills this loop's stages, and cannot copy it"
                                             : "only an innermost loop of several trips is pipelined";
      return remark(load, "`{}` is not loaded ahead: {}", name,
                    obstacle_to_running_ahead(analysis_, load, loop).value_or(otherwise));
    }
    if (plan_.pipelined(load.result())->is_bulk() || bulk_engine(target_) == nullptr) return;
    remark(
        load, "`{}` is not loaded by TMA: {}", name,
        obstacle_to_tma(analysis_, load)
            .value_or(plan_.has_producer() ? "its subscripts need a tile"
                                           : "the schedule has no producer, which needs wgmma and aligned operands"));
  }

  const Analysis& analysis_;
  const Plan& plan_;
  const block::Function& function_;
  const Target& target_;
  Explanation& explanation_;
};

}  // namespace

void explain_plan(const Analysis& analysis, const Plan& plan, const block::Function& function,
                  Explanation& explanation) {
  Explainer(analysis, plan, function, explanation).run();
}

}  // namespace kiln::gpu
