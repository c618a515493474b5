// Runs the steps of a launch plan, and decides whose turn it is.

#include "compiler/gpu/sim/simulator.h"

#include <algorithm>
#include <memory>
#include <numeric>

#include "compiler/gpu/sim/machine.h"
#include "compiler/gpu/thread_ir/verify.h"
#include "runtime/abi/executor.h"
#include "runtime/support/fail.h"
#include "runtime/support/interrupt.h"

namespace kiln::gpu {
namespace sim {
namespace {

constexpr int kMostResidentClusters = 6;
/// When every resident cluster has spun this often and global memory has not changed, none of them ever will stop.
constexpr std::uint64_t kMostSpins = 20'000;

/// A generator that gives the same numbers with every standard library.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : state_(seed) {}

  std::uint64_t below(std::uint64_t limit) {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return (state_ >> 24) % limit;
  }

 private:
  std::uint64_t state_;
};

void fill_register(Launch& launch, Reg reg, Bits value) {
  const Slot& slot = launch.code.slots[index_of(reg)];
  const auto bytes = static_cast<std::size_t>(lane_bytes(slot.type));
  const Bits extended = normalize(slot.type, value);
  for (std::size_t lane = 0; lane < kFileLanes; ++lane) {
    std::memcpy(&launch.initial_file[slot.offset + lane * bytes], &extended, bytes);
  }
}

void bind_arguments(Launch& launch, const LaunchStep& step, std::span<const Bits> values) {
  const Function& function = launch.function;
  launch.initial_file.resize(launch.code.file_bytes);
  for (std::size_t i = 0; i < function.registers.size(); ++i) {
    if (const auto& constant = function.registers[i].constant) fill_register(launch, static_cast<Reg>(i), *constant);
  }
  for (std::size_t i = 0; i < step.arguments.size(); ++i) {
    if (launch.program.launch_plan.formula.nodes[step.arguments[i]].type != function.type_of(function.parameters[i])) {
      fault("argument {} of {} does not have its parameter's type", i, function.name);
    }
    fill_register(launch, function.parameters[i], values[step.arguments[i]]);
  }
  for (const TensorMap& map : step.tensor_maps) launch.maps.push_back(encode(map, values));
}

void add_warp(Launch& launch, Cluster& cluster, BlockState& block, int index) {
  const Function& function = launch.function;
  const int width = launch.target.wave_width;
  Warp& warp = cluster.warps.emplace_back(Warp{.launch = launch, .block = block, .index = index});
  warp.first_thread = static_cast<Actor>(block.rank * function.threads + index * width);
  warp.active = warp.all = ~Mask{0} >> (64 - width);
  for (int lane = 0; lane < width; lane += kFileLanes) {
    warp.files.insert(warp.files.end(), launch.initial_file.begin(), launch.initial_file.end());
  }
  warp.clock.reset(std::size_t{cluster.threads} * (launch.code.uses_async_proxy ? 2 : 1));
  warp.watches.resize(static_cast<std::size_t>(launch.code.watches));
  if (launch.target.has(Feature::AsyncCopy)) warp.copy_queues.resize(static_cast<std::size_t>(width));
  warp.register_limit =
      std::min(launch.target.registers_per_processor / (function.threads * function.resident) / 8 * 8, 256);
}

std::unique_ptr<Cluster> start_cluster(Launch& launch, std::uint64_t index) {
  const Function& function = launch.function;
  auto cluster = std::make_unique<Cluster>();
  cluster->threads = static_cast<Actor>(function.threads * function.cluster);
  const int warps = function.threads / launch.target.wave_width;
  cluster->warps.reserve(static_cast<std::size_t>(warps) * static_cast<std::size_t>(function.cluster));
  for (int rank = 0; rank < function.cluster; ++rank) {
    const std::int64_t number = static_cast<std::int64_t>(index) * function.cluster + rank;
    BlockState& block = cluster->blocks.emplace_back();
    block.cluster = cluster.get();
    block.rank = rank;
    block.x = static_cast<std::int32_t>(number % launch.grid_x);
    block.y = static_cast<std::int32_t>(number / launch.grid_x);
    block.running_warps = warps;
    block.shared.resize(static_cast<std::size_t>(function.shared_bytes));
    block.shared_cells.resize(block.shared.size() / static_cast<std::size_t>(launch.code.shared_granule) + 1);
    for (int i = 0; i < warps; ++i) add_warp(launch, *cluster, block, i);
  }
  return cluster;
}

[[noreturn]] void report_deadlock(const Launch& launch, const Cluster& cluster) {
  std::string warps;
  for (const Warp& warp : cluster.warps) {
    warps += fmt::format("\n  warp {} of block ({}, {}) ", warp.index, warp.block.x, warp.block.y);
    const Instruction* at = launch.code.steps[warp.step].source;
    warps +=
        at == nullptr ? "has ended" : fmt::format("is at the {} at {}", name_of(*at), position_of(launch.program, *at));
  }
  fault("deadlock in {} on {}:{}", launch.function.name, launch.target.name, warps);
}

bool has_ended(const Cluster& cluster) { return std::ranges::all_of(cluster.warps, &Warp::finished); }

/// Gives each warp one turn, of uneven length, starting anywhere and going either way.
void take_turns(Launch& launch, Cluster& cluster, Dice& dice) {
  const std::size_t count = cluster.warps.size();
  const std::size_t stride = dice.below(2) == 0 ? 1 : count - 1;
  bool moved = false;
  for (std::size_t i = 0, at = dice.below(count); i < count; ++i, at = (at + stride) % count) {
    Warp& warp = cluster.warps[at];
    if (!warp.finished && run(warp, 1 << dice.below(7))) moved = true;
  }
  if (!moved) report_deadlock(launch, cluster);
  if (cluster.progress_seen != launch.progress) {
    cluster.progress_seen = launch.progress;
    cluster.spins = 0;
  }
}

void run_grid(Launch& launch, std::uint64_t clusters, Dice& dice) {
  // The last cluster starts first, and the others follow in strides.
  std::uint64_t stride = 1 + dice.below(clusters);
  while (std::gcd(stride, clusters) != 1) ++stride;
  std::uint64_t next = clusters - 1;
  std::uint64_t unstarted = clusters;

  const Function& function = launch.function;
  const auto room = static_cast<std::size_t>(
      std::clamp(launch.options.processors * function.resident / function.cluster, 1, kMostResidentClusters));
  const auto is_stuck = [&](const auto& cluster) {
    return cluster->progress_seen == launch.progress && cluster->spins > kMostSpins;
  };
  std::vector<std::unique_ptr<Cluster>> resident;
  while (unstarted > 0 || !resident.empty()) {
    check_interrupt();
    for (; unstarted > 0 && resident.size() < room; --unstarted, next = (next + stride) % clusters) {
      resident.push_back(start_cluster(launch, next));
    }
    const auto chosen = resident.begin() + static_cast<std::ptrdiff_t>(dice.below(resident.size()));
    for (int rounds = 1 << dice.below(6); rounds > 0 && !has_ended(**chosen); --rounds) {
      take_turns(launch, **chosen, dice);
    }
    if (has_ended(**chosen)) {
      resident.erase(chosen);
    } else if (std::ranges::all_of(resident, is_stuck)) {
      report_deadlock(launch, **chosen);
    }
  }
}

class Simulator final : public Executor {
 public:
  Simulator(const Program& program, const Target& target, GlobalMemory memory, const SimulatorOptions& options)
      : program_(program), target_(target), options_(options), memory_(std::move(memory)), dice_(options.seed) {}

  int processors() override { return options_.processors; }

  std::uint64_t failure_word() override {
    memory_.add_failure_word(failure_);
    return reinterpret_cast<std::uint64_t>(&failure_);
  }

  std::uint64_t workspace(std::uint64_t bytes) override { return memory_.add_workspace(bytes); }

  void clear(std::uint64_t address, std::uint64_t bytes) override {
    if (bytes == 0) return;
    memory_.check(address, bytes, true);
    std::fill_n(GlobalMemory::pointer(address), bytes, std::byte{0});
  }

  void launch(std::size_t index, const LaunchStep& step, std::span<const Bits> values) override {
    ensure(index < program_.functions.size(), "each launch has a function");
    const Function& function = program_.functions[index];
    const Bits x = values[step.grid_x];
    const Bits y = values[step.grid_y];
    if (x == 0 || y == 0) return;
    check_launch(function, step, x, y);
    Launch launch = {program_, function, target_, options_, memory_, decode(function)};
    if (launch.code.steps.size() > Stamp::kMostSteps) fail("{} is too long to simulate", function.name);
    launch.grid_x = static_cast<std::int32_t>(x);
    bind_arguments(launch, step, values);
    run_grid(launch, x / static_cast<Bits>(function.cluster) * y, dice_);
    for (const Check& check : program_.launch_plan.checks) {
      if (check.code == failure_) throw Error(check.message);
    }
  }

 private:
  void check_launch(const Function& function, const LaunchStep& step, Bits x, Bits y) const {
    if (step.entry != function.name || step.threads != function.threads || step.cluster != function.cluster ||
        step.shared_bytes < static_cast<std::uint32_t>(function.shared_bytes) ||
        step.tensor_maps.size() != static_cast<std::size_t>(function.tensor_maps) ||
        step.arguments.size() != function.parameters.size()) {
      fault("the recipe's launch of {} does not match the function", function.name);
    }
    // HIP counts the threads along an axis in 32 bits.
    const Bits most_x = target_.kind == TargetKind::Hip ? 0xFFFFFFFF / static_cast<Bits>(step.threads) : 0x7FFFFFFF;
    if (x > most_x || y > 0xFFFF || x % static_cast<Bits>(step.cluster) != 0) {
      fault("the driver would refuse a grid of {} by {} in clusters of {} for {}", static_cast<std::int64_t>(x),
            static_cast<std::int64_t>(y), step.cluster, function.name);
    }
  }

  const Program& program_;
  const Target& target_;
  const SimulatorOptions& options_;
  GlobalMemory memory_;
  Dice dice_;
  Bits failure_ = 0;
};

}  // namespace
}  // namespace sim

void simulate(const Program& program, const Target& target, const Signature& signature, const Variant& variant,
              const Call& call, const SimulatorOptions& options) {
  verify(program, target);
  sim::Simulator simulator(program, target, sim::GlobalMemory(signature, variant, call), options);
  execute(program.launch_plan, call, simulator);
}

}  // namespace kiln::gpu
