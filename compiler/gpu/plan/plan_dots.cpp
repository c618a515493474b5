// Instruction selection for all the products of a `parallel`, which depends on what is done with their results.

#include <algorithm>
#include <utility>

#include "compiler/gpu/plan/narrow_operands.h"
#include "compiler/gpu/plan/plan.h"
#include "compiler/gpu/units/tcgen05.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/select_scaled_products.h"

namespace kiln::gpu {
namespace {

constexpr int kMaxRegistersForA = 32;
constexpr int kMaxRegistersInLoop = 192;        // for the results of its products, and an A that outlasts it
constexpr std::size_t kUnrolledInBlock = 1024;  // instructions, of all its products
constexpr int kFewestUnrolled = 64;

// Whether the operand is loaded, and contiguous along its axis `axis`.
bool is_contiguous_along(const Analysis& analysis, ir::Value operand, int axis) {
  const ViewChain chain = analysis.view_chain(operand);
  const ir::Op* load = analysis.definition(chain.root);
  if (load == nullptr || !load->is<ir::Load>()) return false;
  const std::optional<int> contiguous = analysis.contiguous_axis(*load);
  const layout::Element step = layout::Numbering(analysis.type_of(operand).shape).element(axis, 1);
  return contiguous && layout::xor_of(chain.view.images, step) ==
                           layout::Numbering(analysis.type_of(chain.root).shape).element(*contiguous, 1);
}

// Whether some product's result goes on, element by element, into a reduction of its rows or into another's A.
bool wants_whole_rows(const Analysis& analysis, const ir::Op& parallel) {
  std::unordered_set<ir::Value> products;
  bool wanted = false;
  // A mask may stand in a branch, whose result is then a product too.
  const auto add = [&](ir::Value value) {
    for (std::vector pending = {value}; !pending.empty();) {
      const ir::Value next = pending.back();
      pending.pop_back();
      const ir::Op* around = analysis.owner(next);
      if (!products.insert(next).second || !around->is<ir::If>()) continue;
      for (std::size_t i = 0; i < around->results.size(); ++i) {
        if (analysis.region(next)->yields[i] == next) pending.push_back(around->results[i]);
      }
    }
  };
  ir::walk(parallel.body(), [&](const ir::Op& op) {
    const auto* reduce = op.as<ir::Reduce>();
    const bool takes_rows =
        op.is<ir::Dot>() || (reduce != nullptr && reduce->axis == analysis.type_of(op.source()).rank() - 1);
    wanted = wanted || (takes_rows && products.contains(op.source()));
    const auto is_product = [&](ir::Value operand) { return products.contains(operand); };
    if (op.is<ir::Dot>() || (op.is<ir::Elementwise>() && std::ranges::any_of(op.operands, is_product))) {
      add(op.result());
    }
  });
  return wanted;
}

// A product that has been scaled or shifted still counts as one.
PlannedDot::Start start_of(const Analysis& analysis, ir::Value tile) {
  if (analysis.literal(analysis.view_chain(tile).root)) return PlannedDot::Start::Zero;
  const auto is_product = [&](ir::Value value) {
    const ir::Op* op = analysis.definition(value);
    return op != nullptr && op->is<ir::Dot>();
  };
  const ir::Op* op = analysis.definition(tile);
  const bool is_scaled = op != nullptr && op->is<ir::Elementwise>() && std::ranges::any_of(op->operands, is_product);
  return is_product(tile) || is_scaled ? PlannedDot::Start::Product : PlannedDot::Start::Elsewhere;
}

// The products of its own region from which the operands of `dot` are worked out, element by element.
std::vector<const ir::Op*> products_in_operands(const Analysis& analysis, const ir::Op& dot) {
  std::vector<const ir::Op*> products;
  std::unordered_set<const ir::Op*> seen;
  for (std::vector<ir::Value> pending = {ir::DotOp(dot).a(), ir::DotOp(dot).b()}; !pending.empty();) {
    const ir::Op* op = analysis.definition(analysis.view_chain(pending.back()).root);
    pending.pop_back();
    if (op == nullptr || analysis.parent(*op) != analysis.parent(dot) || !seen.insert(op).second) continue;
    if (op->is<ir::Dot>()) pending.push_back(ir::DotOp(*products.emplace_back(op)).accumulator());
    if (op->is<ir::Elementwise>()) pending.insert(pending.end(), op->operands.begin(), op->operands.end());
    if (!op->is<ir::If>()) continue;
    for (const ir::Region& branch : op->regions)
      pending.insert(pending.end(), branch.yields.begin(), branch.yields.end());
  }
  return products;
}

// A matrix instruction takes A from registers if that is small, and is not loaded afresh for it.
int registers_for_a(const Analysis& analysis, const ir::Op& op, const DotPlan& dot) {
  const ir::Op* load = analysis.defined_by<ir::Load>(analysis.view_chain(ir::DotOp(op).a()).root);
  if (dot.unit().is_per_thread() || !dot.unit().takes_a_in_registers ||
      (load != nullptr && analysis.parent(*load) == analysis.parent(op)))
    return 0;
  const int words = dot.a.whole_layout().register_count() * size_of(dot.a.type) / 4;
  return words <= kMaxRegistersForA ? words : 0;
}

PlannedDot::SharedOperand shared_operand(const Analysis& analysis, const ir::Op& op, const DotPlan& dot,
                                         MmaOperand side) {
  const ir::Value operand = side == MmaOperand::A ? ir::DotOp(op).a() : ir::DotOp(op).b();
  const ir::Type& type = analysis.type_of(operand);
  const ir::Op* narrow = load_widened_in_place(analysis, op, dot, side);
  const ir::Value root = narrow != nullptr ? narrow->result() : analysis.view_chain(operand).root;
  const ir::Op& around = *analysis.parent(op);
  return {root, static_cast<int>(type.elements()) * size_of(type.dtype),
          around.is<ir::For>() && !analysis.is_inside(root, around)};
}

// A warp group can as well read A from shared memory. So an A that outlasts its loop gives way to the results of the
// loop's products, since ptxas would otherwise spill, and wait for each instruction before it starts the next.
void make_room_for_results(const Analysis& analysis, Plan& plan) {
  std::unordered_map<const ir::Op*, int> results;  // registers, by loop
  for (const auto& [op, dot] : plan.dots) {
    if (dot.start != PlannedDot::Start::Product) results[analysis.parent(*op)] += dot.accumulator.register_count();
  }
  for (auto& [op, dot] : plan.dots) {
    const PlannedDot::SharedOperand a = shared_operand(analysis, *op, dot, MmaOperand::A);
    if (dot.a_registers == 0 || !dot.unit().reads_shared || !a.outlasts_loop ||
        results[analysis.parent(*op)] + dot.a_registers <= kMaxRegistersInLoop) {
      continue;
    }
    dot.a_registers = 0;
    dot.shared_operands.push_back(a);
  }
}

// Products take tensor memory in turn, for as long as it lasts.
DotPlan plan_beside_others(DotProblem problem, const Target& target, Plan& plan) {
  DotPlan dot = plan_dot(problem, target, plan.threads);
  if (dot.unit().sums_in != Home::TensorMemory) return dot;
  if (plan.tensor_memory_columns + tensor_memory_columns(dot) > kTensorMemoryColumns) {
    problem.may_use_tensor_memory = false;
    return plan_dot(problem, target, plan.threads);
  }
  dot.first_column = std::exchange(plan.tensor_memory_columns, plan.tensor_memory_columns + tensor_memory_columns(dot));
  return dot;
}

}  // namespace

void select_scaled_products(ir::Kernel& kernel, const Target& target) {
  // In tensor memory there is no other way to fall back on, so it must have that to itself.
  std::unordered_set<const ir::Op*> lone;
  for (const ir::Op* parallel : ir::parallels_of(kernel)) {
    std::vector<const ir::Op*> products;
    ir::walk(parallel->body(), [&](const ir::Op& op) {
      if (op.is<ir::Dot>()) products.push_back(&op);
    });
    if (products.size() == 1) lone.insert(products[0]);
  }
  kiln::select_scaled_products(kernel, [&](const ir::Op& op) {
    return can_scale({.a = kernel.type_of(ir::DotOp(op).a_codes()),
                      .b = kernel.type_of(ir::DotOp(op).b_codes()),
                      .c = kernel.type_of(op.result()),
                      .may_use_tensor_memory = lone.contains(&op)},
                     target);
  });
}

Plan plan_dots(const Analysis& analysis, const ir::Op& parallel, const ParallelSchedule& schedule,
               const Target& target) {
  const int packed = iterations_in_block(analysis, parallel, schedule, target);
  const int threads = schedule.warps * target.wave_width / packed;
  Plan plan{.parallel = &parallel,
            .schedule = schedule,
            .threads = {layout::ceil_log2(std::min(threads, target.wave_width)),
                        layout::ceil_log2(std::max(threads / target.wave_width, 1))},
            .packed = packed,
            .has_across = !across_scans(parallel).empty()};
  const bool whole_rows = wants_whole_rows(analysis, parallel);
  ir::walk(parallel.body(), [&](const ir::Op& op) {
    if (!op.is<ir::Dot>()) return;
    const ir::Type& result = analysis.type_of(op.result());
    const DotProblem problem{analysis.type_of(ir::DotOp(op).a()),
                             analysis.type_of(ir::DotOp(op).b()),
                             result,
                             op.as<ir::Dot>()->tf32.value_or(analysis.variant.tf32),
                             whole_rows,
                             is_contiguous_along(analysis, ir::DotOp(op).a(), result.rank() - 2),
                             is_contiguous_along(analysis, ir::DotOp(op).b(), result.rank() - 1),
                             op.as<ir::Dot>()->form == ir::Dot::Form::Scaled};
    PlannedDot& dot =
        plan.dots[&op] = {plan_beside_others(problem, target, plan), start_of(analysis, ir::DotOp(op).accumulator()),
                          products_in_operands(analysis, op)};
    dot.a_registers = registers_for_a(analysis, op, dot);
    if (dot.a_registers == 0) dot.shared_operands.push_back(shared_operand(analysis, op, dot, MmaOperand::A));
    dot.shared_operands.push_back(shared_operand(analysis, op, dot, MmaOperand::B));
    suit_narrow_operands(analysis, op, dot);
  });
  make_room_for_results(analysis, plan);
  // Many products, each unrolled in full, overflow the instruction cache and take minutes to compile.
  const auto share = static_cast<int>(std::bit_floor(kUnrolledInBlock / std::max<std::size_t>(plan.dots.size(), 1)));
  for (auto& [op, dot] : plan.dots) dot.most_unrolled = std::min(dot.most_unrolled, std::max(share, kFewestUnrolled));
  return plan;
}

}  // namespace kiln::gpu
