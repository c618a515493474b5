#include "compiler/layout/parts.h"

namespace kiln::layout {

SharedLayout for_parts(const Layout& whole, const Layout& part, Element steps, int element_bytes) {
  // Lanes that differ only in their part meet in one bank. That is paid once, and not in each trip.
  constexpr int kMostConflictBits = 3;
  if (std::popcount(span_of(whole.lanes) & steps) > kMostConflictBits) return for_exchange(whole, part, element_bytes);
  SharedLayout shared = for_exchange(distinct(whole, steps), distinct(part, steps), element_bytes);
  shared.columns.resize(std::bit_width(whole.covered()));
  for (const Element bit : bits_of(steps)) shared.columns[std::countr_zero(bit)] = shared.bytes();
  return shared;
}

}  // namespace kiln::layout
