// Loops of reductions that are split over the device, and sunk.

#include "tests/compiler/gpu/lower/every_gpu.h"

namespace kiln::test {
namespace {

using SplitLoops = BackendTest;
INSTANTIATE_TEST_SUITE_P(, SplitLoops, testing::Values("sm_61", "sm_90a", "gfx942", "gfx1100", "cpu", "gpu"),
                         BackendTest::label_of);

TEST_P(SplitLoops, SumColumnsInAnyCountOfParts) {
  const HostTensor x = small_integers(HostTensor(DType::F16, {700, 70}), 1);
  for (const char* schedule : {"@splits=1", "@splits=3", "@splits=200"}) {
    const HostTensor y(DType::F32, {70});
    run_on(GetParam() + schedule, R"(kernel k(x: f16[R, C], out y: f32[C]) {
      parallel c in tiles(C, 64) {
        var total = full(f32, 5, 64)
        for r in tiles(R, 16) { total += sum(x[r, c] + 1, axis = 0) }
        y[c] = total
      }
    })",
           {x, y});
    EXPECT_TRUE(matches(y, [&](At at) {
      double total = 5;
      for (int row = 0; row < 700; ++row) total += x({row, at.i}) + 1;
      return total;
    })) << schedule;
  }
}

TEST_P(SplitLoops, RunInTurnAndShareOutTheLastOnesStores) {
  const HostTensor x = HostTensor(DType::I32, {2, 3001}).randomize(1, -1000, -1);
  std::array<double, 2> peak = {-1000, -1000};
  std::array<double, 2> total = {};
  for (int row = 0; row < 2; ++row) {
    for (int column = 0; column < 3001; ++column) peak[row] = std::max(peak[row], x({row, column}));
    for (int column = 0; column < 3001; ++column) total[row] += x({row, column}) - peak[row];
  }
  for (const char* schedule : {"@splits=1", "@splits=5", "@splits=16"}) {
    const HostTensor y(DType::I32, {2, 3001});
    const HostTensor calls = HostTensor(DType::I32, {2}).fill([](At) { return 0; });
    run_on(GetParam() + schedule, R"(kernel k(x: i32[R, C], out y: i32[R, C], inout calls: i32[R]) {
      parallel r in 0..R {
        var (peak, total) = (i32(-5000), i32(0))
        for c in tiles(C, 256) { peak = max(peak, max(x[r, c])) }
        for c in tiles(C, 128) { total += sum(x[r, c] - peak) }
        atomic_add(calls[r], 1)
        for c in tiles(C, 256) { y[r, c] = x[r, c] * peak + total }
      }
    })",
           {x, y, calls});
    EXPECT_TRUE(matches(y, [&](At at) { return x(at) * peak[at.i] + total[at.i]; })) << schedule;
    EXPECT_TRUE(matches(calls, [](At) { return 1; })) << schedule;
  }
}

}  // namespace
}  // namespace kiln::test
