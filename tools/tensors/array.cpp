#include "tools/tensors/array.h"

#include <algorithm>
#include <new>

#include "runtime/support/fail.h"

namespace kiln::tools {
namespace {

constexpr std::int64_t kMaxElements = std::int64_t{1} << 40;

std::string bracketed(const Shape& numbers) {
  std::string text;
  for (const std::int64_t number : numbers) text += fmt::format("{}{}", text.empty() ? "" : ", ", number);
  return "[" + text + "]";
}

}  // namespace

std::string to_string(DType type, const Shape& shape) { return std::string(name_of(type)) + bracketed(shape); }

std::size_t count_elements(DType type, const Shape& shape) {
  // Extents of 0 are left out of the limit, so that the strides of an empty tensor cannot overflow either.
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) {
    if (extent > kMaxElements / count) fail("a tensor of {} is too large to hold in memory", to_string(type, shape));
    count *= std::max<std::int64_t>(extent, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : count;
}

Array::Array(DType type, Shape shape) : type_(type), shape_(std::move(shape)), size_(count_elements(type_, shape_)) {
  try {
    lines_.resize(bytes() / sizeof(Line) + 1);
  } catch (const std::bad_alloc&) {
    fail("there is not enough memory for a tensor of {}, which takes {} MiB", to_string(type_, shape_), bytes() >> 20);
  }
}

Bits Array::get(std::size_t index) const {
  if (is_packed(type_)) return normalize(type_, load_scalar(DType::U8, data() + index / 2) >> index % 2 * 4);
  return load_scalar(type_, data() + index * size_of(type_));
}

void Array::set(std::size_t index, Bits value) {
  if (!is_packed(type_)) return store_scalar(type_, data() + index * size_of(type_), value);
  const std::size_t shift = index % 2 * 4;
  const Bits other = load_scalar(DType::U8, data() + index / 2) & 0xF0U >> shift;
  store_scalar(DType::U8, data() + index / 2, other | (value & 0xF) << shift);
}

Array Array::converted(DType type) const {
  Array result(type, shape_);
  for (std::size_t i = 0; i < size_; ++i) result.set(i, convert(type, type_, get(i)));
  return result;
}

std::string Array::position(std::size_t index) const {
  Shape subscript(shape_.size());
  for (std::size_t axis = shape_.size(); axis-- > 0; index /= shape_[axis]) subscript[axis] = index % shape_[axis];
  return bracketed(subscript);
}

}  // namespace kiln::tools
