// Warp specialisation: the ops that fill rings through mbarriers go to a producer of their own, with copies of the
// loops, branches and scalars that they need. It then gets ahead of the consumers by as much as the rings hold.
//
//     for %k {                                   role load { for %k { acquire_empty; copy.bulk; commit } }
//       acquire_empty; copy.bulk; commit         role math {
//       acquire_full; mma; release          =>     for %k { acquire_full; mma; release }
//     }                                            store
//     store                                      }

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "compiler/gpu/block_ir/builder.h"
#include "compiler/gpu/block_ir/passes/passes.h"
#include "compiler/gpu/schedule/occupancy.h"

namespace kiln::gpu::block {
namespace {

constexpr int kWarpGroupWarps = 4;  // Registers change hands only between whole warp groups.

class Partitioner {
 public:
  explicit Partitioner(Function& function) : function_(function) {
    for (const Op& op : function.body.ops) {
      if (op.is<Ring>()) rings_.insert(op.result());
    }
  }

  bool has_rings() const { return !rings_.empty(); }

  // Takes the producer's own ops out of `consumer`, and gives its program.
  Region split_off_producer(Region& consumer) {
    find_slice(consumer);
    Region producer;
    Renaming renaming;
    clone_slice(consumer, producer, renaming);
    remove_fillers(consumer);
    return producer;
  }

 private:
  bool fills_ring(const Op& op) const {
    return op.is<BulkLoad>() || (op.is<AcquireEmpty, Commit>() && rings_.contains(op.source()));
  }

  // Of a loop or a branch, the producer needs only the count or the condition.
  static std::size_t control_operands(const Op& op) { return op.is<For>() ? 1 : op.operands.size(); }

  // Gives whether the region has any part in it.
  bool find_slice(const Region& region) {
    bool found = false;
    for (const Op& op : std::views::reverse(region.ops)) {
      bool is_needed = fills_ring(op) || (!op.results.empty() && needed_.contains(op.result()));
      for (const Region& inner : op.regions) is_needed = find_slice(inner) || is_needed;
      if (!is_needed) continue;
      found = true;
      slice_.insert(&op);
      needed_.insert(op.operands.begin(), op.operands.begin() + static_cast<std::ptrdiff_t>(control_operands(op)));
    }
    return found;
  }

  void clone_slice(const Region& from, Region& to, Renaming& renaming) {
    for (const Op& op : from.ops) {
      if (!slice_.contains(&op)) continue;
      Op& copy = Builder(function_, to, op.position).clone(op, renaming);
      if (op.regions.empty()) continue;
      copy.operands.resize(control_operands(op));
      copy.results.clear();
      if (op.is<For>()) copy.kind = For{.may_unroll = false};
      for (const Region& inner : op.regions) {
        Region& region = copy.regions.emplace_back();
        for (const Value index : inner.parameters | std::views::take(control_operands(op)))
          region.parameters.push_back(renaming[index] = function_.new_value(function_[index]));
        clone_slice(inner, region, renaming);
      }
    }
  }

  void remove_fillers(Region& region) const {
    std::erase_if(region.ops, [&](const Op& op) { return fills_ring(op); });
    for (Op& op : region.ops) {
      for (Region& inner : op.regions) remove_fillers(inner);
    }
  }

  Function& function_;
  std::unordered_set<Value> rings_;
  std::unordered_set<Value> needed_;
  std::unordered_set<const Op*> slice_;
};

// One thread produces and needs few registers, so its warp group gives the rest to the consumers.
Specialize make_roles(const Function& function) {
  const Target& target = function.target;
  const int warps = 1 << function.threads.warp_bits;
  const int consumers = function.threads.count();
  const int threads = function.launch.threads;
  const auto round_down = [](int registers) { return registers / kRegisterGranule * kRegisterGranule; };
  const int at_launch = round_down(target.registers_per_processor / function.resident / threads);
  const int for_producer = warps > 2 * kWarpGroupWarps ? 32 : 40;
  const int for_consumers = round_down(
      std::min((at_launch * threads - for_producer * (threads - consumers)) / consumers, target.registers_per_thread));
  const bool moves = target.has(Feature::SetRegisters) && warps % kWarpGroupWarps == 0 && for_consumers > at_launch;
  return {{{.name = "load",
            .first_warp = warps,
            .warps = kWarpGroupWarps,
            .is_one_thread = true,
            .registers = moves ? for_producer : 0},
           {.name = "math", .first_warp = 0, .warps = warps, .registers = moves ? for_consumers : 0}},
          at_launch};
}

}  // namespace

void specialize_warps(Function& function) {
  Partitioner partitioner(function);
  if (!partitioner.has_rings()) return;
  std::vector<Op>& ops = function.body.ops;
  const auto parallel = std::ranges::find_if(ops, &Op::is<ir::Parallel>);
  const ir::Position position = parallel->position;
  Region consumer{.ops = {std::make_move_iterator(parallel), std::make_move_iterator(ops.end())}};
  ops.erase(parallel, ops.end());

  function.launch.threads += kWarpGroupWarps * function.target.wave_width;
  Op& roles = Builder(function, function.body, position).add(make_roles(function));
  roles.regions.push_back(partitioner.split_off_producer(consumer));
  roles.regions.push_back(std::move(consumer));
}

}  // namespace kiln::gpu::block
