#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>

namespace kiln {

/// Up to `Capacity` items with no heap. Unlike a `std::array`, it pays to construct only those that are asked for.
template <typename T, std::size_t Capacity>
class InlineArray {
  static_assert(std::is_trivially_destructible_v<T>);

 public:
  explicit InlineArray(std::size_t size) : size_(size) { std::uninitialized_default_construct_n(items_, size); }
  InlineArray(const InlineArray&) = delete;
  InlineArray& operator=(const InlineArray&) = delete;

  T& operator[](std::size_t index) { return items_[index]; }
  const T* begin() const { return items_; }
  const T* end() const { return items_ + size_; }

 private:
  union {
    T items_[Capacity];
  };
  std::size_t size_;
};

}  // namespace kiln
