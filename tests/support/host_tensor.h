#pragma once

#include <gtest/gtest.h>
#include <kiln/view.h>

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "runtime/types/scalar.h"

namespace kiln::test {

using Extents = std::vector<std::int64_t>;

/// A position in a tensor of rank 4 or less. The axes that it lacks are 0.
struct At {
  std::int64_t i = 0;
  std::int64_t j = 0;
  std::int64_t k = 0;
  std::int64_t l = 0;
};
using Rule = std::function<double(At)>;

/// Ways to lay a tensor out in memory.
enum class Strides : std::uint8_t {
  Rows,      ///< row-major, with no gaps
  Columns,   ///< column-major
  Aligned,   ///< each row padded to a multiple of 16 bytes
  Padded,    ///< two elements after each row
  Shifted,   ///< row-major, one element past an aligned address
  Reversed,  ///< every stride negative
  Spread,    ///< a gap after every element
};
inline constexpr std::array kAllStrides = {Strides::Rows,    Strides::Columns,  Strides::Aligned, Strides::Padded,
                                           Strides::Shifted, Strides::Reversed, Strides::Spread};

/// Memory at a multiple of 256.
struct Buffer {
  explicit Buffer(std::size_t size);

  std::shared_ptr<void> allocation;
  std::byte* data = nullptr;
  std::size_t size = 0;
};

/// A tensor in host memory, of any type and strides. Copies and views share the memory.
class HostTensor {
 public:
  /// Every byte, of the elements and around them, starts as 0xFF: NaN as a float, and -1 as an integer.
  HostTensor(DType type, Extents extents, Strides strides = Strides::Rows);
  /// Zeros that take no memory until they are touched, so the strides may be huge.
  static HostTensor sparse(DType type, Extents extents, Extents strides);
  /// Another view of the same memory, from `offset` elements past this one's start.
  HostTensor view_of(Extents extents, Extents strides, std::int64_t offset = 0) const;

  HostTensor& fill(const Rule& rule);
  HostTensor& fill(const std::vector<double>& values);  ///< in row-major order
  /// Seeded and uniform. An integer type takes both bounds.
  HostTensor& randomize(std::uint64_t seed, double lowest = -1, double highest = 1);

  DType type() const { return type_; }
  const Extents& extents() const { return extents_; }
  std::int64_t count() const;
  At position(std::int64_t row_major_index) const;
  bool contains(At at) const;

  Bits bits(At at) const { return load_scalar(type_, address(at)); }
  void set_bits(At at, Bits value) const { store_scalar(type_, address(at), value); }
  /// 0 outside the tensor, as in the language.
  double operator()(At at) const { return contains(at) ? to_double(type_, bits(at)) : 0; }
  double operator()(std::int64_t i, std::int64_t j = 0, std::int64_t k = 0, std::int64_t l = 0) const {
    return (*this)({i, j, k, l});
  }
  std::vector<double> values() const;

  View view() const;
  const Buffer& buffer() const { return buffer_; }
  /// Whether all of the buffer but the elements is as the constructor left it. Always true of a view or a sparse one.
  bool has_clean_gaps() const;

 private:
  HostTensor(DType type, Extents extents, Extents strides, Buffer buffer, std::int64_t origin);
  std::byte* address(At at) const;

  DType type_;
  Extents extents_;
  Extents strides_;
  Buffer buffer_;
  std::int64_t origin_ = 0;  // in elements
  bool owns_gaps_ = false;
};

/// Whether each element is within `tolerance * (1 + |expected|)`. NaN matches NaN. A failure lists the first few.
testing::AssertionResult matches(const HostTensor& actual, const Rule& expected, double tolerance = 0);
testing::AssertionResult matches(const HostTensor& actual, const std::vector<double>& expected, double tolerance = 0);
/// For integers that a `double` cannot hold.
testing::AssertionResult matches_bits(const HostTensor& actual, const std::function<Bits(At)>& expected);

Extents row_major_strides(const Extents& extents);

/// A row-major tensor that costs no memory until it is used.
HostTensor untouched(DType type, const Extents& extents);

}  // namespace kiln::test
