#include <algorithm>

#include "compiler/gpu/lower/lowering.h"
#include "compiler/gpu/units/wgmma.h"
#include "compiler/layout/parts.h"
#include "compiler/layout/views.h"
#include "runtime/support/fail.h"

namespace kiln::gpu {

using Mode = inst::MemoryEffect::Mode;

void Lowering::lower_for(const ir::Op& op) {
  const ir::Region& body = op.regions[0];
  const auto pipeline = plan_.pipelines.find(&op);
  const bool is_pipelined = pipeline != plan_.pipelines.end();
  const bool by_producer = is_pipelined && pipeline->second.by_producer;

  // An accumulator that a product updates in place is never read or assigned by the loop itself.
  std::vector<Variables> carried;
  std::vector<const ir::Op*> products;
  std::vector<ir::Value> parameters;
  std::vector<ir::Value> yields;
  Variables ordinary;
  for (std::size_t i = 0; i < op.results.size(); ++i) {
    if (begin_collecting(op, i)) {
      carried.emplace_back();
      continue;
    }
    carried.push_back(e_.declare(read(op.operands[i + 1], home_of(op.results[i])).regs));
    if (const ir::Op* product = by_producer ? overlapping_product(op, i) : nullptr) {
      overlapping_[products.emplace_back(product)] = {product, carried.back()};
      continue;
    }
    parameters.push_back(body.parameters[i + 1]);
    yields.push_back(body.yields[i]);
    ordinary.insert(ordinary.end(), carried.back().begin(), carried.back().end());
  }

  LoopHooks hooks{[](Reg, const auto& run_body) { run_body(); }, [] {}};
  if (is_pipelined) {
    hooks = by_producer ? consumer_ring(op, pipeline->second, static_cast<int>(products.size()))
                        : copy_ring(op, pipeline->second);
  }
  const auto trip = [&](Reg index) {
    if (plan_.prefetches.contains(&op)) {
      e_.when(e_.less(e_.add(index, 1), scalar(op.operands[0])), [&] {
        define(body.parameters[0], e_.add(index, 1));
        prefetch_loads(op);
      });
    }
    hooks.trip(index, [&] {
      define(body.parameters[0], index);
      define_all(parameters, e_.read(ordinary));
      lower_ops(body);
      e_.assign(ordinary, flatten(yields, parameters));
    });
  };
  e_.loop(scalar(op.operands[0]), trip, is_pipelined ? 1 : 0);

  e_.position = op.position;
  for (const ir::Op* product : products) {
    const InFlightMma& running = overlapping_.at(product);
    e_.emit(inst::Await{inst::Queue::WarpgroupMma}, updated_registers(plan_.dots.at(product), running.sums));
    for (const int buffer : running.buffers) e_.touch(buffer, Mode::Read);  // in use until now
  }
  hooks.after();
  for (std::size_t i = 0; i < op.results.size(); ++i) {
    const Layout home = home_of(op.results[i]);
    if (carried[i].empty()) e_.touch(shared_.at(body.parameters[i + 1]).buffer, Mode::Read);
    define(op.results[i], carried[i].empty() ? load_shared(e_, shared_.at(body.parameters[i + 1]), home)
                                             : RegisterTile{home, e_.read(carried[i])});
  }
}

bool Lowering::begin_collecting(const ir::Op& loop, std::size_t carried) {
  const ir::Op* insert = analysis_.definition(loop.regions[0].yields[carried]);
  if (insert == nullptr || !insert->is<ir::Insert>() || !moving_axis(*insert)) return false;
  const ir::Type& type = analysis_.type_of(insert->result());
  const Layout home = home_of(loop.results[carried]);
  const int axis = *moving_axis(*insert);
  const Element steps =
      layout::Numbering(type.shape).element(axis, -analysis_.type_of(insert->operands[1]).shape[axis]);
  const SharedTile tile = shared_[insert->operands[0]] =
      allocate_tile(e_, type.dtype, layout::for_parts(home, home, steps, size_of(type.dtype)),
                    fmt::format("the tile at line {}", insert->position.line));
  e_.emit(inst::MemoryEffect{Space::Shared, tile.buffer, Mode::Write, tile.buffer});
  if (!std::has_single_bit(static_cast<unsigned>(type.shape[axis]))) {  // no trip writes the padding
    store_shared(e_, tile, read(loop.operands[carried + 1], home), e_.is_owner(home));
    e_.barrier(inst::Barrier::Scope::Consumers);
  }
  return true;
}

SharedTile Lowering::moving_part(const ir::Op& op, const ir::Shape& part) {
  const ir::Shape& whole = analysis_.type_of(op.operands[0]).shape;
  const int axis = *moving_axis(op);
  const std::vector<Element> steps = layout::bits_of(layout::Numbering(whole).element(axis, -part[axis]));
  const Reg step = e_.convert(DType::I32, scalar(op.operands.back()));
  return view_of(e_, part_of(e_, *shared_form(op.operands[0]), steps, step), layout::broadcast_view(whole, part));
}

// Trips insert at different places, so they need no barrier between them.
void Lowering::lower_moving(const ir::Op& op) {
  if (op.is<ir::Slice>()) {
    const SharedTile part = moving_part(op, analysis_.type_of(op.result()).shape);
    e_.touch(part.buffer, Mode::Read);
    return define(op.result(), load_shared(e_, part, home_of(op.result())));
  }
  const RegisterTile values =
      tiles_.contains(op.operands[1]) ? read_anyhow(op.operands[1]) : read(op.operands[1], plan_.op_layouts.at(&op));
  const SharedTile part = moving_part(op, analysis_.type_of(op.operands[1]).shape);
  e_.emit(inst::MemoryEffect{Space::Shared, part.buffer, Mode::Write, part.buffer});
  store_shared(e_, part, values, e_.is_owner(values.layout));
}

SharedTile Lowering::stream_tile(const PipelinedLoad& stream, int buffer, Reg stage_address) {
  return {analysis_.access_type(*stream.load).dtype, stream.layout, buffer, e_.add(stage_address, stream.offset),
          e_.i32(0)};
}

// Starts the loads of trip `index`, if there is one. Those that go through registers reach shared memory when the
// result is called.
std::function<void()> Lowering::start_copies(const ir::Op& loop, const Pipeline& pipeline, Reg index, int buffer,
                                             Reg address) {
  define(loop.regions[0].parameters[0], index);
  lower_slice(loop.regions[0], pipeline.slice);
  std::vector<std::pair<SharedTile, RegisterTile>> waiting;
  for (const PipelinedLoad& stream : pipeline.streams) {
    e_.position = stream.load->position;
    const SharedTile destination = stream_tile(stream, buffer, address);
    TensorWindow source = window(*stream.load, coalesced_layout(analysis_, *stream.load, e_.threads));
    source.enabled = e_.less(index, scalar(loop.operands[0]));
    if (copy_async(e_, source, destination)) continue;
    const Regs zeros(source.layout.register_count(), e_.constant(source.type, 0));
    waiting.emplace_back(destination, RegisterTile{source.layout, load_global(e_, source, zeros)});
  }
  if (e_.target.has(Feature::AsyncCopy)) e_.emit(inst::Commit{inst::Queue::CopyAsync});
  return [this, waiting] {
    for (const auto& [destination, tile] : waiting) store_shared(e_, destination, tile, e_.is_owner(tile.layout));
  };
}

// Each trip starts to fill the stage that the trip before it read, so one barrier a trip orders everything.
Lowering::LoopHooks Lowering::copy_ring(const ir::Op& loop, const Pipeline& pipeline) {
  const int stages = plan_.schedule.stages;
  const int buffer = e_.allocate({std::int64_t{stages} * pipeline.stage_bytes, 1024, false,
                                  fmt::format("{} stages of the loop at line {}", stages, loop.position.line)});
  const Reg ring = e_.address_of(buffer);
  const auto await_copies = [this](int pending) {
    if (e_.target.has(Feature::AsyncCopy)) e_.emit(inst::Await{inst::Queue::CopyAsync, pending});
  };
  e_.touch(buffer, Mode::Write);
  for (int stage = 0; stage < stages - 1; ++stage) {
    start_copies(loop, pipeline, e_.constant(DType::I64, stage), buffer, e_.add(ring, stage * pipeline.stage_bytes))();
  }
  const int last = (stages - 1) * pipeline.stage_bytes;
  const Builder::Variable reading = e_.declare(e_.i32(0));
  const Builder::Variable filling = e_.declare(e_.i32(last));

  const auto trip = [=, this, &loop, &pipeline](Reg index, const std::function<void()>& body) {
    await_copies(stages - 2);
    publish_to_wgmma();
    e_.barrier(inst::Barrier::Scope::Consumers);
    const std::function<void()> finish_copies =
        start_copies(loop, pipeline, e_.add(index, stages - 1), buffer, e_.add(ring, e_.read(filling)));
    const Reg offset = e_.read(reading);
    for (const PipelinedLoad& stream : pipeline.streams)
      shared_[stream.load->result()] = stream_tile(stream, buffer, e_.add(ring, offset));
    body();
    finish_copies();
    e_.touch(buffer, Mode::Hold);
    e_.assign(filling, offset);
    e_.assign(reading, e_.select(e_.equal(offset, last), e_.i32(0), e_.add(offset, pipeline.stage_bytes)));
  };
  const auto after = [=, this] {
    await_copies(0);  // of the zeros for the trips that never came
    e_.touch(buffer, Mode::Write);
  };
  return {trip, after};
}

}  // namespace kiln::gpu
