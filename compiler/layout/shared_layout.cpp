#include "compiler/layout/shared_layout.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "runtime/abi/variant.h"

namespace kiln::layout {
namespace {

constexpr std::uint32_t kAllBanksBytes = 128;

// Whether everything but `inside` moves an access by a multiple of its size.
bool stays_aligned(const Layout& layout, const SharedLayout& shared, Element inside, std::uint32_t bytes) {
  const std::vector<Element> outside = bits_of((layout.covered() & ~inside) | layout.origin);
  return span_of(shared.offsets(outside)) % bytes == 0;
}

// The register bits that count through consecutive addresses, up to `bytes` of them.
std::vector<Element> vector_bits(const Layout& layout, const SharedLayout& shared, std::uint32_t bytes) {
  const std::vector<std::uint32_t> offsets = shared.offsets(layout.registers);
  std::vector<Element> bits;
  for (auto step = static_cast<std::uint32_t>(shared.element_bytes); step < bytes; step *= 2) {
    const int position = position_of(offsets, step);
    if (position < 0) break;
    bits.push_back(layout.registers[position]);
  }
  return bits;
}

// An 8 x 8 matrix of 16-bit cells has rows of 16 bytes, and eight lanes each supply the address of one.
std::optional<SharedAccess> matrix_access(const Layout& layout, const SharedLayout& shared) {
  if (layout.lanes.size() != 5 || shared.element_bytes > 4) return std::nullopt;
  const std::vector<Element>& lanes = layout.lanes;
  const std::vector<std::uint32_t> steps = shared.offsets(lanes);
  SharedAccess access{SharedAccess::Kind::Matrix, vector_bits(layout, shared, 4), {lanes[2], lanes[3], lanes[4]}};
  Element row = span_of(access.moved) | lanes[0] | lanes[1];
  if (shared.element_bytes << access.moved.size() != 4 || steps[0] != 4 || steps[1] != 8) {
    const std::vector<Element> cell = vector_bits(layout, shared, 2);
    const auto next_row = std::ranges::find_if(layout.registers, [&](Element bit) { return bit != span_of(cell); });
    if (shared.element_bytes << cell.size() != 2 || next_row == layout.registers.end() || steps[2] != 2 ||
        steps[3] != 4 || steps[4] != 8) {
      return std::nullopt;
    }
    access = {SharedAccess::Kind::TransposedMatrix, cell, {*next_row, lanes[0], lanes[1]}};
    access.moved.push_back(*next_row);
    row = span_of(cell) | lanes[2] | lanes[3] | lanes[4];
  }
  if (!stays_aligned(layout, shared, row, kVectorBytes)) return std::nullopt;
  for (const Element bit : layout.registers) {
    if (access.lanes.size() == 5 || position_of(access.moved, bit) >= 0) continue;
    access.moved.push_back(bit);
    access.lanes.push_back(bit);
  }
  access.lanes.resize(5);
  return access;
}

// The lanes that the banks serve together, when each moves its widest vector.
std::vector<Element> lanes_served_together(const Layout& layout, const SharedLayout& shared) {
  const int bytes = std::max(4, shared.element_bytes << widest_access(layout, shared, false).moved.size());
  std::vector<Element> lanes = layout.lanes;
  lanes.resize(std::min<std::size_t>(lanes.size(), ceil_log2(kAllBanksBytes / bytes)));
  return lanes;
}

// Roughly the clocks that one warp's accesses take.
int access_cost(const Layout& layout, const SharedLayout& shared) {
  const std::vector<std::uint32_t> steps = shared.offsets(lanes_served_together(layout, shared));
  std::set<std::uint32_t> words_in_first_bank;
  for (std::uint32_t lane = 0; lane < 1U << steps.size(); ++lane) {
    if (xor_of(steps, lane) % kAllBanksBytes < 4) words_in_first_bank.insert(xor_of(steps, lane) / 4);
  }
  const int passes = static_cast<int>(words_in_first_bank.size()) << (layout.lanes.size() - steps.size());
  return (layout.register_count() >> widest_access(layout, shared, false).moved.size()) * (4 * passes + 1);
}

// Gives `leader` vectors of up to `widest` bytes with no conflicts, and then swizzles away those of `follower`.
SharedLayout led_by(const Layout& leader, const Layout& follower, Element all, int element_bytes,
                    std::uint32_t widest) {
  SharedLayout shared{element_bytes, std::vector<std::uint32_t>(std::bit_width(all))};
  auto next = static_cast<std::uint32_t>(element_bytes);
  const auto column = [&](Element bit) -> std::uint32_t& { return shared.columns[std::countr_zero(bit)]; };
  const auto place = [&](const std::vector<Element>& bits, std::uint32_t until) {
    for (const Element bit : bits) {
      if (next < until && bit != 0 && column(bit) == 0) column(bit) = std::exchange(next, next * 2);
    }
  };
  place(bits_of(span_of(leader.registers) & span_of(follower.registers)), kVectorBytes);
  place(bits_of(span_of(leader.registers)), widest);
  const std::uint32_t vector_bytes = next;
  place(leader.lanes, kAllBanksBytes);
  place(bits_of(all), ~0U);

  const std::vector<Element> lanes = lanes_served_together(follower, shared);
  std::uint32_t spare =
      (kAllBanksBytes - std::max(vector_bytes, kAllBanksBytes >> lanes.size())) & ~span_of(shared.offsets(lanes));
  for (const Element bit : lanes) {
    if (bit == 0 || column(bit) < kAllBanksBytes || spare == 0) continue;
    column(bit) |= 1U << std::countr_zero(spare);
    spare &= spare - 1;
  }
  return shared;
}

}  // namespace

std::vector<std::uint32_t> SharedLayout::offsets(const std::vector<Element>& elements) const {
  std::vector<std::uint32_t> result(elements.size());
  std::ranges::transform(elements, result.begin(), [&](Element element) { return offset(element); });
  return result;
}

int row_bytes(int inner_extent, int element_bytes) {
  return static_cast<int>(
      std::min<std::int64_t>(kAllBanksBytes, std::int64_t{element_bytes} << ceil_log2(inner_extent)));
}

std::uint32_t swizzle(std::uint32_t offset, int row_bytes) {
  return offset ^ (offset >> 3 & static_cast<std::uint32_t>(row_bytes - 1) & ~(kVectorBytes - 1));
}

SharedLayout tiled(const Shape& shape, int inner_axis, int element_bytes) {
  const Numbering numbering(shape);
  const int width = row_bytes(shape[inner_axis], element_bytes);
  const Element in_row = numbering.element(inner_axis, width / element_bytes - 1);
  SharedLayout shared{element_bytes, std::vector<std::uint32_t>(numbering.bits())};
  auto next = static_cast<std::uint32_t>(element_bytes);
  for (const Element part :
       {in_row, numbering.mask() & ~numbering.mask(inner_axis), numbering.mask(inner_axis) & ~in_row}) {
    for (const Element bit : bits_of(part)) {
      shared.columns[std::countr_zero(bit)] = swizzle(std::exchange(next, next * 2), width);
    }
  }
  return shared;
}

SharedLayout for_exchange(const Layout& writer, const Layout& reader, int element_bytes) {
  std::vector<SharedLayout> candidates;
  for (const std::uint32_t widest : {kVectorBytes, 4}) {
    candidates.push_back(led_by(reader, writer, writer.covered(), element_bytes, widest));
    candidates.push_back(led_by(writer, reader, writer.covered(), element_bytes, widest));
  }
  return std::ranges::min(candidates, {}, [&](const SharedLayout& shared) {
    return access_cost(writer, shared) + access_cost(reader, shared);
  });
}

SharedLayout for_operand(Layout writer, Layout reader, Element axis, int element_bytes) {
  const Element all = writer.covered();
  reader.registers = bits_of(axis);
  reader.registers.resize(std::min<std::size_t>(reader.registers.size(), ceil_log2(kVectorBytes / element_bytes)));
  std::erase_if(writer.registers, [&](Element bit) { return position_of(reader.registers, bit) < 0; });
  return led_by(reader, writer, all, element_bytes, kVectorBytes);
}

SharedAccess widest_access(const Layout& layout, const SharedLayout& shared, bool matrices) {
  SharedAccess access{SharedAccess::Kind::Vector, vector_bits(layout, shared, kVectorBytes), layout.lanes};
  while (!stays_aligned(layout, shared, span_of(access.moved), shared.element_bytes << access.moved.size())) {
    access.moved.pop_back();
  }
  const std::optional<SharedAccess> matrix = matrices ? matrix_access(layout, shared) : std::nullopt;
  return matrix && matrix->moved.size() > access.moved.size() ? *matrix : access;
}

}  // namespace kiln::layout
