#include <algorithm>

#include "compiler/gpu/lower/emit/convert.h"
#include "compiler/gpu/lower/lowering.h"
#include "runtime/support/fail.h"

namespace kiln::gpu {
namespace {

constexpr std::int64_t kMaxIterations = 2'000'000'000;
constexpr Range kBlockRange{0, kMaxIterations + kMaxGridWidth};  // with the blocks that find no iteration left
constexpr int kWarpGroupThreads = 128;

Function& with_block_shape(Function& function, const BlockPlan& plan) {
  function.consumer_threads = plan.threads.count();
  // One thread produces, but registers change hands only between whole warp groups.
  function.threads = function.consumer_threads + (plan.producer_ops.empty() ? 0 : kWarpGroupThreads);
  function.cluster = plan.cluster_dimension ? plan.schedule.cluster : 1;
  function.resident = plan.schedule.resident;
  return function;
}

}  // namespace

Lowering::Lowering(Analysis& analysis, const BlockPlan& plan, const Target& target, Function& function,
                   LaunchStep& step)
    : analysis_(analysis),
      plan_(plan),
      function_(function),
      step_(step),
      e_(with_block_shape(function, plan), target, plan.threads),
      across_scans_(across_scans(*plan.block)),
      is_active_(e_.boolean(true)) {}

const Emitter& Lowering::run() {
  e_.position = plan_.block->position;
  plan_grid();
  if (!plan_.producer_ops.empty()) {
    run_specialised();
    return e_;
  }
  HostPlan& host_plan = analysis_.host;
  const Expr before_tables = host_plan.launch_plan.workspace_bytes;
  const bool looks_back = plan_.looks_back();
  const Reg block_y = e_.value(inst::Index{inst::Index::Kind::BlockY}, {}, DType::I32);
  const Reg block = e_.assume(e_.add(e_.mul(block_y, kMaxGridWidth), e_.block_x()), kBlockRange);
  run_if_any(looks_back ? take_ticket(block) : block, [&] { lower_ops(plan_.block->regions[0]); });
  if (looks_back) {
    Formula& formula = host_plan.launch_plan.formula;
    host_plan.launch_plan.steps.emplace_back(
        ClearStep{formula.apply(ScalarOp::Add, formula.input({Input::Kind::Workspace}), before_tables),
                  formula.apply(ScalarOp::Sub, host_plan.launch_plan.workspace_bytes, before_tables)});
  }
  return e_;
}

void Lowering::plan_grid() {
  LaunchPlan& launch_plan = analysis_.host.launch_plan;
  Formula& formula = launch_plan.formula;
  const Expr cluster = formula.integer(function_.cluster);
  for (const ir::Value count : plan_.block->operands) grid_counts_.push_back(analysis_.host.values.at(count));
  const std::string refusal = fmt::format(
      "the parallel block at line {} has more than {} iterations, the most that a GPU can run; use larger tiles",
      plan_.block->position.line, kMaxIterations);
  guarded_product(launch_plan, grid_counts_, kMaxIterations, refusal);
  if (plan_.cluster_dimension) {
    grid_counts_[*plan_.cluster_dimension] =
        formula.apply(ScalarOp::CeilDiv, grid_counts_[*plan_.cluster_dimension], cluster);
  }
  if (plan_.schedule.carry_across && !across_scans_.empty())
    grid_counts_[*across_scans_[0]->as<ir::Scan>()->across] = formula.integer(1);
  iterations_ = formula.integer(1);
  for (const Expr count : grid_counts_) iterations_ = formula.apply(ScalarOp::Mul, iterations_, count);

  if (plan_.producer_ops.empty()) {
    step_.grid_x = formula.apply(ScalarOp::Min, iterations_, formula.integer(kMaxGridWidth));
    step_.grid_y = formula.apply(ScalarOp::CeilDiv, iterations_, formula.integer(kMaxGridWidth));
    return;
  }
  const Expr slots =
      formula.apply(ScalarOp::Mul, formula.input({Input::Kind::Processors}), formula.integer(function_.resident));
  const Expr clusters = formula.apply(ScalarOp::Max, formula.apply(ScalarOp::Div, slots, cluster), formula.integer(1));
  // The fewest blocks that need no more waves: the others would only compete for the cache and for power.
  const Expr waves = formula.apply(ScalarOp::CeilDiv, iterations_, clusters);
  step_.grid_x = formula.apply(ScalarOp::Mul, formula.apply(ScalarOp::CeilDiv, iterations_, waves), cluster);
  step_.grid_y = formula.integer(1);
}

// Hardware starts blocks in any order. By ticket, every iteration that one may wait for has started before it.
Reg Lowering::take_ticket(Reg block) {
  const Reg counter = host(analysis_.host.reserve_workspace(analysis_.host.launch_plan.formula.integer(4)));
  const Reg ticket = e_.value(inst::Atomic{}, {counter, e_.equal(e_.thread(), 0), e_.i32(1)}, DType::I32);
  // Tickets go in nearly the order of the blocks. A tile that is in L2 already spends less time in registers, which
  // is what limits a scan that waits for its chain.
  if (plan_.prefetches.contains(plan_.block)) {
    const Expr processors = analysis_.host.launch_plan.formula.input({Input::Kind::Processors});
    const Reg lead = e_.convert(DType::I32, e_.clamp(host(processors), 0, kMaxGridWidth));
    run_if_any(e_.add(block, lead), [&] { prefetch_loads(*plan_.block); });
  }
  return e_.assume(exchange(e_, {e_.scalar_layout(), {ticket}}, e_.scalar_layout()).regs[0], kBlockRange);
}

void Lowering::run_if_any(Reg iteration, const std::function<void()>& body) {
  e_.when(e_.less(iteration, e_.convert(DType::I32, host(iterations_))), [&] { run_iteration(iteration, body); });
}

// The last dimension runs fastest, except that `group` rows of the last two are walked column by column.
Regs Lowering::split_iteration(Reg iteration) {
  const int rank = static_cast<int>(grid_counts_.size());
  Regs counts;
  for (const Expr count : grid_counts_) {
    counts.push_back(e_.max(e_.convert(DType::I32, e_.min(host(count), kMaxIterations)), 1));
  }
  Regs places(rank);
  int dimension = rank - 1;
  if (plan_.schedule.group > 1 && rank >= 2 && across_scans_.empty()) {
    const Reg rows = counts[rank - 2];
    const Reg plane = e_.assume(e_.mul(rows, counts[rank - 1]), {1, kMaxIterations});
    const Reg in_plane = rank == 2 ? iteration : e_.mod(iteration, plane);
    const Reg band = e_.assume(e_.mul(e_.min(rows, plan_.schedule.group), counts[rank - 1]), {1, kMaxIterations});
    const Reg first_row = e_.mul(e_.div(in_plane, band), plan_.schedule.group);
    const Reg height = e_.clamp(e_.sub(rows, first_row), 1, plan_.schedule.group);
    const Reg in_band = e_.mod(in_plane, band);
    places[rank - 2] = e_.add(first_row, e_.mod(in_band, height));
    places[rank - 1] = e_.div(in_band, height);
    iteration = e_.div(iteration, plane);
    dimension -= 2;
  }
  for (; dimension >= 0; --dimension) {
    places[dimension] = dimension == 0 ? iteration : e_.mod(iteration, counts[dimension]);
    iteration = e_.div(iteration, counts[dimension]);
  }
  return places;
}

Reg Lowering::cluster_rank() { return e_.mod(e_.block_x(), function_.cluster); }

void Lowering::run_iteration(Reg iteration, const std::function<void()>& body) {
  const ir::Op& block = *plan_.block;
  places_ = split_iteration(iteration);
  const auto bind_and_run = [&] {
    for (int dimension = 0; dimension < std::ssize(places_); ++dimension) {
      const ir::Value parameter = block.regions[0].parameters[dimension];
      const Reg last = e_.convert(DType::I32, e_.sub(scalar(block.operands[dimension]), 1));
      Reg index = places_[dimension];
      if (dimension == plan_.cluster_dimension) {
        index = e_.add(e_.mul(index, function_.cluster), cluster_rank());
        is_active_ = e_.less_equal(index, last);
        index = e_.min(index, last);
      }
      const auto runs_backwards = [&](const ir::Op* op) {
        return op->as<ir::Scan>()->across == dimension && op->as<ir::Scan>()->reverse;
      };
      if (std::ranges::any_of(across_scans_, runs_backwards)) index = e_.sub(last, index);
      // A copy, because what is assumed of it holds only here.
      define(parameter, e_.convert(DType::I64, e_.assume(e_.declare(index).reg, analysis_.range(parameter))));
    }
    body();
  };
  if (plan_.schedule.carry_across && !across_scans_.empty())
    return run_chain(*across_scans_[0]->as<ir::Scan>()->across, bind_and_run);
  bind_and_run();
}

void Lowering::run_chain(int dimension, const std::function<void()>& body) {
  for (const ir::Op* scan : across_scans_) {
    Regs zeros;
    for (int reg = 0; reg < totals_layout(*scan).register_count(); ++reg) {
      for (const ir::Value result : scan->results) zeros.push_back(e_.constant(analysis_.type_of(result).dtype, 0));
    }
    carries_[scan] = e_.declare(zeros);
  }
  const auto trip = [&](Reg place) {
    places_[dimension] = place;
    body();
  };
  e_.loop(e_.convert(DType::I32, scalar(plan_.block->operands[dimension])), trip, 1);
}

// The maps are known only now, but their fetch belongs at the very start, where it overlaps the setting up.
void Lowering::prefetch_tensor_maps() {
  Block prefetches;
  for (int map = 0; map < function_.tensor_maps; ++map) prefetches.push_back({inst::PrefetchTensorMap{map}});
  const auto set_up = std::ranges::find_if(
      function_.body, [](const Instruction& instruction) { return instruction.as<inst::If>() != nullptr; });
  set_up->blocks[0].insert(set_up->blocks[0].begin(), prefetches.begin(), prefetches.end());
}

// Persistent blocks. The producer runs the load slice of each iteration, and gets ahead by as much as the rings hold.
void Lowering::run_specialised() {
  const Reg is_producer = e_.less_equal(plan_.schedule.warps, e_.warp());
  const auto each_iteration = [&](const std::function<void()>& body) {
    const Reg first = e_.div(e_.block_x(), function_.cluster);
    const Reg step = e_.div(e_.value(inst::Index{inst::Index::Kind::GridX}, {}, DType::I32), function_.cluster);
    e_.loop(
        first, e_.convert(DType::I32, host(iterations_)), step, [&](Reg iteration) { run_iteration(iteration, body); },
        1);
  };

  const int at_launch = e_.target.registers_per_processor / function_.resident / function_.threads / 8 * 8;
  const int for_producer = function_.consumer_threads > 2 * kWarpGroupThreads ? 32 : 40;
  const int for_consumers =
      std::min((at_launch * function_.threads - for_producer * kWarpGroupThreads) / function_.consumer_threads,
               e_.target.registers_per_thread) /
      8 * 8;
  const bool moves_registers =
      e_.target.has(Feature::Wgmma) && function_.threads % kWarpGroupThreads == 0 && for_consumers > at_launch;

  set_up_rings();
  e_.branch(
      is_producer,
      [&] {
        if (moves_registers) e_.emit(inst::SetRegisters{for_producer, false});
        e_.when(e_.equal(e_.thread(), function_.consumer_threads),
                [&] { each_iteration([&] { produce(plan_.block->regions[0]); }); });
        return Regs{};
      },
      [&] {
        if (moves_registers) e_.emit(inst::SetRegisters{for_consumers, true});
        each_iteration([&] { lower_ops(plan_.block->regions[0]); });
        if (stores_by_tma_)
          e_.when(e_.equal(e_.lane(), 0), [&] { e_.emit(inst::Await{inst::Queue::TensorStore, 0, true}); });
        return Regs{};
      });
  prefetch_tensor_maps();
  if (function_.cluster > 1) e_.barrier(inst::Barrier::Scope::Cluster);  // a block must outlive its partners' arrivals
}

}  // namespace kiln::gpu
