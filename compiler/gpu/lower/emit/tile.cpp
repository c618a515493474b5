#include "compiler/gpu/lower/emit/tile.h"

#include "runtime/abi/variant.h"

#include <algorithm>

namespace kiln::gpu {
namespace {

using Kind = layout::SharedAccess::Kind;

// Calls `move(address, registers)` for each instruction of an access, with the registers in the order of its data.
template <typename Move>
void for_each_instruction(Emitter& e, const SharedTile& tile, const Layout& layout, const layout::SharedAccess& access,
                          const Move& move) {
  const std::vector<Element> threads = Layout{{}, access.lanes, layout.warps}.threads();
  const Layout firsts = layout::distinct(layout, layout::span_of(access.moved));
  std::vector<int> registers(std::size_t{1} << access.moved.size());
  for (int first = 0; first < firsts.register_count(); ++first) {
    const Element element = firsts.element(first);
    for (std::uint32_t i = 0; i < registers.size(); ++i) {
      registers[i] = layout.register_of(element ^ layout::xor_of(access.moved, i));
    }
    move(address_in(e, tile, threads, element), registers);
  }
}

layout::SharedAccess access_to(const SharedTile& tile, const Layout& layout, bool matrices) {
  // The origin acts as one more contribution that every access must be aligned to.
  layout::SharedLayout shared = tile.layout;
  Layout displaced = layout;
  displaced.origin |= Element{1} << shared.columns.size();
  shared.columns.push_back(tile.origin_bits);
  return layout::widest_access(displaced, shared, matrices && !layout.lanes.empty());
}

}  // namespace

RegisterTile rename(const RegisterTile& tile, const Layout& layout) {
  RegisterTile result{layout, Regs(layout.register_count())};
  for (int reg = 0; reg < layout.register_count(); ++reg) result.regs[reg] = tile.at(layout.element(reg));
  return result;
}

SharedTile allocate_tile(Emitter& e, DType type, layout::SharedLayout layout, std::string purpose) {
  const auto alignment = std::clamp(static_cast<int>(layout.bytes()), 16, layout::kSwizzlePeriod);
  const int buffer = e.allocate({.bytes = layout.bytes(), .alignment = alignment, .purpose = std::move(purpose)});
  return {type, std::move(layout), buffer, e.address_of(buffer), e.i32(0)};
}

SharedTile view_of(Emitter& e, SharedTile tile, const layout::View& view) {
  const std::uint32_t shift = tile.layout.offset(view.origin);
  tile.origin = e.bit_xor(tile.origin, shift);
  tile.origin_bits |= shift;
  tile.layout.columns = tile.layout.offsets(view.images);
  return tile;
}

SharedTile part_of(Emitter& e, SharedTile tile, const std::vector<Element>& bits, Reg index) {
  const std::vector<std::uint32_t> columns = tile.layout.offsets(bits);
  tile.origin = e.bit_xor(tile.origin, e.linear(columns, index));
  tile.origin_bits |= layout::span_of(columns);
  return tile;
}

SharedAddress address_in(Emitter& e, const SharedTile& tile, const std::vector<Element>& threads, Element element) {
  const std::vector<std::uint32_t> columns = tile.layout.offsets(threads);
  const Reg own = e.linear(columns, e.thread());
  // Where no other bit can meet it, XOR is addition, and an instruction adds a constant for free.
  const std::uint32_t contested = layout::span_of(columns) | tile.origin_bits;
  const std::uint32_t fixed = tile.layout.offset(element);
  if ((tile.origin_bits & (layout::span_of(columns) | fixed)) == 0) {
    return {e.add(e.add(tile.address, e.bit_xor(own, fixed & contested)), tile.origin), fixed & ~contested};
  }
  return {e.add(tile.address, e.bit_xor(e.bit_xor(own, tile.origin), fixed & contested)), fixed & ~contested};
}

RegisterTile load_shared(Emitter& e, const SharedTile& tile, const Layout& layout) {
  RegisterTile loaded{layout::distinct(layout)};
  loaded.regs.resize(loaded.layout.register_count());
  const layout::SharedAccess access = access_to(tile, loaded.layout, e.target.has(Feature::LoadMatrix));
  const std::vector<DType> form = e.memory_form(tile.type, 1 << access.moved.size());
  for_each_instruction(e, tile, loaded.layout, access, [&](SharedAddress address, const std::vector<int>& registers) {
    Regs parts;
    if (access.kind == Kind::Vector) {
      Regs operands = {address.base, e.boolean(true)};
      for (const DType type : form) operands.push_back(e.constant(type, 0));
      parts = e.emit(inst::Load{Space::Shared, address.offset}, operands, form);
    } else {
      parts = e.emit(inst::LoadMatrix{access.kind == Kind::TransposedMatrix, address.offset}, {address.base}, form);
    }
    const Regs elements = e.from_memory_form(tile.type, parts);
    for (std::size_t i = 0; i < registers.size(); ++i) loaded.regs[registers[i]] = elements[i];
  });
  return rename(loaded, layout);
}

void store_shared(Emitter& e, const SharedTile& tile, const RegisterTile& source, Reg predicate) {
  const RegisterTile stored = rename(source, layout::distinct(source.layout));
  const bool matrices = e.target.has(Feature::StoreMatrix) && e.is_true(predicate);
  const layout::SharedAccess access = access_to(tile, stored.layout, matrices);
  for_each_instruction(e, tile, stored.layout, access, [&](SharedAddress address, const std::vector<int>& registers) {
    Regs elements;
    for (const int reg : registers) elements.push_back(stored.regs[reg]);
    Regs operands = e.to_memory_form(elements);
    if (access.kind == Kind::Vector) {
      operands.insert(operands.begin(), {address.base, predicate});
      e.emit(inst::Store{Space::Shared, address.offset}, operands);
    } else {
      operands.insert(operands.begin(), address.base);
      e.emit(inst::StoreMatrix{access.kind == Kind::TransposedMatrix, address.offset}, operands);
    }
  });
}

void clear_shared(Emitter& e, const SharedTile& tile, const ir::Shape& shape, int inner_axis, int axis, Reg first) {
  const layout::Numbering numbering(shape);
  const int width = axis == inner_axis ? 1 : kVectorBytes / size_of(tile.type);
  const std::vector<Element> bits = layout::bits_of(numbering.mask() & ~numbering.element(inner_axis, width - 1));
  const Regs zeros = e.to_memory_form(Regs(width, e.constant(tile.type, 0)));
  const auto clear = [&](Reg vector) {
    const Reg element = e.linear(bits, vector);
    Reg is_cleared = e.boolean(true);
    for (int other = 0; other < numbering.rank(); ++other) {
      const Reg place = e.bit_and(element, numbering.mask(other));
      const std::int64_t step = numbering.element(other, 1);
      if (step > 0) is_cleared = e.bit_and(is_cleared, e.less(place, shape[other] * step));
      if (other == axis)
        is_cleared = e.bit_and(is_cleared, e.less_equal(e.mul(first, std::max<std::int64_t>(step, 1)), place));
    }
    Regs operands = {e.add(tile.address, e.linear(tile.layout.offsets(bits), vector)), is_cleared};
    operands.insert(operands.end(), zeros.begin(), zeros.end());
    e.emit(inst::Store{Space::Shared}, operands);
  };
  e.loop(e.thread(), e.i32(1 << bits.size()), e.i32(e.threads.count()), clear, /*unroll=*/1);
}

}  // namespace kiln::gpu
