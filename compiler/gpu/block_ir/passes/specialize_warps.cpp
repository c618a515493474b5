// Warp specialisation: the ops that fill rings through mbarriers go to a producer of their own, with copies of the
// loops, branches and scalars that they need. It then gets ahead of the consumers by as much as the rings hold.
//
//     for %k {                                   role load { for %k { acquire_empty; copy.bulk; commit } }
//       acquire_empty; copy.bulk; commit         role math {
//       acquire_full; mma; release          =>     for %k { acquire_full; mma; release }
//     }                                            store
//     store                                      }
//
// One thread can start bulk copies. Where a ring has other copies too, such as a gather's, the whole warp group shares
// those, and works out their indices in layouts of its own.

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "compiler/gpu/block_ir/builder.h"
#include "compiler/gpu/block_ir/passes/passes.h"
#include "compiler/gpu/schedule/occupancy.h"

namespace kiln::gpu::block {
namespace {

constexpr int kWarpGroupWarps = 1 << kProducerThreads.warp_bits;

// With every element of the tile, whatever part of it a view asks for.
Layout completed(Layout layout, const ir::Shape& shape) {
  layout = layout::distinct(std::move(layout));
  layout.origin = 0;
  std::ranges::copy(layout::bits_of(layout::Numbering(shape).mask() & ~layout.covered()),
                    std::back_inserter(layout.registers));
  return layout;
}

class Partitioner {
 public:
  explicit Partitioner(Function& function) : function_(function) {
    for (const Op& op : function.body.ops) {
      if (!op.is<Ring>()) continue;
      rings_.insert(op.result());
      is_one_thread_ = is_one_thread_ && !op.as<Ring>()->is_filled_by_threads;
    }
  }

  bool has_rings() const { return !rings_.empty(); }
  bool is_one_thread() const { return is_one_thread_; }

  // Takes the producer's own ops out of `consumer`, and gives its program.
  Region split_off_producer(Region& consumer) {
    ir::walk(consumer, [&](const Op& op) {
      if (op.is<AcquireEmpty>() && rings_.contains(op.source())) rings_.insert(op.result());
    });
    find_slice(consumer);
    Region producer;
    Builder b(function_, producer, consumer.ops.front().position);
    if (!is_one_thread_)
      is_first_ = b.apply(ScalarOp::Eq, b.scalar(GridIndex{inst::Index::Kind::Thread}, {}), function_.threads.count());
    Renaming renaming;
    clone_slice(consumer, producer, renaming);
    if (!is_one_thread_) b.add(WaitCopies{0});
    remove_fillers(consumer);
    return producer;
  }

 private:
  // The producer's copy of a tile, in one of the layouts in which it needs it.
  struct Form {
    Layout layout;
    Value value{};
  };

  bool fills_ring(const Op& op) const {
    return op.is<AcquireEmpty, BulkLoad, Copy, Commit>() && rings_.contains(op.source());
  }

  bool is_tile(Value value) const { return !function_[value].type.is_scalar(); }
  bool makes_tile(const Op& op) const { return op.regions.empty() && !op.results.empty() && is_tile(op.result()); }

  // In which an op that works in `layout` takes its tiles.
  Layout layout_of_operand(const Op& op, const Layout& layout, Value operand) const {
    return completed(op.is<View>() ? layout::pull_back(layout, op.as<View>()->view) : layout,
                     function_[operand].type.shape);
  }

  void want_operands(const Op& op, const Layout& layout) {
    for (const Value operand : op.operands) {
      if (!is_tile(operand)) continue;
      std::vector<Form>& forms = forms_[operand];
      const Layout wanted = layout_of_operand(op, layout, operand);
      if (std::ranges::count(forms, wanted, &Form::layout) == 0) forms.push_back({wanted});
    }
  }

  Op& clone_in(Builder& b, const Op& op, const Layout& layout, Renaming& renaming) {
    for (const Value operand : op.operands) {
      if (is_tile(operand))
        renaming[operand] =
            std::ranges::find(forms_.at(operand), layout_of_operand(op, layout, operand), &Form::layout)->value;
    }
    Op& copy = b.clone(op, renaming);
    copy.layout = layout;
    return copy;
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
      if (op.is<Copy>()) want_operands(op, op.layout);
      for (const Form& form : makes_tile(op) ? forms_.at(op.result()) : std::vector<Form>{})
        want_operands(op, form.layout);
      needed_.insert(op.operands.begin(), op.operands.begin() + static_cast<std::ptrdiff_t>(control_operands(op)));
    }
    return found;
  }

  void clone_slice(const Region& from, Region& to, Renaming& renaming) {
    for (const Op& op : from.ops) {
      if (!slice_.contains(&op)) continue;
      Builder b(function_, to, op.position);
      if (makes_tile(op)) {
        for (Form& form : forms_.at(op.result())) {
          form.value = clone_in(b, op, form.layout, renaming).result();
          function_[form.value] = {.type = function_[form.value].type, .home = Home::Registers, .layout = form.layout};
        }
        continue;
      }
      Op& copy = op.is<Copy>() ? clone_in(b, op, op.layout, renaming) : b.clone(op, renaming);
      if (op.is<AcquireEmpty, BulkLoad>()) copy.guard = is_first_;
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
  std::unordered_set<Value> rings_;  // and their empty stages
  bool is_one_thread_ = true;
  std::optional<Value> is_first_;  // of the producer's threads, if all of them run
  std::unordered_map<Value, std::vector<Form>> forms_;
  std::unordered_set<Value> needed_;
  std::unordered_set<const Op*> slice_;
};

// A producer needs few registers, so its warp group gives the rest to the consumers.
Specialize make_roles(const Function& function, const Plan& plan, bool is_one_thread) {
  const Target& target = function.target;
  const int warps = 1 << function.threads.warp_bits;
  const int consumers = function.threads.count();
  const int threads = function.launch.threads;
  const auto round_down = [](int registers) { return registers / kRegisterGranule * kRegisterGranule; };
  const int at_launch = round_down(target.registers_per_processor / function.resident / threads);
  const int for_producer = producer_registers(plan);
  const int for_consumers = round_down(
      std::min((at_launch * threads - for_producer * (threads - consumers)) / consumers, target.registers_per_thread));
  const bool moves = target.has(Feature::SetRegisters) && warps % kWarpGroupWarps == 0 && for_consumers > at_launch;
  return {{{.name = "load",
            .first_warp = warps,
            .warps = kWarpGroupWarps,
            .is_one_thread = is_one_thread,
            .registers = moves ? for_producer : 0},
           {.name = "math", .first_warp = 0, .warps = warps, .registers = moves ? for_consumers : 0}},
          at_launch};
}

}  // namespace

void specialize_warps(Function& function, const Plan& plan) {
  Partitioner partitioner(function);
  if (!partitioner.has_rings()) return;
  std::vector<Op>& ops = function.body.ops;
  const auto parallel = std::ranges::find_if(ops, &Op::is<ir::Parallel>);
  const ir::Position position = parallel->position;
  Region consumer{.ops = {std::make_move_iterator(parallel), std::make_move_iterator(ops.end())}};
  ops.erase(parallel, ops.end());

  function.launch.threads += kWarpGroupWarps * function.target.wave_width;
  Op& roles = Builder(function, function.body, position).add(make_roles(function, plan, partitioner.is_one_thread()));
  roles.regions.push_back(partitioner.split_off_producer(consumer));
  roles.regions.push_back(std::move(consumer));
}

}  // namespace kiln::gpu::block
