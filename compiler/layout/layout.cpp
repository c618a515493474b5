#include "compiler/layout/layout.h"

#include <algorithm>

namespace kiln::layout {
namespace {

// Whether a thread of `to` finds its data among the threads of `from` that have its own values for these bits.
bool stays_within(const std::vector<Element>& from, const std::vector<Element>& to) {
  return std::ranges::equal(from, to, [](Element source, Element target) { return source == 0 || source == target; });
}

template <typename Map>
void map_contributions(Layout& layout, const Map& map) {
  for (std::vector<Element>* part : {&layout.registers, &layout.lanes, &layout.warps}) {
    for (Element& element : *part) element = map(element);
  }
}

}  // namespace

std::uint32_t xor_of(std::span<const std::uint32_t> columns, std::uint32_t input) {
  std::uint32_t output = 0;
  for (; input != 0; input &= input - 1) output ^= columns[std::countr_zero(input)];
  return output;
}

std::uint32_t span_of(std::span<const std::uint32_t> columns) {
  std::uint32_t all = 0;
  for (const std::uint32_t column : columns) all |= column;
  return all;
}

int position_of(std::span<const std::uint32_t> columns, std::uint32_t column) {
  const auto found = std::ranges::find(columns, column);
  return found == columns.end() ? -1 : static_cast<int>(found - columns.begin());
}

std::vector<Element> bits_of(Element mask) {
  std::vector<Element> bits;
  bits.reserve(std::popcount(mask));
  for (; mask != 0; mask &= mask - 1) bits.push_back(Element{1} << std::countr_zero(mask));
  return bits;
}

Numbering::Numbering(const Shape& shape) : shifts_(shape.size() + 1) {
  for (std::size_t axis = shape.size(); axis-- > 0;) shifts_[axis] = shifts_[axis + 1] + ceil_log2(shape[axis]);
}

int Layout::register_of(Element element) const {
  int reg = 0;
  for (std::size_t bit = 0; bit < registers.size(); ++bit) {
    if (((element ^ origin) & registers[bit]) != 0) reg |= 1 << bit;
  }
  return reg;
}

std::vector<Element> Layout::threads() const {
  std::vector<Element> all = lanes;
  all.insert(all.end(), warps.begin(), warps.end());
  return all;
}

std::uint32_t Layout::replica_bits() const {
  const std::vector<Element> all = threads();
  std::uint32_t bits = 0;
  for (std::size_t bit = 0; bit < all.size(); ++bit) {
    if (all[bit] == 0) bits |= 1U << bit;
  }
  return bits;
}

Layout distinct(Layout layout, Element removed) {
  map_contributions(layout, [&](Element element) { return element & ~removed; });
  std::erase(layout.registers, 0);
  return layout;
}

int register_run(const Layout& layout, const Numbering& numbering, int axis) {
  const Element held = span_of(layout.registers);
  return std::countr_one(static_cast<unsigned>(numbering.coordinate(held, axis)));
}

Route route(const Layout& from, const Layout& to) {
  if (!stays_within(from.warps, to.warps)) return Route::SharedMemory;
  // Each of these doubles the source registers that one target register must choose among.
  const int choices = std::popcount(span_of(to.threads()) & span_of(from.registers));
  if (stays_within(from.lanes, to.lanes)) {
    return choices == 0 ? Route::Rename : choices <= 3 ? Route::Select : Route::SharedMemory;
  }
  const int shuffle_bits = choices + std::popcount(span_of(to.registers));
  return choices == 0 || shuffle_bits <= 3 ? Route::Shuffle : Route::SharedMemory;
}

Layout pull_back(Layout result, const View& view) {
  map_contributions(result, [&](Element element) { return xor_of(view.images, element); });
  result.origin = view(result.origin);
  return result;
}

Layout push_forward(Layout source, const View& view) {
  map_contributions(source, [&](Element element) {
    const int bit = element == 0 ? -1 : position_of(view.images, element);
    return bit < 0 ? 0 : Element{1} << bit;
  });
  source.origin = 0;
  return distinct(source);
}

}  // namespace kiln::layout
