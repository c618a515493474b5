// Barriers, mbarriers and fences: the instructions that pass clocks from warp to warp.

#include "compiler/gpu/sim/machine.h"
#include "runtime/support/fail.h"

namespace kiln::gpu::sim {
namespace {

constexpr int kMbarrierBytes = 8;

void tick(Warp& warp) {
  if (++warp.time == Stamp::kNever) fail("a block runs too long to simulate: use smaller sizes");
}

/// Makes known to `clock` all that the warp knows, and all that its active lanes have done.
void release(Warp& warp, Clock& clock) {
  if (&clock != &warp.clock) clock.learn(warp.clock);
  for_each_lane(warp.active, [&](int lane) { clock.learn(warp.thread(lane), warp.time); });
}

/// Unless the block has two roles, all its warps must meet at one instruction.
Outcome meet(Warp& warp, BarrierState& meeting, int threads, bool at_one_step) {
  if (warp.waits_for == 0) {
    if (meeting.arrived == 0) meeting.step = warp.step;
    if (at_one_step && meeting.step != warp.step) {
      fault("divergent: another warp waits at {}", describe(warp, Stamp(warp.thread(0), Stamp::kNever, meeting.step)));
    }
    release(warp, meeting.gathering);
    tick(warp);
    warp.waits_for = meeting.held + 1;
    if (++meeting.arrived * warp.width() == threads) {
      meeting.arrived = 0;
      ++meeting.held;
      meeting.latest = meeting.gathering;
    }
  }
  if (meeting.held < warp.waits_for) return Outcome::Block;
  warp.waits_for = 0;
  warp.clock.learn(meeting.latest);
  return Outcome::Continue;
}

void complete_phase_if_due(Mbarrier& mbarrier) {
  if (mbarrier.pending != 0 || mbarrier.pending_bytes != 0) return;
  mbarrier.pending = mbarrier.arrivals;
  mbarrier.gathering.learn(mbarrier.actor, ++mbarrier.phase);
  mbarrier.latest = mbarrier.gathering;
}

}  // namespace

Actor Cluster::add_actor() {
  for (Warp& warp : warps) warp.clock.add_actor();
  return static_cast<Actor>(warps.front().clock.actors() - 1);
}

Outcome execute(Warp& warp, const inst::Barrier& barrier) {
  warp.require_all_lanes();
  const Function& function = warp.launch.function;
  const bool has_one_role = function.consumer_threads == function.threads;
  switch (barrier.scope) {
    case inst::Barrier::Scope::Consumers:
      if (warp.index * warp.width() >= function.consumer_threads) fault("divergent: this warp is not a consumer");
      return meet(warp, has_one_role ? warp.block.everyone : warp.block.consumers, function.consumer_threads, true);
    case inst::Barrier::Scope::Block: return meet(warp, warp.block.everyone, function.threads, has_one_role);
    case inst::Barrier::Scope::Cluster:
      return meet(warp, warp.block.cluster->meeting, function.threads * function.cluster, false);
    case inst::Barrier::Scope::Warp: break;
  }
  release(warp, warp.clock);
  tick(warp);
  return Outcome::Continue;
}

void execute(Warp& warp, const inst::Fence& fence) {
  if (fence.kind == inst::Fence::Kind::Liveness) return;
  if (fence.kind >= inst::Fence::Kind::TmemLoads) return fence_tensor_memory(warp, fence.kind);
  if (fence.kind == inst::Fence::Kind::WarpgroupMma) {
    warp.require_all_lanes();
    ++warp.group_fences;
    return;
  }
  for (auto& [address, mbarrier] : warp.block.mbarriers) {
    const Actor lane = mbarrier.initialised.actor() - warp.first_thread;
    if (lane < static_cast<Actor>(warp.width()) && (warp.active >> lane & 1) != 0) mbarrier.fenced = true;
  }
  if (fence.kind == inst::Fence::Kind::AsyncProxy && warp.launch.code.uses_async_proxy) {
    const Actor threads = warp.block.cluster->threads;
    for_each_lane(warp.active, [&](int lane) { warp.clock.learn(threads + warp.thread(lane), warp.time); });
    tick(warp);
  }
}

void execute(Warp& warp, const inst::MbarrierInit& init) {
  for_each_lane(warp.active, [&](int lane) {
    const std::int64_t address = warp.integer(warp.instruction().operands[0], lane);
    require_aligned(address, kMbarrierBytes);
    if (warp.block.mbarriers.contains(address)) fault("the mbarrier at shared byte {} is in use already", address);
    // Its bytes are never again ordinary memory. It may share a cell with another mbarrier.
    for (Cell& cell : shared_cells(warp.launch, warp.block, address, kMbarrierBytes)) {
      cell.writer = Stamp(warp.thread(lane), Stamp::kNever, warp.step);
    }
    warp.block.mbarriers[address] = {.actor = warp.block.cluster->add_actor(),
                                     .initialised = warp.stamp(lane),
                                     .arrivals = init.arrivals,
                                     .pending = init.arrivals};
  });
}

Mbarrier& mbarrier_at(Warp& warp, int lane, BlockState& block, std::int64_t address, bool is_remote) {
  if (block.running_warps == 0) fault("race: block {} of the cluster has ended", block.rank);
  const auto found = block.mbarriers.find(address);
  if (found == block.mbarriers.end() || !warp.viewpoint(lane).follows(found->second.initialised)) {
    fault("race: lane {} uses the mbarrier at shared byte {} before it is known to be initialised", lane, address);
  }
  if (is_remote && !found->second.fenced) fault("no fence follows the initialisation of the mbarrier at {}", address);
  return found->second;
}

void complete_bytes(Mbarrier& mbarrier, std::int64_t bytes) {
  mbarrier.pending_bytes -= bytes;
  complete_phase_if_due(mbarrier);
}

void visit(BlockState& block, Stamp stamp) { block.visitors[stamp.actor()] = stamp; }

void execute(Warp& warp, const inst::MbarrierArrive& arrive) {
  const std::vector<Reg>& operands = warp.instruction().operands;
  const Mbarrier* released_to = nullptr;
  for_each_lane(warp.active, [&](int lane) {
    const std::int64_t rank = operands.size() > 1 ? warp.integer(operands[1], lane) : warp.block.rank;
    if (rank < 0 || rank >= warp.launch.function.cluster) fault("out of bounds: the cluster has no block {}", rank);
    BlockState& block = warp.block.cluster->blocks[static_cast<std::size_t>(rank)];
    const bool is_remote = &block != &warp.block;
    Mbarrier& mbarrier = mbarrier_at(warp, lane, block, warp.integer(operands[0], lane), is_remote);
    if (is_remote) visit(block, warp.stamp(lane));
    if (mbarrier.pending == 0) fault("race: an mbarrier gets more than its {} arrivals", mbarrier.arrivals);
    if (arrive.after_copies) complete_copies_at(warp, lane, mbarrier);
    if (!arrive.after_copies && released_to != &mbarrier) release(warp, mbarrier.gathering);
    released_to = &mbarrier;
    --mbarrier.pending;
    complete_bytes(mbarrier, -arrive.expected_bytes);
  });
  tick(warp);
}

Outcome execute(Warp& warp, const inst::MbarrierWait& /*wait*/) {
  const std::vector<Reg>& operands = warp.instruction().operands;
  std::vector<const Mbarrier*> passed;
  for (Mask rest = warp.active; rest != 0; rest &= rest - 1) {
    const int lane = std::countr_zero(rest);
    const Mbarrier& mbarrier = mbarrier_at(warp, lane, warp.block, warp.integer(operands[0], lane), false);
    const std::int64_t parity = warp.integer(operands[1], lane);
    if (parity != 0 && parity != 1) fault("{} is not a parity", parity);
    if (mbarrier.phase % 2 == parity) return Outcome::Block;
    if (passed.empty() || passed.back() != &mbarrier) passed.push_back(&mbarrier);
  }
  for (const Mbarrier* mbarrier : passed) warp.clock.learn(mbarrier->latest);
  return Outcome::Continue;
}

Outcome execute(Warp& warp, const inst::SetRegisters& set) {
  warp.require_all_lanes();
  const int gain = set.count - warp.register_limit;
  if (set.increase ? gain < 0 : gain > 0) {
    fault("cannot {} {} registers to {}", set.increase ? "increase" : "decrease", warp.register_limit, set.count);
  }
  if (gain > warp.block.spare_registers) return Outcome::Block;
  warp.block.spare_registers -= gain;
  warp.register_limit = set.count;
  return Outcome::Continue;
}

void retire(const Warp& last) {
  if (last.block.tensor_memory.columns > 0) fault("the block ends without freeing its tensor memory");
  for (const auto& [actor, stamp] : last.block.visitors) {
    if (actor >= last.block.at_exit.actors() || last.block.at_exit[actor] < stamp.time()) {
      fault("race: the block may end while its shared memory is used by {}", describe(last, stamp));
    }
  }
  ++last.launch.progress;
}

}  // namespace kiln::gpu::sim
