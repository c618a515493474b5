#include "compiler/gpu/sim/matrix_sums.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <type_traits>

namespace kiln::gpu::sim {
namespace {

using enum Adder::Kind;
using Unit = inst::MatrixUnit;

struct Row {
  Unit unit;
  int first_version;  // The row serves this target and later ones, up to the next row for the same operands.
  int operand_bytes;
  Adder adder;
};

// TF32 has 4 bytes. What has no row is a chain of FMAs: MFMA on f32 is one, and WMMA has no published measurements.
// clang-format off
constexpr auto kRows = std::to_array<Row>({
  {Unit::Mma,     70, 2, {Truncated,  4, 23}},
  {Unit::Mma,     75, 2, {Truncated,  8, 24}},
  {Unit::Mma,     80, 4, {Truncated,  4, 24}},
  {Unit::Mma,     89, 1, {Truncated, 16, 13, 13}},
  {Unit::Mma,     90, 1, {Truncated, 32, 13, 13}},
  {Unit::Mma,     90, 2, {Truncated, 16, 25}},
  {Unit::Mma,     90, 4, {Truncated,  8, 25}},
  {Unit::Mma,    100, 1, {Truncated, 32, 25}},
  {Unit::Mfma, 0x908, 2, {Rounded,    4}},
  {Unit::Mfma, 0x90a, 2, {Flushed,    4}},
  {Unit::Mfma, 0x940, 2, {Floored,    8, 24}},
});
// clang-format on

// The sums work on this many columns at once, in loops that the host's compiler vectorises. GCC is told not to
// unroll the hottest, or it vectorises along k instead, at half the speed.
constexpr int kColumns = 8;
template <typename T>
using Columns = std::array<T, kColumns>;

constexpr int kMostOfA = 16 * 64;
constexpr int kMostOfB = 64 * 256;
constexpr std::int16_t kExponentOfZero = -1000;

int lowest_exponent_of(DType type) {
  if (type == DType::F8E4M3) return -6;
  return type == DType::F16 || type == DType::F8E5M2 ? -14 : -126;
}

/// A subnormal counts as having its type's lowest exponent.
std::int16_t exponent_of(float x, int lowest = -126) {
  const auto bits = static_cast<std::int32_t>(std::bit_cast<std::uint32_t>(x) << 1 >> 1);
  return static_cast<std::int16_t>(bits == 0 ? kExponentOfZero : std::max((bits >> 23) - 127, lowest));
}

template <typename Real>
Real power_of_two(int exponent) {
  using Word = std::conditional_t<sizeof(Real) == 4, std::uint32_t, std::uint64_t>;
  using Limits = std::numeric_limits<Real>;
  return std::bit_cast<Real>(static_cast<Word>(exponent + Limits::max_exponent - 1) << (Limits::digits - 1));
}

float flush(float x, int lowest_exponent = -126) {
  const auto bits = std::bit_cast<std::int32_t>(x);
  return std::bit_cast<float>((bits >> 23 & 0xFF) - 127 < lowest_exponent ? 0 : bits);
}

float truncated(double x, int fraction_bits) {
  return static_cast<float>(std::bit_cast<double>(std::bit_cast<Bits>(x) & ~Bits{0} << (52 - fraction_bits)));
}

/// `c` plus `units` of 2^(exponent - 24). They keep 24 and 32 bits below the larger, and their sum keeps 32 in all.
float add_rounding_down(float c, std::int64_t units, int exponent) {
  const int c_exponent = std::max<int>(exponent_of(c), -126);
  const int top = std::max(exponent, c_exponent);
  const auto c_units = static_cast<std::int64_t>(c * power_of_two<double>(24 - c_exponent));
  const std::int64_t sum =
      (units * 256 >> std::min(top - exponent, 63)) + (c_units >> std::min(top - c_exponent, 63)) * 256;
  const int dropped = static_cast<int>(std::bit_width(static_cast<Bits>(std::abs(sum)) >> 32));
  return static_cast<float>(static_cast<double>(sum >> dropped) * power_of_two<double>(top - 32 + dropped));
}

class Sums {
 public:
  Sums(const Adder& adder, const inst::Mma& shape, const float* a, const float* b)
      : adder_(adder), shape_(shape), group_(std::min(adder.group, shape.k)), a_(a), b_(b) {}

  void add_to(float* d) {
    if (adder_.kind == Rounded) return for_each_group<&Sums::add_rounded>(d);
    if (adder_.kind == Flushed) return for_each_group<&Sums::add_flushed>(d);
    const auto range_of = [&](DType type) { return shape_.is_scaled ? DType::F32 : type; };
    const bool a_is_moderate = find_exponents(a_, shape_.m * shape_.k, range_of(shape_.a_type), a_exponents_.data());
    const bool b_is_moderate = find_exponents(b_, shape_.k * shape_.n, range_of(shape_.b_type), b_exponents_.data());
    int extreme_sums = 0;
    for (int i = 0; i < shape_.m * shape_.n; ++i) extreme_sums += is_outside(exponent_of(d[i]), 100);
    if (a_is_moderate && b_is_moderate && extreme_sums == 0) return for_each_group<&Sums::add_aligned<float>>(d);
    for_each_group<&Sums::add_aligned<double>>(d);
  }

 private:
  static int is_outside(std::int16_t exponent, int bound) {
    return int{exponent > bound} | (int{exponent < -bound} & int{exponent != kExponentOfZero});
  }

  /// Says whether the values are so far from the ends of the range that `float` holds every step exactly.
  static bool find_exponents(const float* values, int count, DType type, std::int16_t* exponents) {
    const int lowest = lowest_exponent_of(type);
    int extremes = 0;
    for (int i = 0; i < count; ++i) {
      exponents[i] = exponent_of(values[i], lowest);
      extremes += is_outside(exponents[i], 36);
    }
    return extremes == 0;
  }

  /// `kAdd` takes the accumulators, and where the group starts in A and in B.
  template <auto kAdd>
  void for_each_group(float* d) const {
    for (int k = 0; k < shape_.k; k += group_) {
      for (int row = 0; row < shape_.m; ++row) {
        for (int column = 0; column < shape_.n; column += kColumns)
          (this->*kAdd)(d + row * shape_.n + column, row * shape_.k + k, k * shape_.n + column);
      }
    }
  }

  Columns<double> sums_in_f64(const float* c, int a, int b) const {
    Columns<double> sums;
    std::copy_n(c, kColumns, sums.begin());
    for (int k = 0; k < group_; ++k) {
#pragma GCC unroll 1
      for (int j = 0; j < kColumns; ++j) sums[j] += double{a_[a + k]} * b_[b + k * shape_.n + j];
    }
    return sums;
  }

  void add_rounded(float* c, int a, int b) const {
    std::ranges::transform(sums_in_f64(c, a, b), c, [](double sum) { return static_cast<float>(sum); });
  }

  void add_flushed(float* __restrict c, int a, int b) const {
    const int lowest = lowest_exponent_of(shape_.a_type);
    for (int j = 0; j < kColumns; ++j) {
      const auto product = [&](int k) {
        return flush(flush(a_[a + k], lowest) * flush(b_[b + k * shape_.n + j], lowest));
      };
      c[j] = flush(flush(c[j]) + flush(flush(product(0) + product(1)) + flush(product(2) + product(3))));
    }
  }

  /// Aligning a term is scaling it so that the last bit which it keeps is 1, and converting it to an integer.
  template <typename Real>
  void add_aligned(float* __restrict c, int a, int b) const {
    constexpr bool kIsModerate = std::is_same_v<Real, float>;
    const auto units_in = [](Real x) { return static_cast<std::int32_t>(kIsModerate || std::isfinite(x) ? x : 0); };
    const bool aligns_c = adder_.kind == Truncated;
    const int bits = adder_.aligned_bits;

    Columns<std::int16_t> top;
    top.fill(static_cast<std::int16_t>(kIsModerate ? -100 : aligns_c ? -108 - bits : -300));
    for (int j = 0; aligns_c && j < kColumns; ++j) top[j] = std::max(top[j], exponent_of(c[j]));
    for (int k = 0; k < group_; ++k) {
      const std::int16_t* exponents = &b_exponents_[b + k * shape_.n];
#pragma GCC unroll 1
      for (int j = 0; j < kColumns; ++j)
        top[j] = std::max(top[j], static_cast<std::int16_t>(a_exponents_[a + k] + exponents[j]));
    }
    Columns<Real> scale;
    for (int j = 0; j < kColumns; ++j) scale[j] = power_of_two<Real>(bits - top[j]);

    Columns<double> units = {};
    for (int j = 0; aligns_c && j < kColumns; ++j) units[j] = units_in(c[j] * scale[j]);
    for (int first = 0; first < group_; first += 16) {  // More terms could overflow 32 bits.
      Columns<std::int32_t> part = {};
      for (int k = first; k < std::min(first + 16, group_); ++k) {
        const float* values = b_ + b + k * shape_.n;
#pragma GCC unroll 1
        for (int j = 0; j < kColumns; ++j) part[j] += units_in(Real{a_[a + k]} * values[j] * scale[j]);
      }
      for (int j = 0; j < kColumns; ++j) units[j] += part[j];
    }

    if (kIsModerate && aligns_c) {
      for (int j = 0; j < kColumns; ++j)
        c[j] = truncated(units[j] * power_of_two<Real>(top[j] - bits), adder_.result_bits);
      return;
    }
    const Columns<double> plain = kIsModerate ? Columns<double>{} : sums_in_f64(c, a, b);
    for (int j = 0; j < kColumns; ++j) {
      if (!std::isfinite(plain[j])) {
        c[j] = static_cast<float>(plain[j]);
      } else if (aligns_c) {
        const double sum = units[j] * power_of_two<double>(top[j] - bits);
        c[j] = truncated(std::trunc(sum * 0x1p149) * 0x1p-149, adder_.result_bits);  // A subnormal has fewer bits.
      } else {
        c[j] = add_rounding_down(c[j], static_cast<std::int64_t>(units[j]), top[j]);
      }
    }
  }

  const Adder& adder_;
  const inst::Mma& shape_;
  int group_;
  const float* a_;
  const float* b_;
  std::array<std::int16_t, kMostOfA> a_exponents_;
  std::array<std::int16_t, kMostOfB> b_exponents_;
};

}  // namespace

Adder adder_of(const Target& target, const inst::Mma& shape) {
  Adder adder;
  for (const Row& row : kRows) {
    if (row.unit == shape.unit && row.operand_bytes == size_of(shape.a_type) && row.first_version <= target.version)
      adder = row.adder;
  }
  return adder;
}

void add_products(const Adder& adder, const inst::Mma& shape, const float* a, const float* b, float* d) {
  Sums(adder, shape, a, b).add_to(d);
}

}  // namespace kiln::gpu::sim
