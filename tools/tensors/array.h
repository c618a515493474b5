#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "runtime/types/scalar.h"

namespace kiln::tools {

using Shape = std::vector<std::int64_t>;

/// Such as `f32[2, 3]`.
std::string to_string(DType type, const Shape& shape);

/// A row-major tensor that owns its host memory.
class Array {
 public:
  /// All zeros. Throws `Error` if memory cannot hold it.
  Array(DType type, Shape shape);

  DType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  std::size_t size() const { return size_; }
  std::size_t bytes() const { return (size_ * width_of(type_) + 7) / 8; }
  char* data() { return reinterpret_cast<char*>(lines_.data()); }
  const char* data() const { return reinterpret_cast<const char*>(lines_.data()); }

  Bits get(std::size_t index) const;
  void set(std::size_t index, Bits value);
  double number(std::size_t index) const { return to_double(type_, get(index)); }

  /// As the language converts.
  Array converted(DType type) const;
  /// The subscript of an element, such as `[1, 2]`.
  std::string position(std::size_t index) const;

 private:
  struct alignas(64) Line {
    char bytes[64];
  };

  DType type_;
  Shape shape_;
  std::size_t size_;
  std::vector<Line> lines_;
};

/// The elements of a shape with no negative extent. Throws `Error` if there are absurdly many.
std::size_t count_elements(DType type, const Shape& shape);

}  // namespace kiln::tools
