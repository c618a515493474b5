// The built-in functions that are written in the language.

#include <array>
#include <numbers>
#include <numeric>

#include "tests/language/common.h"

namespace kiln::test {
namespace {

using enum DType;
using Prelude = BackendTest;
KILN_ON_EVERY_BACKEND(Prelude);

// With many ties, and for floats some of every special value.
HostTensor awkward(DType type, const Extents& extents) {
  HostTensor x = whole(type, extents);
  const Values plain = x.values();
  if (!is_float(type)) return x;
  return x.fill([&](At at) {
    const Int n = at.i * extents[1] + at.j;
    return at.i == 0     ? -1 - std::abs(plain[n])
           : n % 13 == 5 ? kNan
           : n % 11 == 0 ? kInf
           : n % 7 == 0  ? -kInf
                         : plain[n];
  });
}

std::vector<Int> order_of_row(const HostTensor& x, Int row, bool descending) {
  std::vector<Int> order(x.extents()[1]);
  std::iota(order.begin(), order.end(), 0);
  const auto is_less = [](double a, double b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
  std::ranges::stable_sort(
      order, [&](Int a, Int b) { return descending ? is_less(x(row, b), x(row, a)) : is_less(x(row, a), x(row, b)); });
  return order;
}

TEST_P(Prelude, SortsStablyAndLeavesPaddingLast) {
  for (const auto& [type, descending] : {std::pair{F16, false}, {F32, true}, {I64, true}, {U8, false}}) {
    const HostTensor x = awkward(type, {3, 11});
    HostTensor alone(type, {3, 11});
    HostTensor places(I32, {3, 11});
    HostTensor counts(I32, {3});
    run(fmt::format(R"(
kernel k<T>(x: T[R, C], out alone: T[R, C], out places: i32[R, C], out counts: i32[R]) {{
  parallel r in tiles(R, 2), c in tiles(C, 13) {{
    alone[r, c] = transpose(sort(transpose(x[r, c]), axis = 0, descending = {0}))
    let sorted = sort((key = x[r, c], place = iota(13)), descending = {0})
    places[r, c] = sorted.place
    if c.start == 0 {{ counts[r] = sum(sorted.place + 1, axis = 1) }}
  }}
}})",
                    descending),
        {x, alone, places, counts});
    EXPECT_TRUE(matches(places, [&](At at) { return real(order_of_row(x, at.i, descending)[at.j]); }));
    EXPECT_TRUE(matches(alone, [&](At at) { return x(at.i, order_of_row(x, at.i, descending)[at.j]); }));
    EXPECT_TRUE(matches(counts, {66, 66, 66}));
  }
}

TEST_P(Prelude, SortLeavesOutThePaddingOfAnyItem) {
  const HostTensor x = list(I32, {1, 2, 3, 4, 5});
  HostTensor y(I32, {5});
  run("kernel k(x: i32[L], out y: i32[L]) { parallel l in tiles(L, 8) { y[l] = sort((-iota(8), x[l]))[1] } }", {x, y});
  EXPECT_TRUE(matches(y, {5, 4, 3, 2, 1}));
}

TEST_P(Prelude, SortsARowThatSeveralWarpsHold) {
  const HostTensor x = HostTensor(I32, {1, 256}).randomize(1, -99, 99);
  HostTensor y(I32, {1, 256});
  run("kernel k(x: i32[1, 256], out y: i32[1, 256]) { parallel _ in 0..1 { y[0, :] = sort(x[0, :]) } }", {x, y});
  Values expected = x.values();
  std::ranges::sort(expected);
  EXPECT_TRUE(matches(y, expected));
}

TEST_P(Prelude, FlipsAnyAxisOfAnyExtent) {
  const HostTensor x = HostTensor(F16, {3, 8, 5}).randomize(1);
  HostTensor y(F16, {3, 8, 5});
  run(R"(kernel k(x: f16[3, 8, 5], out y: f16[3, 8, 5]) {
    parallel _ in 0..1 { y[:, :, :] = flip(flip(x[:, :, :]), axis = 1) } })",
      {x, y});
  EXPECT_TRUE(matches(y, [&](At at) { return x(at.i, 7 - at.j, 4 - at.k); }));
}

TEST_P(Prelude, FindsTheFirstExtremeOrNanAmongLivePositions) {
  const HostTensor x = awkward(F32, {3, 21});
  HostTensor y(I32, {3, 3});
  run(R"(kernel k(x: f32[R, C], out y: i32[R, 3]) {
    parallel r in 0..R, c in tiles(C, 32) { if c.start == 0 { y[r, 0..2] = [argmax(x[r, c]), argmin(-x[r, c], 0)] } }
    parallel r in tiles(R, 2), c in tiles(C, 8) {
      let place = argmax(x[r, c], axis = 1, across = c)
      if c.start == 0 { y[r, 2] = place }
    }
  })",
      {x, y});
  EXPECT_TRUE(matches(y, [&](At at) { return real(order_of_row(x, at.i, true)[0]); }));
}

TEST_P(Prelude, MeansAndQuantifiersCountOnlyLivePositions) {
  const HostTensor x = HostTensor(I32, {3, 21}).randomize(1, 1, 50);
  HostTensor y(F32, {4, 3});
  run(R"(kernel k(x: i32[R, C], out y: f32[4, R]) {
    parallel r in tiles(R, 4), c in tiles(C, 32) {
      let v = x[r, c]
      if c.start == 0 { y[0..3, r] = [mean(v, axis = 1), mean(v) + all(v, 1), any(v == 0, axis = -1) + 2.0 * any(v > 0)] }
    }
    parallel r in 0..R, c in tiles(C, 8) {
      let whole = mean(x[r, c], across = c)
      if c.start == 0 { y[3, r] = whole }
    }
  })",
      {x, y});
  const auto mean = [&](Int row) { return total(21, [&](Int c) { return x(row, c); }) / 21; };
  const double of_all = total(3, mean) / 3;
  EXPECT_TRUE(matches(y, [&](At at) { return at.i == 1 ? of_all + 1 : at.i == 2 ? 2 : mean(at.j); }, 1e-6));
}

TEST_P(Prelude, PowHasTheSpecialCasesOfC) {
  const HostTensor x = list(F32, {0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 7.25, kInf, -kInf, kNan});
  HostTensor y(F32, {15, 14});
  run(R"(kernel k(x: f32[14], out y: f32[15, 14]) {
    parallel _ in 0..1 { (y[0..14, :], y[14, :]) = (pow(x[:], x[:, None]), pow(x[:], 7)) } })",
      {x, y});
  EXPECT_TRUE(matches(y, [&](At at) { return std::pow(x(at.j), at.i < 14 ? x(at.i) : 7); }, 1e-5));
}

TEST_P(Prelude, CountsBitsClampsAndClassifies) {
  const HostTensor n = list(I64, {0, -1, 255, -256, 0x7000'0001'0003});
  const HostTensor x = list(BF16, {kNan, -kInf, 9, -9, 0.5});
  HostTensor y(F32, {4, 5});
  run(R"(kernel k(n: i64[5], x: bf16[5], out y: f32[4, 5]) {
    parallel _ in 0..1 {
      y[:, :] = [popcount(n[:]), popcount(i8(n[:])), isnan(x[:]) + 2 * isinf(x[:]), clamp(x[:], -1, 2)]
    } })",
      {n, x, y});
  EXPECT_TRUE(matches(y, {0, 64, 8, 56, 6, 0, 8, 8, 0, 2, 1, 2, 0, 0, 0, kNan, -1, 2, -1, 0.5}));
}

// The known answers that Philox's authors publish with Random123.
TEST_P(Prelude, PhiloxGivesThePublishedVectors) {
  const double ones = 0xffffffff;
  const HostTensor x = HostTensor(U32, {3, 6})
                           .fill({0, 0, 0, 0, 0, 0, ones, ones, ones, ones, ones, ones, 0x243f6a88, 0x85a308d3,
                                  0x13198a2e, 0x03707344, 0xa4093822, 0x299f31d0});
  HostTensor y(U32, {3, 4});
  run(R"(kernel k(x: u32[3, 6], out y: u32[3, 4]) {
    parallel _ in 0..1 {
      (y[:, 0], y[:, 1], y[:, 2], y[:, 3]) = philox((x[:, 0], x[:, 1], x[:, 2], x[:, 3]), (x[:, 4], x[:, 5]))
    } })",
      {x, y});
  EXPECT_TRUE(matches(y, {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8, 0x408f276d, 0x41c83b0e, 0xa20bc7c6,
                          0x6d5451fd, 0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST_P(Prelude, RandomNumbersHaveTheSameBitsOnEveryTargetAndTiling) {
  const auto draw = [](const std::string& backend, int tile) {
    std::array results = {HostTensor(U32, {1000}), HostTensor(F32, {1000}), HostTensor(F32, {1000})};
    run_on(backend,
           fmt::format(R"(kernel k(out bits: u32[L], out flat: f32[L], out bell: f32[L]) {{
             parallel l in tiles(L, {}) {{
               (bits[l], flat[l], bell[l]) = (random_bits(0, index(l)), uniform(0, index(l)), normal(0, index(l)))
             }} }})",
                       tile),
           {results[0], results[1], results[2]});
    return results;
  };
  const std::array expected = draw("interpreter", 7);
  const std::array actual = draw(GetParam(), 512);
  for (std::size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(matches_bits(actual[i], [&](At at) { return expected[i].bits(at); })) << i;

  const HostTensor& bits = expected[0];
  EXPECT_EQ((Values{bits(0), bits(1), bits(2), bits(3)}), (Values{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_TRUE(matches(actual[1], [&](At at) { return std::floor(bits(at) / 256) / (1 << 24); }));
  const auto box_muller = [&](At at) {
    const double angle = 2 * std::numbers::pi * std::ldexp(bits(at.i | 1), -32);
    return std::sqrt(-2 * std::log(std::ldexp(bits(at.i & ~1), -32))) *
           (at.i % 2 == 0 ? std::cos(angle) : std::sin(angle));
  };
  EXPECT_TRUE(matches(actual[2], box_muller, 2e-6));
}

}  // namespace
}  // namespace kiln::test
