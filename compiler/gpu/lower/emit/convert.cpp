#include "compiler/gpu/lower/emit/convert.h"

#include <algorithm>

#include "runtime/abi/variant.h"

namespace kiln::gpu {
namespace {

using Mode = inst::MemoryEffect::Mode;

constexpr Element kMostGatherRounds = 16;

// For each bit of `to`'s thread number, its place among `places`, as a bit, or 0.
std::vector<std::uint32_t> thread_bits_among(const Layout& to, const std::vector<Element>& places) {
  std::vector<std::uint32_t> columns = to.threads();
  for (std::uint32_t& column : columns) {
    const int place = column == 0 ? -1 : layout::position_of(places, column);
    column = place < 0 ? 0 : 1U << place;
  }
  return columns;
}

RegisterTile convert_within_warp(Emitter& e, const RegisterTile& tile, const Layout& to, bool crosses_lanes) {
  const std::vector<Element> chosen =
      layout::bits_of(layout::span_of(to.threads()) & layout::span_of(tile.layout.registers));
  const Reg choice = e.linear(thread_bits_among(to, chosen), e.thread());
  const Reg lane = e.linear(thread_bits_among(to, tile.layout.lanes), e.thread());
  const Layout source_lanes{tile.layout.lanes};  // finds an element's lane as `register_of` finds its register
  RegisterTile result{to};
  for (int reg = 0; reg < to.register_count(); ++reg) {
    const Element element = to.element(reg);
    Regs choices;
    for (std::uint32_t i = 0; i < 1U << chosen.size(); ++i) {
      Reg value = tile.at(element ^ layout::xor_of(chosen, i));
      if (crosses_lanes)
        value = e.shuffle(inst::Shuffle::Mode::Lane, value, e.bit_xor(lane, source_lanes.register_of(element)));
      choices.push_back(value);
    }
    result.regs.push_back(choose(e, choices, choice));
  }
  return result;
}

// The bits to go through one value at a time, so that the buffer stays small. Register bits idle no thread.
Element round_bits(const Layout& from, const Layout& to, int element_bytes, int most_bytes) {
  const Element in_from = layout::span_of(from.registers);
  const std::size_t vector_bits =
      std::min<std::size_t>(to.registers.size(), layout::ceil_log2(kVectorBytes / element_bytes));
  const Element in_to = layout::span_of(std::span(to.registers).subspan(vector_bits));
  int excess = std::popcount(to.covered()) - layout::ceil_log2(most_bytes / element_bytes);
  Element rounds = 0;
  for (const Element preferred : {in_from & in_to, in_to & layout::span_of(from.warps), in_to, to.covered()}) {
    for (; excess > 0 && (preferred & ~rounds) != 0; --excess) rounds |= std::bit_floor(preferred & ~rounds);
  }
  return rounds;
}

// Whether this thread's elements agree with `value` in the `fixed` bits that the thread decides.
Reg takes_part(Emitter& e, const Layout& layout, Element fixed, Element value) {
  std::vector<std::uint32_t> columns = layout.threads();
  for (std::uint32_t& column : columns) column &= fixed;
  return e.equal(e.linear(columns, e.thread()), value & layout::span_of(columns));
}

Layout restricted(const Layout& layout, Element fixed, Element value) {
  Layout part = layout::distinct(layout, fixed);
  part.origin = value;
  return part;
}

// Puts in `buffer`, ready to be read, the elements of `tile` that agree with `value` in the `fixed` bits.
void stage_part(Emitter& e, const SharedTile& buffer, const RegisterTile& tile, Element fixed, Element value) {
  e.mark(buffer.buffer, Mode::Write);
  store_shared(e, buffer, rename(tile, restricted(tile.layout, fixed, value)),
               e.bit_and(e.is_owner(tile.layout), takes_part(e, tile.layout, fixed, value)));
  e.mark(buffer.buffer, Mode::Read);
}

RegisterTile converted(Emitter& e, DType type, RegisterTile tile) {
  for (Reg& reg : tile.regs) reg = e.convert(type, reg);
  return tile;
}

}  // namespace

Reg choose(Emitter& e, Regs choices, Reg index) {
  for (int bit = 1; choices.size() > 1; bit *= 2) {
    const Reg is_clear = e.equal(e.bit_and(index, bit), 0);
    for (std::size_t i = 0; i < choices.size() / 2; ++i)
      choices[i] = e.select(is_clear, choices[2 * i], choices[2 * i + 1]);
    choices.resize(choices.size() / 2);
  }
  return choices[0];
}

RegisterTile exchange(Emitter& e, const RegisterTile& tile, const Layout& to) {
  const DType type = e.type_of(tile.regs[0]);
  const Layout& from = tile.layout;
  const std::vector<Element> rounds =
      layout::bits_of(round_bits(from, to, size_of(type), most_exchange_bytes(e.target)));
  const Element fixed = layout::span_of(rounds) | (from.covered() & ~to.covered());
  layout::SharedLayout shared =
      layout::for_exchange(restricted(from, fixed, 0), restricted(to, fixed, 0), size_of(type));
  shared.columns.resize(std::bit_width(from.covered() | to.origin));
  const SharedTile buffer = allocate_tile(e, type, shared, "a change of layout");

  RegisterTile result{layout::distinct(to)};
  result.regs.assign(result.layout.register_count(), e.constant(type, 0));
  for (std::uint32_t round = 0; round < 1U << rounds.size(); ++round) {
    const Element value = to.origin ^ layout::xor_of(rounds, round);
    stage_part(e, buffer, tile, fixed, value);
    const RegisterTile part = load_shared(e, buffer, restricted(to, fixed, value));
    const Reg is_mine = takes_part(e, to, fixed, value);
    for (int reg = 0; reg < part.layout.register_count(); ++reg) {
      Reg& kept = result.regs[result.layout.register_of(part.layout.element(reg))];
      kept = e.select(is_mine, part.regs[reg], kept);
    }
  }
  return rename(result, to);
}

RegisterTile convert(Emitter& e, const RegisterTile& tile, const Layout& to) {
  const layout::Route route = layout::route(tile.layout, to);
  const auto is_first = [&](Reg reg) { return reg == tile.regs[0]; };
  if (route == layout::Route::Rename || (e.constant_of(tile.regs[0]) && std::ranges::all_of(tile.regs, is_first))) {
    return rename(tile, to);
  }
  const auto is_narrow = [&](Reg reg) { return e.type_of(reg) == DType::I64 && e.range(reg).fits(DType::I32); };
  if (std::ranges::all_of(tile.regs, is_narrow))
    return converted(e, DType::I64, convert(e, converted(e, DType::I32, tile), to));
  e.conversions.emplace_back(e.position, route);
  if (route == layout::Route::SharedMemory) return exchange(e, tile, to);
  return rename(convert_within_warp(e, tile, layout::distinct(to), route == layout::Route::Shuffle), to);
}

Regs gather(Emitter& e, const RegisterTile& tile, const Regs& elements) {
  const DType type = e.type_of(tile.regs[0]);
  const Element all = tile.layout.covered();
  // A large tile goes through the buffer one part at a time. Every round reads for every result, so they are kept few.
  const Element in_half_of_memory = std::bit_floor<Element>(e.target.shared_bytes / 2 / size_of(type)) - 1;
  const Element within = all & (in_half_of_memory | all / kMostGatherRounds);
  const Element fixed = all & ~within;
  layout::SharedLayout row_major{size_of(type), layout::bits_of(within * size_of(type))};
  row_major.columns.resize(std::bit_width(all));
  const SharedTile buffer =
      allocate_tile(e, type, row_major, "a gather from a tile, or a reshape or slice at odd positions");

  const DType stored = e.memory_form(type, 1)[0];
  Regs result(elements.size());
  for (Element part = 0; part <= fixed; part += within + 1) {
    stage_part(e, buffer, tile, fixed, part);
    for (std::size_t i = 0; i < elements.size(); ++i) {
      const Reg address = e.add(buffer.address, e.mul(e.bit_and(elements[i], within), size_of(type)));
      const Reg value = e.convert(
          type, e.value(inst::Load{Space::Shared}, {address, e.boolean(true), e.constant(stored, 0)}, stored));
      result[i] = part == 0 ? value : e.select(e.equal(e.bit_and(elements[i], fixed), part), value, result[i]);
    }
  }
  return result;
}

}  // namespace kiln::gpu
