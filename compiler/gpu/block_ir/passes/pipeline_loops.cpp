// Software pipelining: expands each loop whose loads the plan runs ahead. A load into shared memory becomes a copy into
// a ring, and a read of the stage that has arrived.
//
// With a producer, both halves stay in one trip, for `specialize_warps` to pull apart. Otherwise every thread starts
// the copies for a later trip, after a prologue for the first ones:
//
//     for %k {                            %r = ring 3 x (f16[64, 64])
//       %a = load A[%k]                   copy A[0] and A[1], each into a stage of its own
//       ...                      =>       for %k {
//     }                                     wait copies pending=1;  barrier
//                                           %s = acquire_empty %r;  copy %s.0 = A[%k + 2];  commit %r
//                                           %t = acquire_full %r;   %a = part %t.0
//                                           ...
//                                           advance %r
//                                         }
//
// A table that subscripts are read from runs one trip further ahead, as a value that the loop carries.
//
// On a target that can prefetch, a loop with one stage has no ring: each trip brings the next one's tiles into L2.

#include <algorithm>
#include <ranges>
#include <utility>

#include "compiler/gpu/block_ir/passes/passes.h"
#include "compiler/gpu/block_ir/passes/slices.h"
#include "compiler/gpu/plan/access.h"
#include "compiler/gpu/units/mma.h"

namespace kiln::gpu::block {
namespace {

using enum ScalarOp;

constexpr int kMostCarriedEntries = 16;  // of a table, in each thread
constexpr int kLargeBlock = 256;         // threads
constexpr int kFewReaders = 2;           // They run side by side, so the second still finds the tile in the cache.

// Threads and asynchronous units see shared memory through different proxies, and a fence must stand between the two.
struct Readers {
  bool threads = false;
  bool matrix_unit = false;
};

Readers readers_of(const Region& body, const std::vector<const Op*>& loads) {
  std::unordered_set<Value> tiles;
  for (const Op* load : loads) tiles.insert(load->result());
  const auto any_in = [&](std::span<const Value> values) {
    return std::ranges::any_of(values, [&](Value value) { return tiles.contains(value); });
  };
  Readers readers;
  ir::walk(body, [&](const Op& op) {
    const bool unit_reads = op.is<Mma>() && op.as<Mma>()->plan->unit().reads_shared;
    if (op.is<View>() && any_in(op.operands)) tiles.insert(op.result());
    if (op.is<View>()) return;
    readers.matrix_unit = readers.matrix_unit || (unit_reads && any_in(std::span(op.operands).first(2)));
    readers.threads = readers.threads || any_in(std::span(op.operands).subspan(unit_reads ? 2 : 0));
  });
  ir::walk(body, [&](const Op& op) {
    for (const Region& inner : op.regions) readers.threads = readers.threads || any_in(inner.yields);
  });
  readers.threads = readers.threads || any_in(body.yields);
  return readers;
}

class LoopExpander {
 public:
  LoopExpander(Builder& around, const Analysis& analysis, const Pipeline& pipeline, int stages, Op loop)
      : around_(around),
        function_(around.function),
        analysis_(analysis),
        pipeline_(pipeline),
        stages_(stages),
        loop_(std::move(loop)),
        original_{{}, std::exchange(loop_.body().ops, {}), loop_.body().yields},
        trip_(function_, loop_.body(), loop_.position) {
    if (pipeline.early_loads > 0) channels_.push_back({function_.new_value({}), 0, pipeline.early_loads});
    channels_.push_back({function_.new_value({}), pipeline.early_loads, static_cast<int>(pipeline.loads.size())});
    for (const PipelinedLoad& ahead : pipeline.loads)
      loads_.push_back(&find_definition(original_, ahead.load->result()));
    loop_.as<For>()->may_unroll = false;
  }

  // The rings last as long as the block, so that the producer can run on into the next tile.
  void expand_for_producer(Builder& top, std::vector<Value>& rings) {
    top.position = loop_.position;
    std::vector<Op> ends;
    Renaming renaming;
    clone_subscripts(trip_, original_, loads_, renaming);
    for (const Channel& channel : channels_) {
      top.add(make_ring(channel, (1 << function_.threads.warp_bits) * function_.launch.cluster), {},
              {rings.emplace_back(channel.ring)});
      produce(channel, renaming);
      const bool fences = readers_of(original_, loads_of(channel, /*in_bulk=*/true)).threads;
      ends.push_back({Release{.fences = fences}, {channel.ring}, {}, {}, loop_.position});
      ends.push_back({Advance{}, {channel.ring}, {}, {}, loop_.position});
    }
    read_stage();
    append(trip_, std::move(ends));
    around_.region.ops.push_back(std::move(loop_));
  }

  // Each trip starts to fill the stage that the trip before it read, so one barrier a trip orders everything. A lone
  // stage takes a second, before it is filled again from registers.
  void expand_for_threads() {
    const bool is_asynchronous = pipeline_.engine->is_asynchronous;
    around_.add(make_ring(channels_[0], 0), {}, {ring()});
    const int distance = std::max(stages_ - 1, 1);
    if (is_asynchronous) find_tables();
    const std::vector<Value> first_entries = load_tables(around_, around_.literal(DType::I64, distance));
    for (int stage = 0; stage < distance; ++stage)
      append(around_, start_copies(around_, around_.literal(DType::I64, stage), stage));
    if (is_asynchronous) trip_.add(WaitCopies{stages_ - 2});
    trip_.add(Barrier{});
    Region copies;
    Builder ahead(function_, copies, trip_.position);
    std::vector<Op> fills = start_copies(ahead, ahead.apply(Add, index(), distance), std::nullopt);
    const std::vector<Value> next_entries = load_tables(ahead, ahead.apply(Add, index(), distance + 1));
    std::vector<Op>& ops = trip_.region.ops;
    auto place = std::ssize(ops);
    read_stage();
    // A lone product that runs by itself starts first, and hides the work of starting the copies.
    const auto product = std::ranges::find_if(ops, &Op::is<Mma>);
    if (fills.empty() && std::ranges::count_if(ops, &Op::is<Mma>) == 1 && product->as<Mma>()->plan->can_overlap())
      place = product - ops.begin() + 1;
    // A barrier would leave all of a large block's warps with that work at once, and the tensor cores with none.
    if (fills.empty() && product != ops.end() && stages_ > 2 && function_.threads.count() >= kLargeBlock &&
        product->as<Mma>()->plan->unit().emitter == &kWarpEmitter && !function_.target.has(Feature::Wgmma))
      place = std::ssize(ops);
    ops.insert(ops.begin() + place, copies.ops.begin(), copies.ops.end());
    if (stages_ == 1) trip_.add(Barrier{});
    append(trip_, std::move(fills));
    trip_.add(Advance{}, {ring()});
    for (std::size_t i = 0; i < tables_.size(); ++i) carry(first_entries[i], carried_entries_[i], next_entries[i]);
    around_.region.ops.push_back(std::move(loop_));
    if (is_asynchronous) around_.add(WaitCopies{0});  // of the zeros for the trips that never came
    around_.add(Free{}, {ring()});
  }

 private:
  // A ring, and the loads from `first` to `end` that go through it.
  struct Channel {
    Value ring{};
    int first = 0;
    int end = 0;
  };

  Value ring() const { return channels_[0].ring; }  // Without a producer there is just one.
  Value index() const { return ir::LoopOp(loop_).index(); }

  static void append(Builder& b, std::vector<Op> ops) { std::ranges::move(ops, std::back_inserter(b.region.ops)); }

  std::vector<const Op*> loads_of(const Channel& channel, bool in_bulk) const {
    std::vector<const Op*> loads;
    for (int i = channel.first; i < channel.end; ++i) {
      if (pipeline_.loads[i].is_bulk() == in_bulk) loads.push_back(loads_[i]);
    }
    return loads;
  }

  Ring make_ring(const Channel& channel, int reading_warps) const {
    const std::vector<PipelinedLoad>& all = pipeline_.loads;
    const int start = all[channel.first].offset;
    Ring ring{.stages = stages_,
              .stage_bytes = (channel.end < std::ssize(all) ? all[channel.end].offset : pipeline_.stage_bytes) - start,
              .reading_warps = reading_warps,
              .is_filled_by_threads = reading_warps > 0 && !loads_of(channel, /*in_bulk=*/false).empty()};
    for (int i = channel.first; i < channel.end; ++i)
      ring.parts.push_back({analysis_.access_type(*all[i].load), all[i].layout, all[i].offset - start});
    return ring;
  }

  static Op& clone_as_copy(Builder& b, const Op& load, Renaming& renaming, OpKind kind, Value stage) {
    Op& copy = b.clone(load, renaming);
    copy.kind = std::move(kind);
    copy.operands[0] = stage;
    copy.results.clear();
    return copy;
  }

  // Such a tile, like the weights of a skinny product, would only push out of the cache what is still wanted.
  Value is_seldom_read(const ir::Op& load) {
    std::vector<Value> are_few;
    for (const Value count : analysis_.repeat_counts(load)) are_few.push_back(trip_.apply(Le, count, kFewReaders));
    return trip_.all_of(are_few);
  }

  void produce(const Channel& channel, Renaming& renaming) {
    const auto own = std::span(pipeline_.loads).subspan(channel.first, channel.end - channel.first);
    int bytes = 0;
    for (const PipelinedLoad& ahead : own) bytes += ahead.bulk_bytes();
    const Value stage = trip_.scalar(AcquireEmpty{.bulk_bytes = bytes}, {channel.ring});
    for (int part = 0; part < std::ssize(own); ++part) {
      const PipelinedLoad& ahead = own[part];
      const Op& op = *loads_[channel.first + part];
      const Load& load = *op.as<Load>();
      if (!ahead.is_bulk()) {
        const Layout layout = coalesced_layout(analysis_, *ahead.load, kProducerThreads);
        const int width = aligned_vector_width(analysis_, *ahead.load, layout);
        clone_as_copy(trip_, op, renaming, Copy{load, &thread_engine(function_.target), part, width}, stage).layout =
            layout;
        continue;
      }
      const Value seldom = is_seldom_read(*ahead.load);
      BulkAccess bulk =
          describe_access(*pipeline_.engine, load, load.tile.dtype, ahead.boxes, function_.host, function_.launch);
      clone_as_copy(trip_, op, renaming, BulkLoad{load, std::move(bulk), part}, stage).operands.push_back(seldom);
    }
    trip_.add(Commit{}, {channel.ring});
  }

  // The loads that subscripts are read from, such as a table of pages. A trip would wait for those before it could
  // start its copies, so they run one more trip ahead, in registers.
  void find_tables() {
    std::unordered_set<Value> needed;
    for (const Op* load : loads_) needed.insert(load->operands.begin(), load->operands.end());
    for (const Op& op : std::views::reverse(original_.ops)) {
      if (op.results.empty() || !needed.contains(op.result())) continue;
      if (!op.is<Load>()) {
        needed.insert(op.operands.begin(), op.operands.end());
      } else if (function_.layout_of(op.result()).register_count() <= kMostCarriedEntries) {
        tables_.push_back(&op);
      }
    }
  }

  std::vector<Value> load_tables(Builder& b, Value trip) {
    Renaming renaming = {{index(), trip}};
    clone_subscripts(b, original_, tables_, renaming);
    std::vector<Value> entries;
    for (const Op* table : tables_) entries.push_back(b.clone(*table, renaming).result());
    return entries;
  }

  // At the front, since the flag of a loop that leaves early comes last.
  void carry(Value first, Value carried, Value next) {
    Region& body = loop_.body();
    loop_.operands.insert(loop_.operands.begin() + 1, first);
    body.parameters.insert(body.parameters.begin() + 1, carried);
    body.yields.insert(body.yields.begin(), next);
    loop_.results.insert(loop_.results.begin(), function_.new_value(function_[carried]));
  }

  // Starts the loads of trip `ahead`, if there is one. Gives the ops that finish those that go through registers.
  std::vector<Op> start_copies(Builder& b, Value ahead, std::optional<int> in_prologue) {
    const CopyEngine& engine = *pipeline_.engine;
    const Value stage = b.scalar(AcquireEmpty{.stage = in_prologue}, {ring()});
    Renaming renaming = {{index(), ahead}};
    clone_subscripts(b, original_, loads_, renaming);
    for (const Op* table : in_prologue ? std::vector<const Op*>{} : tables_) {
      const Value entries = carried_entries_.emplace_back(renaming.at(table->result()));
      std::erase_if(b.region.ops, [&](const Op& op) { return op.results == std::vector{entries}; });
    }
    const Value exists = b.apply(Lt, ahead, ir::LoopOp(loop_).count());
    std::vector<Op> fills;
    std::unordered_set<int> filled;  // Loads of one tile share an offset.
    for (int part = 0; part < std::ssize(loads_); ++part) {
      if (!filled.insert(pipeline_.loads[part].offset).second) continue;
      const Op& op = *loads_[part];
      const Load& load = *op.as<Load>();
      const int width = aligned_vector_width(analysis_, *pipeline_.loads[part].load, op.layout);
      if (engine.is_asynchronous && width * size_of(load.tile.dtype) >= engine.least_bytes) {
        clone_as_copy(b, op, renaming, Copy{load, &engine, part, width}, stage).guard = exists;
        continue;
      }
      Op& in_registers = b.clone(op, renaming);
      in_registers.guard = exists;
      function_[in_registers.result()] = {.type = load.tile, .home = Home::Registers, .layout = op.layout};
      fills.push_back({Fill{part}, {stage, in_registers.result()}, {}, {}, op.position, op.layout});
    }
    if (engine.is_asynchronous) b.add(Commit{}, {ring()});
    return fills;
  }

  void clip(Value stage, const Op& load, const PipelinedLoad& ahead, int part) {
    const std::vector<int> axes = axes_that_may_end_early(analysis_, *ahead.load);
    if (axes.empty()) return;
    Renaming renaming;
    clone_subscripts(trip_, original_, {&load}, renaming);
    clone_as_copy(trip_, load, renaming, Clip{*load.as<Load>(), axes, part}, stage);
  }

  void acquire(const Channel& channel) {
    const bool fences =
        pipeline_.engine->is_bulk && readers_of(original_, loads_of(channel, /*in_bulk=*/false)).matrix_unit;
    const Value stage = trip_.scalar(AcquireFull{.fences = fences}, {channel.ring});
    for (int i = channel.first; i < channel.end; ++i) {
      if (pipeline_.loads[i].is_bulk()) clip(stage, *loads_[i], pipeline_.loads[i], i - channel.first);
    }
    for (int i = channel.first; i < channel.end; ++i) trip_.add(Part{i - channel.first}, {stage}, loads_[i]->results);
  }

  // The loop's own ops, on the tiles of the next full stage. What it yields is read before the stage is given back.
  void read_stage() {
    for (const Channel& channel : channels_) acquire(channel);
    for (Op& op : original_.ops) {
      if (std::ranges::count(loads_, &op) == 0) trip_.region.ops.push_back(std::move(op));
    }
    for (std::size_t i = 0; i < loop_.results.size(); ++i) {
      Value& next = ir::LoopOp(loop_).next(i);
      next = trip_.in_layout(next, function_.layout_of(loop_.results[i]));
    }
  }

  Builder& around_;
  Function& function_;
  const Analysis& analysis_;
  const Pipeline& pipeline_;
  int stages_;
  Op loop_;
  Region original_;  // its body as it was
  Builder trip_;
  std::vector<Channel> channels_;
  std::vector<const Op*> loads_;  // in `original_`, in the pipeline's order
  std::vector<const Op*> tables_;
  std::vector<Value> carried_entries_;  // of each table
};

class Pipeliner {
 public:
  Pipeliner(Function& function, const Analysis& analysis, const Plan& plan)
      : function_(function), analysis_(analysis), plan_(plan), top_(function, function.body, plan.parallel->position) {}

  void run() {
    Op parallel = std::move(std::exchange(function_.body.ops, {}).front());
    expand(parallel.body(), plan_.loops_along_chain());
    top_.position = parallel.position;
    if (!producer_rings_.empty()) {
      top_.add(InitRings{}, producer_rings_);
      top_.add(Barrier{function_.launch.cluster > 1 ? inst::Barrier::Scope::Cluster : inst::Barrier::Scope::Block});
    }
    function_.body.ops.push_back(std::move(parallel));
  }

 private:
  // The plan knows the loop along a chain as the `parallel`.
  void expand(Region& region, bool holds_chain = false) {
    for (Op& op : std::exchange(region.ops, {})) {
      for (Region& inner : op.regions) expand(inner);
      const ir::Op* source = nullptr;
      if (op.is<For>()) source = holds_chain ? plan_.parallel : analysis_.owner(ir::LoopOp(op).index());
      if (plan_.prefetches.contains(source)) prefetch_next_trip(op, plan_.prefetches.at(source));
      const auto pipeline = plan_.pipelines.find(source);
      if (pipeline == plan_.pipelines.end()) {
        region.ops.push_back(std::move(op));
        continue;
      }
      Builder around(function_, region, op.position);
      LoopExpander expander(around, analysis_, pipeline->second, plan_.schedule.stages, std::move(op));
      if (pipeline->second.engine->is_bulk) {
        expander.expand_for_producer(top_, producer_rings_);
      } else {
        expander.expand_for_threads();
      }
    }
  }

  void prefetch_next_trip(Op& op, const std::vector<const ir::Op*>& loads) {
    const ir::LoopOp loop(op);
    Region start;
    Builder b(function_, start, op.position);
    const Value next = b.apply(Add, loop.index(), 1);
    Builder inside = b.when(b.apply(Lt, next, loop.count()));
    prefetch_loads(inside, op.body(), loads, {{loop.index(), next}});
    op.body().ops.insert(op.body().ops.begin(), start.ops.begin(), start.ops.end());
  }

  Function& function_;
  const Analysis& analysis_;
  const Plan& plan_;
  Builder top_;
  std::vector<Value> producer_rings_;
};

}  // namespace

void pipeline_loops(Function& function, const Analysis& analysis, const Plan& plan) {
  if (!plan.pipelines.empty() || !plan.prefetches.empty()) Pipeliner(function, analysis, plan).run();
}

}  // namespace kiln::gpu::block
