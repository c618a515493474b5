#pragma once

// Reverse-mode differentiation in float64, so that a reference states only what the forward pass means.

#include <algorithm>
#include <cmath>
#include <optional>

#include "tests/support/backend.h"

namespace kiln::test::tape {

/// Each number is worked out from at most two earlier ones. The first stands for every constant.
struct Entry {
  std::array<std::size_t, 2> sources = {};
  std::array<double, 2> slopes = {};
  double gradient = 0;
};
inline std::vector<Entry> entries;

struct Real {
  double value = 0;
  std::size_t entry = 0;

  Real(double constant = 0) : value(constant) {}  // NOLINT(google-explicit-constructor)
  Real(double result, Entry made) : value(result), entry(entries.size()) { entries.push_back(made); }
};

inline Real operator+(Real a, Real b) { return {a.value + b.value, {{a.entry, b.entry}, {1, 1}}}; }
inline Real operator-(Real a, Real b) { return {a.value - b.value, {{a.entry, b.entry}, {1, -1}}}; }
inline Real operator*(Real a, Real b) { return {a.value * b.value, {{a.entry, b.entry}, {b.value, a.value}}}; }
inline Real exp(Real x) { return {std::exp(x.value), {{x.entry}, {std::exp(x.value)}}}; }
inline Real log1p(Real x) { return {std::log1p(x.value), {{x.entry}, {1 / (1 + x.value)}}}; }
inline Real pow(Real x, double n) { return {std::pow(x.value, n), {{x.entry}, {n * std::pow(x.value, n - 1)}}}; }
inline Real silu(Real x) { return x * pow(1 + exp(0 - x), -1); }

using MaybeTensor = std::optional<HostTensor>;

inline Given given(const MaybeTensor& tensor) { return tensor ? Given(*tensor) : Given(absent); }

/// A tensor of `Real`s, which start as those of `source`, or as zeros.
class Reals {
 public:
  explicit Reals(Extents extents, const MaybeTensor& source = {}) : extents_(std::move(extents)) {
    extents_.resize(4, 1);
    all_.resize(extents_[0] * extents_[1] * extents_[2] * extents_[3]);
    for (std::int64_t i = 0; i < std::ssize(all_); ++i) all_[i] = {source ? (*source)(source->position(i)) : 0, {}};
  }
  explicit Reals(const HostTensor& source) : Reals(source.extents(), source) {}

  Real& operator()(std::int64_t i, std::int64_t j = 0, std::int64_t k = 0, std::int64_t l = 0) {
    return all_.at(((i * extents_[1] + j) * extents_[2] + k) * extents_[3] + l);
  }

  void add_gradients(const MaybeTensor& source) const {
    for (std::int64_t i = 0; source && i < std::ssize(all_); ++i) {
      entries[all_[i].entry].gradient += (*source)(source->position(i));
    }
  }
  std::vector<double> values() const {
    return each([](Real x) { return x.value; });
  }
  std::vector<double> gradients() const {
    return each([](Real x) { return entries[x.entry].gradient; });
  }

 private:
  std::vector<double> each(double (*of)(Real)) const {
    std::vector<double> numbers(all_.size());
    std::ranges::transform(all_, numbers.begin(), of);
    return numbers;
  }

  Extents extents_;
  std::vector<Real> all_;
};

inline void start() { entries.assign(1, {}); }

inline void run_backwards() {
  for (std::size_t i = entries.size() - 1; i > 0; --i) {
    const Entry& entry = entries[i];
    for (const int side : {0, 1}) entries[entry.sources[side]].gradient += entry.slopes[side] * entry.gradient;
  }
}

/// Whether every error is within `tolerance` times the largest finite magnitude that is expected, and the same elements
/// are finite. An absent output passes.
inline testing::AssertionResult is_close(const MaybeTensor& actual, const std::vector<double>& expected,
                                         double tolerance) {
  double scale = 0;
  for (const double value : expected) scale = std::max(scale, std::isfinite(value) ? std::abs(value) : 0);
  for (std::int64_t i = 0; actual && i < actual->count(); ++i) {
    const double value = (*actual)(actual->position(i));
    if (std::isfinite(expected.at(i)) ? std::abs(value - expected[i]) <= tolerance * scale : !std::isfinite(value))
      continue;
    return testing::AssertionFailure() << "element " << i << " is " << value << ", not " << expected[i]
                                       << ", on a scale of " << scale;
  }
  return testing::AssertionSuccess();
}

/// A few roundings to the type; for f32 and f64, the errors of sums and of approximate functions.
inline double tolerance_of(DType type) {
  return type == DType::F64 ? 1e-13 : type == DType::F32 ? 2e-5 : type == DType::F16 ? 2e-3 : 1.6e-2;
}

/// The type of the sums of data of `type`.
inline DType sum_type(DType type) { return type == DType::F64 ? DType::F64 : DType::F32; }

inline void set(const HostTensor& tensor, At at, double value) {
  tensor.set_bits(at, from_double(tensor.type(), value));
}

inline void multiply(HostTensor tensor, double factor) {
  tensor.fill([&](At at) { return tensor(at) * factor; });
}

/// A copy of the positions from `first` to `end` along axis 1 or 2.
inline HostTensor part_of(const HostTensor& whole, int axis, std::int64_t first, std::int64_t end,
                          Strides strides = Strides::Shifted) {
  Extents extents = whole.extents();
  extents[axis] = end - first;
  return HostTensor(whole.type(), extents, strides).fill([&](At at) {
    (axis == 1 ? at.j : at.k) += first;
    return whole(at);
  });
}

inline void put_part(const HostTensor& whole, int axis, std::int64_t first, const HostTensor& part) {
  for (std::int64_t i = 0; i < part.count(); ++i) {
    At at = part.position(i);
    (axis == 1 ? at.j : at.k) += first;
    whole.set_bits(at, part.bits(part.position(i)));
  }
}

}  // namespace kiln::test::tape
