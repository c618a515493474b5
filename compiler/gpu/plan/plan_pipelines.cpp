#include <algorithm>
#include <bit>

#include "compiler/gpu/plan/block_plan.h"
#include "compiler/ir/operands.h"

namespace kiln::gpu {
namespace {

constexpr int kStreamAlignment = 1024;  // the period of the widest swizzle
constexpr int kMinStreamBytes = 128;
constexpr int kNarrowestSwizzleBytes = 32;
constexpr int kMaxBoxRows = 256;

int round_up(int value, int multiple) { return (value + multiple - 1) / multiple * multiple; }

// The ops that some values need, provided that they can be run early: they depend on no carried value and on nothing
// that the block writes.
class Slice {
 public:
  // Values from outside `boundary` are at hand.
  Slice(const Analysis& analysis, const ir::Op& boundary) : analysis_(analysis), boundary_(boundary) {}

  std::unordered_set<const ir::Op*> ops;
  std::unordered_set<ir::Value> indices;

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
      const bool is_pure =
          op->is<ir::Literal>() || op->is<ir::Elementwise>() || (op->is<ir::Load>() && !analysis_.may_be_written(*op));
      if (!analysis_.view(value) && !(is_pure && analysis_.type_of(value).is_scalar())) return false;
      if (ops.insert(op).second) pending.insert(pending.end(), op->operands.begin(), op->operands.end());
    }
    return true;
  }

  // Adds `op` and the loops and branches around it, with their counts and conditions.
  bool add_control(const ir::Op& op) {
    for (const ir::Op* around = &op; around != &boundary_; around = analysis_.parent(*around)) {
      ops.insert(around);
      if (!add({around->source()})) return false;
    }
    return true;
  }

 private:
  const Analysis& analysis_;
  const ir::Op& boundary_;
};

// Whether a loop with no product stands in a branch of a block that has some. It may seldom run, so the shared memory
// that a ring would take is better spent on theirs.
bool is_aside_from_products(const Analysis& analysis, const ir::Op& loop) {
  bool is_in_branch = false;
  const ir::Op* block = &loop;
  for (; !block->is<ir::Parallel>(); block = analysis.parent(*block))
    is_in_branch = is_in_branch || block->is<ir::If>();
  return is_in_branch && !holds_product(loop) && holds_product(*block);
}

class Planner {
 public:
  Planner(const Analysis& analysis, const Target& target, BlockPlan& plan)
      : analysis_(analysis), target_(target), plan_(plan), control_(analysis, *plan.block) {}

  void run() {
    // Persistent blocks take their iterations in a fixed order, and an `across` scan needs them by ticket.
    may_produce_ = plan_.schedule.producer && target_.has(Feature::TensorCopy) && !plan_.has_across;
    visit(plan_.block->body());
    if (has_one_chain(*plan_.block) && !plan_.schedule.carry_across) plan_prefetches(*plan_.block);
    if (plan_.schedule.cluster > 1 && target_.has(Feature::Clusters)) choose_cluster();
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
    if (plan_.schedule.stages == 1) {
      const bool prefetches = plan_prefetches(loop);
      if (prefetches) plan_first_trip(loop);
      return prefetches;
    }
    std::vector<const ir::Op*> loads;
    for (const ir::Op& op : loop.body().ops) {
      if (can_run_ahead(op, loop)) loads.push_back(&op);
    }
    if (loads.empty()) return false;

    Pipeline pipeline;
    const auto needs_threads = [&](const ir::Op* load) { return !producer_can_copy(*load); };
    const auto holds_back_product = [&](const ir::Op* load) {
      return needs_threads(load) && !products_of(*load).empty();
    };
    pipeline.by_producer = may_produce_ && std::ranges::none_of(loads, holds_back_product) &&
                           !std::ranges::all_of(loads, needs_threads) &&
                           Slice(analysis_, *plan_.block).add_control(loop);
    if (pipeline.by_producer) std::erase_if(loads, needs_threads);

    Slice slice(analysis_, pipeline.by_producer ? *plan_.block : loop);
    for (const ir::Op* load : loads) {
      slice.add(load->operands);
      add_stream(pipeline, *load);
      plan_.streamed.insert(load->result());
    }
    if (pipeline.by_producer) {
      control_.add_control(loop);
      plan_.producer_ops.insert(control_.ops.begin(), control_.ops.end());
      plan_.producer_ops.insert(slice.ops.begin(), slice.ops.end());
    }
    pipeline.slice = std::move(slice.ops);
    plan_.pipelines.emplace(&loop, std::move(pipeline));
    return true;
  }

  // Only the first load of each tensor is taken, since the others are mostly a stencil's neighbours.
  bool plan_prefetches(const ir::Op& around) {
    if (!target_.has(Feature::AsyncCopy)) return false;
    Slice slice(analysis_, around);
    std::vector<const ir::Op*> loads;
    std::unordered_set<int> tensors;
    for (const ir::Op& op : around.body().ops) {
      if (!can_run_ahead(op, around) || !analysis_.contiguous_axis(op) || !tensors.insert(op.access()->tensor).second)
        continue;
      slice.add(op.operands);
      loads.push_back(&op);
    }
    if (!loads.empty()) plan_.prefetches[&around] = {loads, std::move(slice.ops)};
    return !loads.empty();
  }

  // No trip comes before the first, and a loop may have no other. So a loop around it prefetches that one.
  void plan_first_trip(const ir::Op& loop) {
    const ir::Op& outer = *analysis_.parent(loop);
    if (!outer.is<ir::For>()) return;
    for (const ir::Op* load : plan_.prefetches.at(&loop).loads) {
      Slice slice(analysis_, outer);
      if (!slice.add(load->operands)) continue;
      Prefetches& planned = plan_.prefetches[&outer];
      planned.loads.push_back(load);
      planned.slice.merge(slice.ops);
      planned.slice.insert(&loop);
    }
  }

  bool producer_can_copy(const ir::Op& load) const {
    return box_axes(analysis_, load) && Slice(analysis_, *plan_.block).add(load.operands);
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

  // Threads read a tile's padding too, and so do warp groups that share its rows. Otherwise wgmma does not.
  bool needs_padding(const ir::Op& load, int row_bytes) const {
    const auto is_group_product = [&](const ir::Op* reader) {
      if (!reader->is<ir::Dot>() || plan_.dots.at(reader).kind != DotPlan::Kind::WarpGroup) return false;
      const bool is_left = analysis_.view_chain(ir::DotOp(*reader).a()).root == load.result();
      const auto rows = static_cast<unsigned>(plan_.dots.at(reader).result.shape[0]);
      return !is_left || plan_.schedule.warps == 4 || std::has_single_bit(rows);
    };
    return size_of(analysis_.access_type(load).dtype) != 2 || row_bytes < kNarrowestSwizzleBytes ||
           !std::ranges::all_of(readers_of(load.result()), is_group_product);
  }

  // Threads can copy to any layout. So a tile that is only ever reshaped lies as its new shape would, and a product can
  // read it in place. Between powers of two, a reshape keeps the elements' numbers.
  layout::SharedLayout stream_layout(const Pipeline& pipeline, const ir::Op& load) const {
    const ir::Type& type = analysis_.access_type(load);
    const int inner_axis = analysis_.contiguous_axis(load).value_or(type.rank() - 1);
    const std::span<const ir::Op* const> users = analysis_.users(load.result());
    if (!pipeline.by_producer && inner_axis == type.rank() - 1 && users.size() == 1 && users[0]->is<ir::Reshape>() &&
        std::has_single_bit(static_cast<std::uint64_t>(type.elements()))) {
      const ir::Shape& shape = analysis_.type_of(users[0]->result()).shape;
      if (shape.back() * size_of(type.dtype) >= kNarrowestSwizzleBytes)
        return layout::tiled(shape, static_cast<int>(shape.size()) - 1, size_of(type.dtype));
    }
    return layout::tiled(type.shape, inner_axis, size_of(type.dtype));
  }

  void add_stream(Pipeline& pipeline, const ir::Op& load) {
    PipelinedLoad stream{&load, stream_layout(pipeline, load), pipeline.stage_bytes};
    const int bytes = pipeline.by_producer ? cut_into_boxes(stream) : static_cast<int>(stream.layout.bytes());
    if (!pipeline.by_producer && !pipeline.streams.empty()) {  // a small tile may fit in what the last one left over
      const PipelinedLoad& last = pipeline.streams.back();
      const int end = last.offset + static_cast<int>(last.layout.bytes());
      stream.offset = std::min(stream.offset, round_up(end, bytes));
    }
    pipeline.stage_bytes = round_up(stream.offset + bytes, kStreamAlignment);
    pipeline.streams.push_back(std::move(stream));
  }

  // Gives the bytes that the boxes reach. With `parts`, tries for a multiple of that many boxes.
  int cut_into_boxes(PipelinedLoad& stream, int parts = 1) const {
    const ir::Type& type = analysis_.access_type(*stream.load);
    const layout::Numbering numbering(type.shape);
    const BoxAxes axes = stream.axes = *box_axes(analysis_, *stream.load);
    const int row_bytes = layout::row_bytes(type.shape[axes.inner], size_of(type.dtype));
    const bool padded = needs_padding(*stream.load, row_bytes);
    const auto extent = [&](int axis) { return padded ? 1 << numbering.bits(axis) : type.shape[axis]; };
    const int rows = axes.outer ? extent(*axes.outer) : 1;
    stream.box_width = row_bytes / size_of(type.dtype);
    const int strips = (extent(axes.inner) + stream.box_width - 1) / stream.box_width;
    stream.box_rows = rows;
    while (stream.box_rows % 16 == 0 &&
           (stream.box_rows > kMaxBoxRows || strips * (rows / stream.box_rows) % parts != 0)) {
      stream.box_rows /= 2;
    }
    if (stream.box_rows > kMaxBoxRows) stream.box_rows = 8;
    stream.boxes.clear();
    for (int strip = 0; strip < strips; ++strip) {
      for (int row = 0; row < rows; row += stream.box_rows) {
        stream.boxes.push_back(numbering.element(axes.inner, strip * stream.box_width) |
                               (axes.outer ? numbering.element(*axes.outer, row) : 0));
      }
    }
    return static_cast<int>(stream.box_offset(stream.boxes.back())) + stream.box_rows * row_bytes;
  }

  // The streams that blocks which differ only along `dimension` can load together.
  std::vector<PipelinedLoad*> shared_streams(int dimension) {
    const ir::Value index = ir::ParallelOp(*plan_.block).index(dimension);
    std::vector<PipelinedLoad*> shared;
    if (control_.indices.contains(index)) return shared;  // they would not go through their rings in step
    for (auto& [loop, pipeline] : plan_.pipelines) {
      for (PipelinedLoad& stream : pipeline.streams) {
        Slice slice(analysis_, *plan_.block);
        if (pipeline.by_producer && slice.add(stream.load->operands) && !slice.indices.contains(index))
          shared.push_back(&stream);
      }
    }
    return shared;
  }

  void choose_cluster() {
    std::int64_t most_bytes = 0;
    const int rank = static_cast<int>(plan_.block->operands.size());
    for (int dimension = std::max(rank - 2, 0); dimension < rank; ++dimension) {
      std::int64_t bytes = 0;
      for (const PipelinedLoad* stream : shared_streams(dimension)) bytes += stream->layout.bytes();
      if (bytes > most_bytes) plan_.cluster_dimension = dimension;
      most_bytes = std::max(most_bytes, bytes);
    }
    if (!plan_.cluster_dimension) return;
    for (PipelinedLoad* stream : shared_streams(*plan_.cluster_dimension)) {
      cut_into_boxes(*stream, plan_.schedule.cluster);
      stream->multicast = stream->boxes.size() % plan_.schedule.cluster == 0;
    }
  }

  const Analysis& analysis_;
  const Target& target_;
  BlockPlan& plan_;
  Slice control_;  // of all the producer's loops
  bool may_produce_ = false;
};

}  // namespace

std::optional<std::string_view> obstacle_to_running_ahead(const Analysis& analysis, const ir::Op& load,
                                                          const ir::Op& loop) {
  const ir::Type& type = analysis.access_type(load);
  if (analysis.may_be_written(load)) return "this `parallel` may also write it";
  if (analysis.literal(ir::AccessOp(load).fill()) != Bits{0}) return "its `else` is not 0";
  if (type.elements() * size_of(type.dtype) < kMinStreamBytes) return "the tile is under 128 bytes";
  if (is_aside_from_products(analysis, loop)) return "its loop is in a branch, and the products need the shared memory";
  if (!Slice(analysis, loop).add(load.operands)) return "its subscripts need a tile or a `var` of the loop";
  return std::nullopt;
}

void plan_pipelines(const Analysis& analysis, const Target& target, BlockPlan& plan) {
  if (plan.schedule.stages >= 1) Planner(analysis, target, plan).run();
}

}  // namespace kiln::gpu
