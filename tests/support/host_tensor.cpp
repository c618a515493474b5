#include "tests/support/host_tensor.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <new>
#include <random>

#include "runtime/types/scalar_text.h"

namespace kiln::test {
namespace {

constexpr std::size_t kAlignment = 256;
constexpr std::int64_t kMargin = 256;  // elements on each side, where a stray store shows
constexpr int kMismatchesShown = 8;

std::array<std::int64_t, 4> coordinates(At at) { return {at.i, at.j, at.k, at.l}; }

Extents strides_for(DType type, const Extents& extents, Strides kind) {
  Extents strides(extents.size());
  std::int64_t step = kind == Strides::Spread ? 2 : 1;
  for (std::size_t n = 0; n < extents.size(); ++n) {
    const std::size_t axis = kind == Strides::Columns ? n : extents.size() - 1 - n;
    strides[axis] = kind == Strides::Reversed ? -step : step;
    step *= std::max<std::int64_t>(extents[axis], 1);
    if (n == 0 && kind == Strides::Padded) step += 2;
    if (n == 0 && kind == Strides::Aligned) step += -step & (16 / size_of(type) - 1);
  }
  return strides;
}

// The elements from the lowest address to the highest.
std::int64_t reach(const Extents& extents, const Extents& strides) {
  std::int64_t elements = 1;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    elements += std::max<std::int64_t>(extents[axis] - 1, 0) * std::abs(strides[axis]);
  }
  return elements;
}

// `complaint` gives nothing for an element that is right.
testing::AssertionResult compare(const HostTensor& actual,
                                 const std::function<std::string(At, std::int64_t)>& complaint) {
  std::string report;
  std::int64_t wrong = 0;
  for (std::int64_t n = 0; n < actual.count(); ++n) {
    const At at = actual.position(n);
    const std::string text = complaint(at, n);
    if (text.empty() || ++wrong > kMismatchesShown) continue;
    std::string where;
    for (std::size_t axis = 0; axis < actual.extents().size(); ++axis)
      where += fmt::format("[{}]", coordinates(at)[axis]);
    report += fmt::format("\n  {} is {}, not {}", where, format_scalar(actual.type(), actual.bits(at)), text);
  }
  if (wrong == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << fmt::format("{} of {} elements are wrong:{}", wrong, actual.count(), report);
}

std::string complain(double actual, double expected, double tolerance) {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected))) return {};
  if (std::isfinite(expected) && std::abs(actual - expected) <= tolerance * (1 + std::abs(expected))) return {};
  return fmt::format("{}", expected);
}

}  // namespace

// NOLINTNEXTLINE(cppcoreguidelines-no-malloc): only calloc leaves untouched pages unmapped
Buffer::Buffer(std::size_t size) : allocation(std::calloc(size + kAlignment, 1), std::free), size(size) {
  void* start = allocation.get();
  if (start == nullptr) throw std::bad_alloc();
  std::size_t space = size + kAlignment;
  data = static_cast<std::byte*>(std::align(kAlignment, size, start, space));
}

HostTensor::HostTensor(DType type, Extents extents, Extents strides, Buffer buffer, std::int64_t origin)
    : type_(type),
      extents_(std::move(extents)),
      strides_(std::move(strides)),
      buffer_(std::move(buffer)),
      origin_(origin) {}

HostTensor::HostTensor(DType type, Extents extents, Strides strides)
    : type_(type),
      extents_(std::move(extents)),
      strides_(strides_for(type, extents_, strides)),
      buffer_(static_cast<std::size_t>((reach(extents_, strides_) + 2 * kMargin) * size_of(type))),
      origin_(kMargin + (strides == Strides::Shifted    ? 1
                         : strides == Strides::Reversed ? reach(extents_, strides_) - 1
                                                        : 0)),
      owns_gaps_(true) {
  std::memset(buffer_.data, 0xFF, buffer_.size);
}

HostTensor HostTensor::sparse(DType type, Extents extents, Extents strides) {
  Buffer buffer(static_cast<std::size_t>(reach(extents, strides) * size_of(type)));
  return {type, std::move(extents), std::move(strides), std::move(buffer), 0};
}

HostTensor HostTensor::view_of(Extents extents, Extents strides, std::int64_t offset) const {
  return {type_, std::move(extents), std::move(strides), buffer_, origin_ + offset};
}

HostTensor& HostTensor::fill(const Rule& rule) {
  for (std::int64_t n = 0; n < count(); ++n) set_bits(position(n), from_double(type_, rule(position(n))));
  return *this;
}

HostTensor& HostTensor::fill(const std::vector<double>& values) {
  return fill([&, next = std::size_t{0}](At) mutable { return values.at(next++); });
}

HostTensor& HostTensor::randomize(std::uint64_t seed, double lowest, double highest) {
  std::mt19937_64 engine(seed);
  return fill([&](At) {
    const double fraction = std::ldexp(static_cast<double>(engine() >> 11), -53);
    return is_float(type_) ? lowest + fraction * (highest - lowest)
                           : std::floor(lowest + fraction * (highest - lowest + 1));
  });
}

std::int64_t HostTensor::count() const {
  std::int64_t count = 1;
  for (const std::int64_t extent : extents_) count *= extent;
  return count;
}

At HostTensor::position(std::int64_t row_major_index) const {
  std::array<std::int64_t, 4> at = {};
  for (std::size_t axis = extents_.size(); axis-- > 0;) {
    at.at(axis) = row_major_index % extents_[axis];
    row_major_index /= extents_[axis];
  }
  return {at[0], at[1], at[2], at[3]};
}

bool HostTensor::contains(At at) const {
  for (std::size_t axis = 0; axis < extents_.size(); ++axis) {
    if (coordinates(at)[axis] < 0 || coordinates(at)[axis] >= extents_[axis]) return false;
  }
  return true;
}

std::byte* HostTensor::address(At at) const {
  std::int64_t offset = origin_;
  for (std::size_t axis = 0; axis < extents_.size(); ++axis) offset += coordinates(at)[axis] * strides_[axis];
  return buffer_.data + offset * size_of(type_);
}

std::vector<double> HostTensor::values() const {
  std::vector<double> values;
  for (std::int64_t n = 0; n < count(); ++n) values.push_back((*this)(position(n)));
  return values;
}

View HostTensor::view() const { return kiln::view(address({}), type_, extents_, strides_); }

bool HostTensor::has_clean_gaps() const {
  if (!owns_gaps_) return true;
  std::vector<std::byte> rest(buffer_.data, buffer_.data + buffer_.size);
  for (std::int64_t n = 0; n < count(); ++n) {
    std::fill_n(rest.begin() + (address(position(n)) - buffer_.data), size_of(type_), std::byte{0xFF});
  }
  return std::ranges::count(rest, std::byte{0xFF}) == std::ssize(rest);
}

testing::AssertionResult matches(const HostTensor& actual, const Rule& expected, double tolerance) {
  return compare(actual, [&](At at, std::int64_t) { return complain(actual(at), expected(at), tolerance); });
}

testing::AssertionResult matches(const HostTensor& actual, const std::vector<double>& expected, double tolerance) {
  if (std::ssize(expected) != actual.count()) {
    return testing::AssertionFailure() << fmt::format("it has {} elements, not {}", actual.count(), expected.size());
  }
  return compare(actual, [&](At at, std::int64_t n) { return complain(actual(at), expected[n], tolerance); });
}

testing::AssertionResult matches_bits(const HostTensor& actual, const std::function<Bits(At)>& expected) {
  return compare(actual, [&](At at, std::int64_t) {
    const Bits wanted = normalize(actual.type(), expected(at));
    return actual.bits(at) == wanted ? std::string() : format_scalar(actual.type(), wanted);
  });
}

Extents row_major_strides(const Extents& extents) {
  Extents strides(extents.size(), 1);
  for (std::size_t axis = extents.size() - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * extents[axis];
  return strides;
}

HostTensor untouched(DType type, const Extents& extents) {
  return HostTensor::sparse(type, extents, row_major_strides(extents));
}

}  // namespace kiln::test
