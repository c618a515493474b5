// The scheduling half of software pipelining: which loads run ahead of their loop, by which copy engine, and where they
// lie in a stage. `pipeline_loops` then expands the loops.

#include <algorithm>
#include <bit>
#include <utility>

#include "compiler/gpu/plan/access.h"
#include "compiler/gpu/plan/plan.h"
#include "compiler/ir/operands.h"

namespace kiln::gpu {
namespace {

constexpr int kMinPipelinedBytes = 128;
constexpr int kNarrowestSwizzleBytes = 32;
constexpr int kMostHeldBytes = 32768;
constexpr int kMostCopiesOfProducer = 16;  // of one load, in each thread

int round_up(int value, int multiple) { return (value + multiple - 1) / multiple * multiple; }

// The backward slice of some values, provided that it can be run early: it depends on no carried value and on nothing
// that the `parallel` writes.
class Slice {
 public:
  // Values from outside `boundary` are at hand. A slice that many threads run may have the tiles of a gather's indices.
  // Otherwise that of a `parallel` is for one thread, or for another block.
  Slice(const Analysis& analysis, const ir::Op& boundary, bool is_for_threads = false)
      : analysis_(analysis), boundary_(boundary), has_tiles_(is_for_threads || boundary.is<ir::For>()) {}

  std::unordered_set<ir::Value> indices;  // that it depends on

  bool add(std::vector<ir::Value> pending) {
    while (!pending.empty()) {
      const ir::Value value = pending.back();
      pending.pop_back();
      if (!analysis_.is_inside(value, boundary_)) continue;
      const ir::Op* op = analysis_.definition(value);
      if (op == nullptr) {
        const ir::Op& owner = *analysis_.owner(value);
        if (!owner.is<ir::Parallel>() && value != ir::LoopOp(owner).index()) return false;
        indices.insert(value);
        continue;
      }
      const bool is_pure = op->is<ir::Literal>() || op->is<ir::Iota>() || op->is<ir::Elementwise>() ||
                           (op->is<ir::Load>() && !analysis_.may_be_written(*op));
      const ir::Type& type = analysis_.type_of(value);
      const bool is_light = type.is_scalar() || (has_tiles_ && !is_float(type.dtype));
      if (!analysis_.view(value) && !(is_pure && is_light)) return false;
      if (ops_.insert(op).second) pending.insert(pending.end(), op->operands.begin(), op->operands.end());
    }
    return true;
  }

  bool holds(const ir::Op* op) const { return ops_.contains(op); }

  // Adds the counts and conditions of `op` and of the loops and branches around it. Where a loop may leave early, a
  // producer could not tell when to stop.
  bool add_control(const ir::Op& op) {
    for (const ir::Op* around = &op; around != &boundary_; around = analysis_.parent(*around)) {
      if (ir::leaves_early(*around) || !add({around->source()})) return false;
    }
    return true;
  }

 private:
  const Analysis& analysis_;
  const ir::Op& boundary_;
  bool has_tiles_;
  std::unordered_set<const ir::Op*> ops_;
};

// Whether a loop with no product stands in a branch of a `parallel` that has some. It may seldom run, so the shared
// memory that a ring would take is better spent on theirs.
bool is_aside_from_products(const Analysis& analysis, const ir::Op& loop) {
  bool is_in_branch = false;
  const ir::Op* parallel = &loop;
  for (; !parallel->is<ir::Parallel>(); parallel = analysis.parent(*parallel))
    is_in_branch = is_in_branch || parallel->is<ir::If>();
  return is_in_branch && !ir::holds<ir::Dot>(loop) && ir::holds<ir::Dot>(*parallel);
}

class Planner {
 public:
  Planner(const Analysis& analysis, const Target& target, Plan& plan)
      : analysis_(analysis), target_(target), plan_(plan), control_(analysis, *plan.parallel) {}

  void run() {
    // Persistent blocks take their iterations in a fixed order, and an `across` scan needs them by ticket.
    if (plan_.schedule.producer && !plan_.has_across) bulk_ = bulk_engine(target_);
    const bool has_inner = visit(plan_.parallel->body());
    if (plan_.loops_along_chain() && plan_.schedule.stages > 1 && plan_.dots.empty() && !has_inner) {
      plan_ring(*plan_.parallel);
    } else if (has_one_chain(*plan_.parallel)) {
      plan_prefetches(*plan_.parallel);
    }
    if (plan_.has_producer()) plan_held_load();
    // The blocks of two clusters could each hold the tensor memory that the other waits for.
    if (plan_.schedule.cluster > 1 && target_.has(Feature::Clusters) && plan_.tensor_memory_columns == 0)
      choose_cluster();
  }

 private:
  // Gives whether the region holds a pipeline. Only the innermost loops get one.
  bool visit(const ir::Region& region) {
    bool found = false;
    for (const ir::Op& op : region.ops) {
      bool inside = false;
      for (const ir::Region& inner : op.regions) inside = visit(inner) || inside;
      found = inside || (op.is<ir::For>() && plan_loop(op)) || found;
    }
    return found;
  }

  bool can_run_ahead(const ir::Op& op, const ir::Op& loop) const {
    return op.is<ir::Load>() && !obstacle_to_running_ahead(analysis_, op, loop);
  }

  bool plan_loop(const ir::Op& loop) {
    if (analysis_.range(ir::LoopOp(loop).count()).max < 2) return false;
    if (plan_.schedule.stages == 1 && (target_.has(Feature::Prefetch) || !ir::holds<ir::Dot>(loop))) {
      const bool prefetches = plan_prefetches(loop);
      if (prefetches) plan_first_trip(loop);
      return prefetches;
    }
    return plan_ring(loop);
  }

  // For a `for`, or a `parallel` whose chains are loops.
  bool plan_ring(const ir::Op& loop) {
    std::vector<const ir::Op*> loads;
    for (const ir::Op& op : loop.body().ops) {
      if (can_run_ahead(op, loop)) loads.push_back(&op);
    }
    // A table of indices is read when its gather starts, ahead of the trip.
    Slice subscripts(analysis_, loop);
    for (const ir::Op* load : loads) subscripts.add(load->operands);
    std::erase_if(loads, [&](const ir::Op* load) { return subscripts.holds(load); });
    if (loads.empty()) return false;

    const bool by_producer = bulk_ != nullptr && suits_producer(loop, loads);
    Pipeline& pipeline = plan_.pipelines[&loop] = {by_producer ? bulk_ : &thread_engine(target_)};
    if (by_producer) {
      std::erase_if(loads, [&](const ir::Op* load) { return !bulk_can_copy(*load) && !producer_can_copy(*load); });
      control_.add_control(loop);
      if (plan_.schedule.lookahead) pipeline.early_loads = put_early_loads_first(loop, loads);
    }
    for (const ir::Op* load : loads) add_load(pipeline, *load, by_producer && bulk_can_copy(*load));
    return true;
  }

  // It must bring every operand of the products, and more than a few scales.
  bool suits_producer(const ir::Op& loop, const std::vector<const ir::Op*>& loads) const {
    bool is_worth_it = false;
    for (const ir::Op* load : loads) {
      const bool is_bulk = bulk_can_copy(*load);
      if (!is_bulk && products_of(*load).empty()) continue;
      if (!is_bulk && !producer_can_copy(*load)) return false;
      is_worth_it = true;
    }
    return is_worth_it && Slice(analysis_, *plan_.parallel).add_control(loop);
  }

  // Of two products, the first may start a trip early if it needs nothing of the trips before, and the second only
  // accumulates what is made of it. Gives how many loads the first has, or 0 if the loop is not of that kind.
  int put_early_loads_first(const ir::Op& loop, std::vector<const ir::Op*>& loads) const {
    std::vector<const ir::Op*> products;
    ir::walk(loop.body(), [&](const ir::Op& op) {
      if (op.is<ir::Dot>() || op.is<ir::For>()) products.push_back(&op);
    });
    const auto overlaps = [&](const ir::Op* op) {
      return op->is<ir::Dot>() && analysis_.parent(*op) == &loop && plan_.dots.at(op).can_overlap() &&
             plan_.dots.at(op).unit().sums_in == Home::InFlight;
    };
    if (products.size() != 2 || !std::ranges::all_of(products, overlaps)) return 0;
    const ir::DotOp first(*products[0]);
    const PlannedDot& second = plan_.dots.at(products[1]);
    const auto is_early = [&](const ir::Op* load) { return readers_of(load->result()) == std::vector{products[0]}; };
    const auto is_at_hand = [&](ir::Value operand) {
      const ir::Value root = analysis_.view_chain(operand).root;
      const ir::Op* source = analysis_.definition(root);
      return !analysis_.is_inside(root, loop) || (std::ranges::count(loads, source) != 0 && is_early(source));
    };
    if (!analysis_.literal(analysis_.view_chain(first.accumulator()).root) || !is_at_hand(first.a()) ||
        !is_at_hand(first.b()) || second.used_up.empty() || second.a_registers == 0 ||
        std::ranges::count(loop.body().yields, products[1]->result()) != 1 || std::ranges::all_of(loads, is_early)) {
      return 0;
    }
    return static_cast<int>(std::ranges::stable_partition(loads, is_early).begin() - loads.begin());
  }

  // Consumers would wait at the start of each tile for an operand that they hold throughout a loop, such as attention's
  // queries. The producer brings one of these under the tile before, if there is room.
  void plan_held_load() {
    std::vector<const ir::Op*> loads;
    for (const auto& [op, dot] : plan_.dots) {
      const ir::Op* load = analysis_.defined_by<ir::Load>(ir::DotOp(*op).a());
      const ir::Op& loop = *analysis_.parent(*op);
      if (load != nullptr && plan_.pipelines.contains(&loop) && !analysis_.is_inside(load->result(), loop))
        loads.push_back(load);
    }
    if (loads.size() != 1) return;
    const ir::Op& load = *loads[0];
    const ir::Op& around = *analysis_.parent(load);
    if (!can_run_ahead(load, *plan_.parallel) || !bulk_can_copy(load) ||
        !axes_that_may_end_early(analysis_, load).empty() ||
        analysis_.access_type(load).elements() * size_of(analysis_.access_type(load).dtype) > kMostHeldBytes ||
        !Slice(analysis_, *plan_.parallel).add_control(around)) {
      return;
    }
    control_.add_control(around);
    add_load(plan_.held.emplace(Pipeline{bulk_}), load, /*is_bulk=*/true);
  }

  // Only the first load of each tensor is taken, since the others are mostly a stencil's neighbours.
  bool plan_prefetches(const ir::Op& around) {
    if (!target_.has(Feature::Prefetch)) return false;
    std::vector<const ir::Op*> loads;
    std::unordered_set<int> tensors;
    for (const ir::Op& op : around.body().ops) {
      if (!can_run_ahead(op, around) || !analysis_.contiguous_axis(op) || !tensors.insert(op.access()->tensor).second)
        continue;
      loads.push_back(&op);
    }
    if (!loads.empty()) plan_.prefetches[&around] = loads;
    return !loads.empty();
  }

  // No trip comes before the first, and a loop may have no other. So a loop around it prefetches that one.
  void plan_first_trip(const ir::Op& loop) {
    const ir::Op& outer = *analysis_.parent(loop);
    if (!outer.is<ir::For>()) return;
    for (const ir::Op* load : plan_.prefetches.at(&loop)) {
      if (Slice(analysis_, outer).add(load->operands)) plan_.prefetches[&outer].push_back(load);
    }
  }

  bool bulk_can_copy(const ir::Op& load) const {
    return box_axes(analysis_, load) && Slice(analysis_, *plan_.parallel).add(load.operands);
  }

  // By its threads, which have few registers and must not wait for the data.
  bool producer_can_copy(const ir::Op& load) const {
    const ir::Type& type = analysis_.access_type(load);
    const int width = aligned_vector_width(analysis_, load, coalesced_layout(analysis_, load, kProducerThreads));
    return thread_engine(target_).is_asynchronous &&
           width * size_of(type.dtype) >= thread_engine(target_).least_bytes &&
           type.elements() <= std::int64_t{kMostCopiesOfProducer} * width * kProducerThreads.count() &&
           Slice(analysis_, *plan_.parallel, /*is_for_threads=*/true).add(load.operands);
  }

  // The ops that use the tile itself or a transpose of it.
  std::vector<const ir::Op*> readers_of(ir::Value tile) const {
    std::vector<const ir::Op*> readers;
    for (const ir::Op* user : analysis_.users(tile)) {
      const std::vector<const ir::Op*> more = user->is<ir::Permute>() ? readers_of(user->result()) : std::vector{user};
      readers.insert(readers.end(), more.begin(), more.end());
    }
    return readers;
  }

  std::vector<const ir::Op*> products_of(const ir::Op& load) const {
    std::vector<const ir::Op*> readers = readers_of(load.result());
    std::erase_if(readers, [](const ir::Op* reader) { return !reader->is<ir::Dot>(); });
    return readers;
  }

  // Threads read a tile's padding too, and so do warp groups that share its rows. Otherwise a matrix unit does not.
  bool needs_padding(const ir::Op& load, int row_bytes) const {
    const auto skips_padding = [&](const ir::Op* reader) {
      if (!reader->is<ir::Dot>()) return false;
      const DotPlan& dot = plan_.dots.at(reader);
      const bool is_a = analysis_.view_chain(ir::DotOp(*reader).a()).root == load.result();
      return dot.unit().reads_shared && (!is_a || plan_.schedule.warps == dot.unit().warps ||
                                         std::has_single_bit(static_cast<unsigned>(dot.result.shape[0])));
    };
    return size_of(analysis_.access_type(load).dtype) != 2 || row_bytes < kNarrowestSwizzleBytes ||
           !std::ranges::all_of(readers_of(load.result()), skips_padding);
  }

  // Threads can copy to any layout. So a tile that is only ever reshaped lies as its new shape would, and a product can
  // read it in place. Between powers of two, a reshape keeps the elements' numbers.
  layout::SharedLayout layout_in_ring(const ir::Op& load, bool is_bulk) const {
    const ir::Type& type = analysis_.access_type(load);
    const int inner_axis = analysis_.contiguous_axis(load).value_or(type.rank() - 1);
    const std::span<const ir::Op* const> users = analysis_.users(load.result());
    if (!is_bulk && inner_axis == type.rank() - 1 && users.size() == 1 && users[0]->is<ir::Reshape>() &&
        std::has_single_bit(static_cast<std::uint64_t>(type.elements()))) {
      const ir::Shape& shape = analysis_.type_of(users[0]->result()).shape;
      if (shape.back() * size_of(type.dtype) >= kNarrowestSwizzleBytes)
        return layout::tiled(shape, static_cast<int>(shape.size()) - 1, size_of(type.dtype));
    }
    return layout::tiled(type.shape, inner_axis, size_of(type.dtype));
  }

  // A tile that waits in registers can be stored in any order. With no instruction that transposes as it reads, it lies
  // as its one product takes it.
  void suit_reader(PipelinedLoad& ahead) const {
    const std::vector<const ir::Op*> readers = readers_of(ahead.load->result());
    if (readers.size() != 1 || !readers[0]->is<ir::Dot>()) return;
    const DotPlan& dot = plan_.dots.at(readers[0]);
    const ir::Type& type = analysis_.access_type(*ahead.load);
    const auto is_operand = [&](ir::Value value) { return analysis_.view_chain(value).root == ahead.load->result(); };
    const int side = is_operand(ir::DotOp(*readers[0]).a()) ? 0 : 1;
    if (!is_operand(readers[0]->operands[side]) || dot.transposes_reads || dot.k_step() == 1) return;
    const DotOperand& operand = side == 0 ? dot.a : dot.b;
    const layout::View view = analysis_.view_chain(readers[0]->operands[side]).view;
    const layout::Element along_k = layout::xor_of(view.images, layout::Numbering(operand.shape).mask(operand.k_axis));
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (layout::Numbering(type.shape).mask(axis) == along_k && axis != analysis_.contiguous_axis(*ahead.load))
        ahead.run_axis = axis;
    }
    ahead.layout = layout::for_operand(copying_layout(analysis_, ahead, plan_.threads),
                                       layout::pull_back(operand.whole_layout(), view), along_k, size_of(type.dtype));
  }

  void add_load(Pipeline& pipeline, const ir::Op& load, bool is_bulk) {
    // A tile that a trip loads twice has one place in the stage.
    const auto same = std::ranges::find_if(pipeline.loads, [&](const PipelinedLoad& other) {
      return other.load->kind == load.kind && other.load->operands == load.operands &&
             analysis_.access_type(*other.load) == analysis_.access_type(load);
    });
    if (same != pipeline.loads.end() && plan_.dots.empty() && !pipeline.engine->is_bulk)
      return pipeline.loads.push_back({&load, same->layout, same->offset});
    PipelinedLoad ahead{&load, layout_in_ring(load, is_bulk), pipeline.stage_bytes};
    if (!pipeline.engine->is_asynchronous) suit_reader(ahead);
    const int bytes = is_bulk ? cut_into_boxes(ahead) : static_cast<int>(ahead.layout.bytes());
    if (!pipeline.engine->is_bulk && !pipeline.loads.empty()) {  // a small tile may fit in what the last one left over
      const PipelinedLoad& last = *std::ranges::max_element(pipeline.loads, {}, &PipelinedLoad::offset);
      const int end = last.offset + static_cast<int>(last.layout.bytes());
      ahead.offset = std::min(ahead.offset, round_up(end, bytes));
    }
    pipeline.stage_bytes = round_up(ahead.offset + bytes, layout::kSwizzlePeriod);
    pipeline.loads.push_back(std::move(ahead));
  }

  // Gives the bytes that the boxes reach. With `parts`, tries for a multiple of that many boxes.
  int cut_into_boxes(PipelinedLoad& ahead, int parts = 1) const {
    const ir::Type& type = analysis_.access_type(*ahead.load);
    const layout::Numbering numbering(type.shape);
    Boxes& boxes = ahead.boxes = *box_axes(analysis_, *ahead.load);
    const int row_bytes = layout::row_bytes(type.shape[boxes.inner_axis], size_of(type.dtype));
    const bool padded =
        !plan_.pipelines.contains(analysis_.parent(*ahead.load)) || needs_padding(*ahead.load, row_bytes);
    const auto extent = [&](int axis) { return padded ? 1 << numbering.bits(axis) : type.shape[axis]; };
    const int rows = boxes.outer_axis ? extent(*boxes.outer_axis) : 1;
    boxes.width = row_bytes / size_of(type.dtype);
    const int strips = (extent(boxes.inner_axis) + boxes.width - 1) / boxes.width;
    boxes.rows = rows;
    while (boxes.rows % 16 == 0 && (boxes.rows > bulk_->most_box_rows || strips * (rows / boxes.rows) % parts != 0)) {
      boxes.rows /= 2;
    }
    if (boxes.rows > bulk_->most_box_rows) boxes.rows = 8;
    const std::vector<layout::Element> planes =
        layout::bits_of(numbering.mask() & ~numbering.mask(boxes.inner_axis) &
                        ~(boxes.outer_axis ? numbering.mask(*boxes.outer_axis) : 0));
    for (int strip = 0; strip < strips; ++strip) {
      for (std::uint32_t plane = 0; plane < 1U << planes.size(); ++plane) {
        for (int row = 0; row < rows; row += boxes.rows) {
          boxes.corners.push_back(numbering.element(boxes.inner_axis, strip * boxes.width) |
                                  layout::xor_of(planes, plane) |
                                  (boxes.outer_axis ? numbering.element(*boxes.outer_axis, row) : 0));
        }
      }
    }
    return static_cast<int>(boxes.offset(ahead.layout, boxes.corners.back())) + boxes.rows * row_bytes;
  }

  // The loads that blocks which differ only along `dimension` can load together.
  std::vector<PipelinedLoad*> shared_loads(int dimension) {
    const ir::Value index = ir::ParallelOp(*plan_.parallel).index(dimension);
    std::vector<PipelinedLoad*> shared;
    if (control_.indices.contains(index)) return shared;  // they would not go through their rings in step
    for (auto& [loop, pipeline] : plan_.pipelines) {
      for (PipelinedLoad& ahead : pipeline.loads) {
        Slice slice(analysis_, *plan_.parallel);
        if (ahead.is_bulk() && slice.add(ahead.load->operands) && !slice.indices.contains(index))
          shared.push_back(&ahead);
      }
    }
    return shared;
  }

  void choose_cluster() {
    std::int64_t most_bytes = 0;
    const int rank = static_cast<int>(plan_.parallel->operands.size());
    for (int dimension = std::max(rank - 2, 0); dimension < rank; ++dimension) {
      std::int64_t bytes = 0;
      for (const PipelinedLoad* ahead : shared_loads(dimension)) bytes += ahead->layout.bytes();
      if (bytes > most_bytes) plan_.cluster_dimension = dimension;
      most_bytes = std::max(most_bytes, bytes);
    }
    if (!plan_.cluster_dimension) return;
    for (PipelinedLoad* ahead : shared_loads(*plan_.cluster_dimension)) {
      cut_into_boxes(*ahead, plan_.schedule.cluster);
      ahead->boxes.multicast = ahead->boxes.corners.size() % plan_.schedule.cluster == 0;
    }
  }

  const Analysis& analysis_;
  const Target& target_;
  Plan& plan_;
  Slice control_;                     // of all the producer's loops
  const CopyEngine* bulk_ = nullptr;  // if there may be a producer
};

}  // namespace

std::optional<std::string_view> obstacle_to_running_ahead(const Analysis& analysis, const ir::Op& load,
                                                          const ir::Op& loop) {
  const ir::Type& type = analysis.access_type(load);
  if (analysis.may_be_written(load)) return "this `parallel` may also write it";
  if (analysis.literal(ir::AccessOp(load).fill()) != Bits{0}) return "its `else` is not 0";
  if (type.elements() * size_of(type.dtype) < kMinPipelinedBytes) return "the tile is under 128 bytes";
  if (is_aside_from_products(analysis, loop)) return "its loop is in a branch, and the products need the shared memory";
  if (!Slice(analysis, loop).add(load.operands))
    return "its subscripts need a `var` of the loop, or more than loads and integer arithmetic";
  return std::nullopt;
}

layout::Layout copying_layout(const Analysis& analysis, const PipelinedLoad& ahead, layout::Threads threads) {
  layout::Layout layout = coalesced_layout(analysis, *ahead.load, threads);
  if (!ahead.run_axis) return layout;
  const layout::Element axis = layout::Numbering(analysis.access_type(*ahead.load).shape).mask(*ahead.run_axis);
  layout::Element next = axis & -axis;
  for (auto* level : {&layout.registers, &layout.lanes, &layout.warps}) {
    for (layout::Element& bit : *level) {
      if ((bit & axis) != 0) bit = std::exchange(next, next << 1);
    }
  }
  return layout;
}

void plan_pipelines(const Analysis& analysis, const Target& target, Plan& plan) {
  plan.pipelines.clear();
  plan.prefetches.clear();
  plan.held.reset();
  plan.cluster_dimension.reset();
  if (plan.schedule.stages >= 1) Planner(analysis, target, plan).run();
}

}  // namespace kiln::gpu
