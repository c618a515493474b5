#include "compiler/cpu/cpu.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "compiler/cpu/emit/emit.h"
#include "compiler/cpu/llvm/codegen.h"
#include "compiler/cpu/plan/cost.h"
#include "compiler/cpu/plan/op_facts.h"
#include "compiler/cpu/plan/remarks.h"
#include "compiler/cpu/plan/thin_products.h"
#include "compiler/ir/print.h"
#include "compiler/ir/verify.h"
#include "compiler/passes/select_scaled_products.h"
#include "compiler/passes/simplify.h"
#include "compiler/passes/split_across.h"
#include "compiler/passes/split_k.h"
#include "runtime/abi/cpu_blob.h"
#include "runtime/support/fail.h"

namespace kiln::cpu {
namespace {

constexpr double kCyclesPerSecond = 3e9;
// Candidates round differently, so the real number of threads must have no say in which is chosen.
constexpr double kAssumedThreads = 16;
constexpr double kTaskCycles = 4000;
constexpr double kRepeatedShare = 0.02;

void remove_asserts(ir::Region& region, bool& removed) {
  const auto is_for_debugging = [](const ir::Op& op) {
    return op.is<ir::Assert>() && !op.as<ir::Assert>()->is_required;
  };
  removed |= std::erase_if(region.ops, is_for_debugging) != 0;
  for (ir::Op& op : region.ops) {
    for (ir::Region& inner : op.regions) remove_asserts(inner, removed);
  }
}

// Whether no one order of the iterations suits all of a `parallel`'s `across` scans.
bool has_crossing_scans(const ir::Op& parallel) {
  const ir::Scan* first = nullptr;
  for (const ir::Op& op : parallel.body().ops) {
    if (!is_across(op)) continue;
    const ir::Scan* scan = op.as<ir::Scan>();
    if (first == nullptr) first = scan;
    if (scan->across != first->across || scan->reverse != first->reverse) return true;
  }
  return false;
}

// Gives, for each `parallel`, the index of the one that it came from.
std::vector<int> prepare(ir::Kernel& kernel, const Variant& variant, const Schedule& schedule, int lanes) {
  select_scaled_products(kernel);
  std::vector<Split> splits(ir::parallels_of(kernel).size());
  for (std::size_t i = 0; i < schedule.size(); ++i) splits[i].parts = schedule[i].splits;
  const std::vector<int> before_split_k = split_k(kernel, variant, splits);
  expand_thin_products(kernel, variant, lanes);
  bool removed = false;
  if (!variant.debug) remove_asserts(kernel.body, removed);
  if (removed) simplify(kernel);
  std::vector<bool> crossing;
  for (const ir::Op* parallel : ir::parallels_of(kernel)) crossing.push_back(has_crossing_scans(*parallel));
  std::vector<int> origins = split_across(kernel, crossing);
  for (int& origin : origins) origin = before_split_k[origin];
  return origins;
}

// On average, half an iteration is left when the other threads run out.
double seconds_of(double iterations, double cycles) {
  return (iterations / kAssumedThreads + 0.5) * cycles / kCyclesPerSecond;
}

// Each part repeats what lies outside the loops, and one thread may have to run them all, so that must be little.
// Nor is a recurrence split, for the same reason: its parts do more work than the whole.
std::optional<Proposal> propose_split(const ParallelCost& cost, const SplitLoops& loops) {
  const double inside = std::reduce(cost.loop_cycles.begin(), cost.loop_cycles.begin() + loops.count());
  const double repeated = (cost.cycles - inside + static_cast<double>(loops.elements)) * loops.count() + kTaskCycles;
  const double limit = std::min(2 * kAssumedThreads / cost.iterations, inside * kRepeatedShare / repeated);
  if (limit < 2) return std::nullopt;
  const auto splits = static_cast<int>(std::bit_floor(static_cast<unsigned>(limit)));
  return Proposal{{.splits = splits}, seconds_of(cost.iterations * splits, inside / splits + repeated)};
}

ir::Kernel with_thin_products_expanded(ir::Kernel kernel, const Variant& variant, const Target& target) {
  expand_thin_products(kernel, variant, machine_for(target).lanes());
  return kernel;
}

class CpuPrices : public PriceList {
 public:
  CpuPrices(const ir::Kernel& kernel, const Variant& variant, const Target& target)
      : kernel_(with_thin_products_expanded(kernel, variant, target)),
        tensors_(plan_host(kernel_, variant).tensors),
        plan_(make_plan(kernel_, tensors_, machine_for(target).lanes())) {
    for (const ir::Op* parallel : ir::parallels_of(kernel)) {
      // A GEMM's candidates have tiles small enough for every thread.
      const SplitLoops loops = loops_to_split(kernel, variant, *parallel);
      const bool is_gemm = ir::holds<ir::Dot>(*parallel) && !loops.has_softmax();
      loops_.push_back(is_gemm || loops.has_recurrence() || loops.branch.choice != nullptr ? SplitLoops{} : loops);
    }
  }

  Proposals propose(const SizeClass& sizes, double /*most*/) const override {
    Proposals proposals;
    for (const ParallelCost& cost : estimate_costs(plan_, sizes, fixed_)) {
      const SplitLoops& loops = loops_[proposals.size()];
      std::vector<Proposal>& own =
          proposals.emplace_back(1, Proposal{.cost = seconds_of(cost.iterations, cost.cycles)});
      if (cost.iterations >= kAssumedThreads || cost.iterations < 1 || sizes.sizes.empty()) continue;
      if (const std::optional<Proposal> split = propose_split(cost, loops)) own.push_back(*split);
      std::ranges::stable_sort(own, {}, &Proposal::cost);
    }
    return proposals;
  }

 private:
  ir::Kernel kernel_;
  std::vector<TensorPlace> tensors_;
  Plan plan_;
  std::vector<SplitLoops> loops_;  // by `parallel`
  mutable FixedCycles fixed_;
};

struct Emitted {
  LaunchPlan launch_plan;
  std::vector<std::string> entries;
};

Emitted emit(Builder& builder, ir::Kernel kernel, const Variant& variant, const Schedule& schedule) {
  const std::vector<int> origins = prepare(kernel, variant, schedule, builder.machine().lanes());
  ir::verify(kernel);
  HostPlan host = plan_host(kernel, variant);
  const Plan plan = make_plan(kernel, host.tensors, builder.machine().lanes());
  FixedCycles fixed;
  const std::vector<ParallelCost> costs = estimate_costs(plan, {}, fixed);
  std::vector<std::string> entries;
  for (const ir::Op* parallel : ir::parallels_of(kernel)) {
    const std::size_t index = entries.size();
    const bool carry_across = origins[index] < std::ssize(schedule) && schedule[origins[index]].carry_across;
    entries.push_back(fmt::format("block{}", index));
    emit_parallel(builder, plan, host, *parallel, {entries.back(), costs[index].cycles, carry_across});
  }
  return {std::move(host.launch_plan), std::move(entries)};
}

}  // namespace

bool available() { return true; }

std::string identity(const Target& target) {
  const Machine machine = machine_for(target);
  std::string text = fmt::format("LLVM {}, {}, {}", llvm_version(), name_of(machine.platform), machine.tuning);
  for (const std::string_view name : extension_names(machine.platform.extensions)) text.append(" +").append(name);
  return text;
}

std::unique_ptr<PriceList> price_list(const ir::Kernel& kernel, const Variant& variant, const Target& target) {
  ir::Kernel plain = kernel;
  select_scaled_products(plain);
  return std::make_unique<CpuPrices>(plain, variant, target);
}

Image compile(ir::Kernel kernel, const Variant& variant, const Schedule& schedule, const Target& target) {
  Builder builder(machine_for(target));
  Emitted emitted = emit(builder, std::move(kernel), variant, schedule);
  const LinkedCode linked = link(to_object(builder), emitted.entries);
  return {target.name, CodeFormat::CpuBlob, encode({builder.machine().platform, linked.entries, linked.code}),
          std::move(emitted.launch_plan)};
}

std::string emit_source(ir::Kernel kernel, const Variant& variant, const Schedule& schedule, const Target& target) {
  Builder builder(machine_for(target));
  emit(builder, std::move(kernel), variant, schedule);
  return to_text(builder);
}

Explanation explain(ir::Kernel kernel, const Variant& variant, const Schedule& schedule, const Target& target) {
  std::string emitted = emit_source(kernel, variant, schedule, target);
  prepare(kernel, variant, schedule, machine_for(target).lanes());
  const HostPlan host = plan_host(kernel, variant);
  return {.remarks = remarks_on(make_plan(kernel, host.tensors, machine_for(target).lanes())),
          .stages = {{"split_across", ir::to_string(kernel)}, {"emit", std::move(emitted)}}};
}

}  // namespace kiln::cpu
