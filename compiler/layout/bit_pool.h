#pragma once

#include "compiler/layout/layout.h"

namespace kiln::layout {

/// Hands out the bits of a tile's element numbers, each of them once, to the parts of a layout.
class BitPool {
 public:
  explicit BitPool(Element all) : left_(all) {}

  /// Each grows `part` to `size`, or until no bit of `among` is left.
  void take_lowest(std::vector<Element>& part, int size, Element among) {
    while (std::ssize(part) < size && left(among) > 0) take(part, Element{1} << std::countr_zero(left_ & among));
  }
  void take_highest(std::vector<Element>& part, int size, Element among) {
    while (std::ssize(part) < size && left(among) > 0) take(part, std::bit_floor(left_ & among));
  }
  void take(std::vector<Element>& part, Element bit) {
    part.push_back(bit);
    left_ &= ~bit;
  }
  int left(Element among) const { return std::popcount(left_ & among); }

 private:
  Element left_;
};

}  // namespace kiln::layout
