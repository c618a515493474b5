// Scans over long chains, by look-back and as a loop, with operators that do not commute or that round.

#include <fmt/core.h>

#include <numeric>

#include "tests/compiler/gpu/lower/every_gpu.h"

namespace kiln::test {
namespace {

constexpr const char* kAffine = "fn affine((a1, b1), (a2, b2)) = (a1 * a2, a2 * b1 + b2)\n";

// Odd multipliers, so that no product ever wraps to 0 and forgets what came before.
HostTensor multipliers(const Extents& extents) {
  const HostTensor halves = HostTensor(DType::U32, extents).randomize(1, 0, 1000);
  return HostTensor(DType::U32, extents).fill([&](At at) { return 2 * halves(at) + 1; });
}

HostTensor recurrence(const HostTensor& a, const HostTensor& b, int axis, bool reverse, std::uint32_t initial) {
  const HostTensor h(DType::U32, a.extents());
  const std::int64_t length = a.extents()[axis];
  for (std::int64_t chain = 0; chain < a.extents()[1 - axis]; ++chain) {
    std::uint32_t state = initial;
    for (std::int64_t step = 0; step < length; ++step) {
      const std::int64_t place = reverse ? length - 1 - step : step;
      const At at = axis == 0 ? At{place, chain} : At{chain, place};
      state = static_cast<std::uint32_t>(a.bits(at) * state + b.bits(at));
      h.set_bits(at, state);
    }
  }
  return h;
}

void expect_exact(const std::string& backend, const Extents& extents, const Extents& tile, int axis, bool reverse) {
  const std::string program = kAffine + fmt::format(R"(
    kernel run(a: u32[R, C], b: u32[R, C], out h: u32[R, C]) {{
      parallel r in tiles(R, {}), c in tiles(C, {}) {{
        let (_, state) = scan(affine, (a[r, c], b[r, c]), axis = {}, across = {}, reverse = {}, init = (1, 7))
        h[r, c] = state
      }}
    }})",
                                                    tile[0], tile[1], axis, axis == 0 ? "r" : "c", reverse);
  SCOPED_TRACE(backend + program);
  const HostTensor a = multipliers(extents);
  const HostTensor b = HostTensor(DType::U32, extents).randomize(2, 0, 1000);
  const HostTensor h(DType::U32, extents);
  run_on(backend, program, {a, b, h});
  EXPECT_TRUE(matches(h, recurrence(a, b, axis, reverse, 7).values()));
}

using LongScans = BackendTest;
INSTANTIATE_TEST_SUITE_P(, LongScans, testing::Values("sm_50", "sm_90a", "gfx942", "gfx1100", "gpu"),
                         BackendTest::label_of);

TEST_P(LongScans, ReachEveryLevelOfTheLookBack) {
  expect_exact(GetParam() + "@carry_across=0", {1, 2100 * 3 - 1}, {1, 3}, 1, false);
  expect_exact(GetParam() + "@carry_across=0", {600 * 2 - 1, 64}, {2, 64}, 0, true);
}

// Equal rows take turns differently, so an order of sums that hung on timing would set them apart.
TEST_P(LongScans, RoundAlikeAtEveryLevelWhateverTheTiming) {
  const HostTensor row = HostTensor(DType::F32, {2100 * 3 - 1}).randomize(1, 0, 1);
  const HostTensor x = HostTensor(DType::F32, {3, row.extents()[0]}).fill([&](At at) { return row(at.j); });
  const HostTensor y(DType::F32, x.extents());
  run_on(GetParam() + "@carry_across=0", R"(
    kernel run(x: f32[R, L], out y: f32[R, L]) {
      parallel r in 0..R, l in tiles(L, 3) { y[r, l] = cumsum(x[r, l], axis = 0, across = l) }
    })",
         {x, y});
  const std::vector<double> terms = row.values();
  const double total = std::accumulate(terms.begin(), terms.end(), 0.0);
  EXPECT_NEAR(y(0, std::ssize(terms) - 1), total, 1e-5 * total);
  EXPECT_TRUE(matches(y, [&](At at) { return y(0, at.j); }));
}

TEST_P(LongScans, GiveOneAnswerUnderEverySchedule) {
  for (const char* schedule :
       {"@warps=1 carry_across=0", "@warps=4 carry_across=0 scan_lanes=4", "@warps=4 carry_across=0 stages=2",
        "@warps=4 carry_across=1 stages=1", "@warps=4 carry_across=1 stages=2"}) {
    for (const bool reverse : {false, true}) {
      expect_exact(GetParam() + schedule, {3, 5000}, {2, 1024}, 1, reverse);
      expect_exact(GetParam() + schedule, {300, 44}, {48, 32}, 0, reverse);
    }
  }
}

// In one warp, a tile of 20 rows has registers that hold only padding.
TEST_P(LongScans, PassOnNothingOfThePadding) {
  const HostTensor x = small_integers(HostTensor(DType::F32, {66, 6}), 1);
  const HostTensor y(DType::F32, x.extents());
  run_on(GetParam() + "@warps=1", R"(
    kernel run(x: f32[R, 6], out y: f32[R, 6]) {
      parallel r in tiles(R, 20) { y[span(r.start, 20), :] = cumsum(x[r, :] + 3, axis = 0, across = r) }
    })",
         {x, y});
  EXPECT_TRUE(matches(y, [&](At at) {
    double total = 0;
    for (std::int64_t row = 0; row <= at.i; ++row) total += x(row, at.j) + 3;
    return total;
  }));
}

}  // namespace
}  // namespace kiln::test
