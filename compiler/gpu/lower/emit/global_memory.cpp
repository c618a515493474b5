#include "compiler/gpu/lower/emit/global_memory.h"

#include <algorithm>

#include "compiler/gpu/lower/emit/addressing.h"

namespace kiln::gpu {
namespace {

using Kind = ir::Subscript::Kind;

Regs pick(const Regs& regs, const std::vector<int>& positions) {
  Regs picked;
  for (const int position : positions) picked.push_back(regs[position]);
  return picked;
}

Regs load_vector(Emitter& e, const TensorWindow& window, const Addressing::Place& place, const Regs& fill) {
  Regs operands = e.to_memory_form(fill);
  if (e.is_false(place.inside)) return operands;
  operands.insert(operands.begin(), {place.address, place.inside});
  return e.emit(inst::Load{Space::Global, place.offset, false, window.read_only}, operands,
                e.memory_form(window.type, static_cast<int>(fill.size())));
}

// `load` takes the registers of one access. Both ways give words, so that nothing waits for a load before its value is
// used.
template <typename Load>
Regs load_vectors(Emitter& e, Addressing& addressing, const Load& load) {
  const int width = addressing.whole_vector_width();
  const auto load_all = [&](bool whole) {
    Regs parts;
    for (const std::vector<int>& vector : addressing.vectors(width)) {
      Regs elements;
      for (const int reg : whole ? std::vector<int>{} : vector) elements.push_back(load({reg})[0]);
      std::ranges::copy(whole ? load(vector) : e.to_memory_form(elements), std::back_inserter(parts));
    }
    return parts;
  };
  const Reg whole = width == 1 ? e.boolean(true) : addressing.vectors_are_whole(width);
  return e.branch(whole, [&] { return load_all(true); }, [&] { return load_all(false); });
}

Regs load_by_address(Emitter& e, const TensorWindow& window, Addressing addressing, const Regs& fill) {
  return load_vectors(e, addressing, [&](const std::vector<int>& vector) {
    return load_vector(e, window, addressing.place(vector[0]), pick(fill, vector));
  });
}

Regs load_by_buffer(Emitter& e, const TensorWindow& window, Addressing& addressing, const Regs& zeros) {
  return load_vectors(e, addressing, [&](const std::vector<int>& vector) {
    const Addressing::Place place = addressing.place(vector[0]);
    if (e.is_false(place.inside)) return e.to_memory_form(pick(zeros, vector));
    const auto [corner, own, common] = addressing.displaced(vector[0]);
    return e.emit(inst::LoadBuffer{static_cast<int>(place.offset)}, {corner, own, common, place.inside},
                  e.memory_form(window.type, static_cast<int>(vector.size())));
  });
}

// All the lanes must have one corner.
bool suits_buffer(const Emitter& e, const TensorWindow& window, const Regs& fill) {
  return e.target.has(Feature::BufferLoads) && !window.shape.empty() && e.threads.count() >= e.target.wave_width &&
         std::ranges::count(window.axes, Kind::Gather, &TensorWindow::Axis::kind) == 0 &&
         std::ranges::all_of(fill, [&](Reg reg) { return e.constant_of(reg) == Bits{0}; });
}

}  // namespace

Regs load_global(Emitter& e, const TensorWindow& window, const Regs& fill) {
  Addressing addressing(e, window);
  const std::vector<std::vector<int>> vectors = addressing.vectors(addressing.whole_vector_width());
  const bool may_buffer = suits_buffer(e, window, fill);
  const Regs words = e.branch(
      may_buffer ? addressing.is_near_corner() : e.boolean(false),
      [&] { return load_by_buffer(e, window, addressing, fill); },
      [&] {
        const Regs loaded = load_by_address(e, window, {e, window, /*is_rare=*/may_buffer}, fill);
        // Otherwise the usual way would wait for whatever this one might have left in flight.
        if (may_buffer) e.emit(inst::Fence{inst::Fence::Kind::Liveness}, loaded);
        return loaded;
      },
      {.is_likely = true});
  const Regs elements = e.from_memory_form(window.type, words);
  Regs result(fill.size());
  auto next = elements.begin();
  for (const std::vector<int>& vector : vectors) {
    for (const int reg : vector) result[reg] = *next++;
  }
  return result;
}

void store_global(Emitter& e, const TensorWindow& window, const Regs& values) {
  Addressing addressing(e, window);
  const bool scatters = std::ranges::count(window.axes, Kind::Gather, &TensorWindow::Axis::kind) > 0;
  const auto store_all = [&](int width) {
    for (const std::vector<int>& vector : addressing.vectors(width)) {
      const Addressing::Place place = addressing.place(vector[0]);
      if (e.is_false(place.inside)) continue;
      Regs operands = e.to_memory_form(pick(values, vector));
      operands.insert(operands.begin(), {place.address, e.bit_and(place.inside, e.is_owner(window.layout))});
      e.emit(inst::Store{Space::Global, place.offset, false, scatters}, operands);
    }
    return Regs{};
  };
  const int width = addressing.whole_vector_width();
  const Reg whole = width == 1 ? e.boolean(true) : addressing.vectors_are_whole(width);
  e.branch(whole, [&] { return store_all(width); }, [&] { return store_all(1); });
}

void update_global(Emitter& e, const TensorWindow& window, AtomicOp op, const Regs& values) {
  Addressing addressing(e, window);
  const auto update_all = [&](int width) {
    for (const std::vector<int>& vector : addressing.vectors(width)) {
      const Addressing::Place place = addressing.place(vector[0]);
      if (e.is_false(place.inside)) continue;
      Regs operands = pick(values, vector);
      operands.insert(operands.begin(),
                      {e.add(place.address, place.offset), e.bit_and(place.inside, e.is_owner(window.layout))});
      e.emit(inst::Atomic{op}, operands);
    }
    return Regs{};
  };
  const bool has_vectors = e.target.has(Feature::AtomicAddVector) && window.type == DType::F32 && op == AtomicOp::Add;
  const int width = has_vectors ? addressing.whole_vector_width() : 1;
  const Reg whole = width == 1 ? e.boolean(true) : addressing.vectors_are_whole(width);
  e.branch(whole, [&] { return update_all(width); }, [&] { return update_all(1); });
}

Regs fetch_and_update_global(Emitter& e, const TensorWindow& window, AtomicOp op, const Regs& values,
                             const Regs& expected) {
  Addressing addressing(e, window);
  Regs old(values.size(), e.constant(window.type, 0));
  for (int reg = 0; reg < std::ssize(values); ++reg) {
    const Addressing::Place place = addressing.place(reg);
    if (e.is_false(place.inside)) continue;
    Regs operands = {e.add(place.address, place.offset), e.bit_and(place.inside, e.is_owner(window.layout)),
                     values[reg]};
    if (!expected.empty()) operands.push_back(expected[reg]);
    old[reg] = e.value(inst::Atomic{op}, std::move(operands), window.type);
  }
  return old;
}

void prefetch(Emitter& e, const TensorWindow& window, int contiguous_axis) {
  Addressing addressing(e, window);
  const layout::Numbering numbering(window.shape);
  const int run = 1 << layout::register_run(window.layout, numbering, contiguous_axis);
  for (int reg = 0; reg < window.layout.register_count(); ++reg) {
    if (numbering.coordinate(window.layout.element(reg), contiguous_axis) % run != 0) continue;
    const Addressing::Place place = addressing.place(reg);
    e.emit(inst::Prefetch{place.offset}, {place.address, e.bit_and(place.inside, e.is_owner(window.layout))});
  }
}

void copy_async(Emitter& e, const TensorWindow& window, const SharedTile& destination, int width) {
  Addressing addressing(e, window);
  const int element_bytes = size_of(window.type);
  e.when(e.is_owner(window.layout), [&] {
    for (const std::vector<int>& vector : addressing.vectors(width)) {
      const Addressing::Place from = addressing.place(vector[0]);
      const SharedAddress to = address_in(e, destination, window.layout.threads(), window.layout.element(vector[0]));
      const Reg bytes =
          e.select(from.inside, e.mul(addressing.elements_left(vector[0], width), element_bytes), e.i32(0));
      e.emit(inst::CopyAsync{width * element_bytes, to.offset, from.offset}, {to.base, from.address, bytes});
    }
  });
}

}  // namespace kiln::gpu
