// Loops whose loads run ahead although they are gathered or end early, and consumers that take turns.

#include <cmath>

#include "tests/compiler/gpu/lower/every_gpu.h"

namespace kiln::test {
namespace {

using enum DType;
using Pipelines = BackendTest;
INSTANTIATE_TEST_SUITE_P(, Pipelines, testing::Values("sm_80", "sm_90a", "gfx942", "gpu"), BackendTest::label_of);

TEST_P(Pipelines, LeaveOutWhatLiesPastASpanThatEndsBeforeItsTensor) {
  for (const int end : {0, 64, 203}) {
    const HostTensor a = small_integers(HostTensor(F16, {128, 256}), 1);
    const HostTensor b = small_integers(HostTensor(F16, {256, 96}), 2);
    a.view_of({128, 256 - end}, {256, 1}, end).fill([](At) { return NAN; });
    b.view_of({256 - end, 96}, {96, 1}, end * 96).fill([](At) { return NAN; });
    for (const char* schedule : {"@warps=8 stages=2 producer=1 cluster=1", "@warps=4 stages=2 producer=1 cluster=2"}) {
      const HostTensor c(F32, {128, 96});
      run_on(GetParam() + schedule, R"(kernel k(a: f16[M, K], b: f16[K, N], out c: f32[M, N], end: i64) {
        parallel m in tiles(M, 128), n in tiles(N, 48) {
          var acc = zeros(f32, 128, 48)
          for k in tiles(end, 64) { acc += dot(a[m, k], b[k, n]) }
          c[m, n] = acc
        }
      })",
             {a, b, c, end});
      EXPECT_TRUE(matches(c,
                          [&](At at) {
                            double total = 0;
                            for (int k = 0; k < end; ++k) total += a({at.i, k}) * b({k, at.j});
                            return total;
                          }))
          << end << schedule;
    }
  }
}

TEST_P(Pipelines, GatherPagesAhead) {
  const HostTensor p = small_integers(HostTensor(F16, {64, 200}), 1);
  const HostTensor v = small_integers(HostTensor(F16, {30, 8, 64}), 2);
  const HostTensor pages = HostTensor(I32, {25}).randomize(3, 0, 29);
  for (const char* schedule : {"@stages=1", "@stages=2", "@stages=3"}) {
    const HostTensor o(F32, {64, 64});
    run_on(GetParam() + schedule, R"(kernel k(p: f16[64, N], v: f16[P, 8, 64], pages: i32[W], out o: f32[64, 64]) {
      parallel _ in 0..1 {
        var acc = zeros(f32, 64, 64)
        for t in tiles(N, 32) { acc += dot(p[:, t], v[pages[index(t) / 8], index(t) % 8, :]) }
        o[:, :] = acc
      }
    })",
           {p, v, pages, o});
    EXPECT_TRUE(matches(o, [&](At at) {
      double total = 0;
      for (int t = 0; t < 200; ++t) total += p({at.i, t}) * v({static_cast<int>(pages(t / 8)), t % 8, at.j});
      return total;
    })) << schedule;
  }
}

using Turns = BackendTest;
INSTANTIATE_TEST_SUITE_P(, Turns, testing::ValuesIn(hopper_backends()), BackendTest::label_of);

TEST_P(Turns, GoOnFromTileToTileWithAnyCountOfTrips) {
  const HostTensor x =
      HostTensor(F16, {640, 64}).fill([](At at) { return (at.i + at.j) % 63 == 0 ? at.i % 3 - 1 : 0; });
  const HostTensor o(F32, {640, 64});
  run_on(GetParam() + "@warps=8 stages=2 producer=1 cluster=1", R"(kernel k(x: f16[N, 64], out o: f32[N, 64]) {
    parallel m in tiles(N, 128) {
      let q = x[m, :]
      var acc = zeros(f32, 128, 64)
      for n in tiles(m.start / 2, 64) { acc += dot(f16(exp2(dot(q, transpose(x[n, :])))), x[n, :]) }
      o[m, :] = acc
    }
  })",
         {x, o});
  const std::vector<double> values = x.values();
  std::vector<double> expected(values.size());
  for (std::size_t m = 0; m < 640; ++m) {
    for (std::size_t n = 0; n < m / 128 * 64; ++n) {
      double score = 0;
      for (std::size_t d = 0; d < 64; ++d) score += values[m * 64 + d] * values[n * 64 + d];
      for (std::size_t d = 0; d < 64; ++d) expected[m * 64 + d] += std::exp2(score) * values[n * 64 + d];
    }
  }
  EXPECT_TRUE(matches(o, expected));
}

}  // namespace
}  // namespace kiln::test
