// Loads that start between vectors, and tiles that are taken apart and put together.

#include <bit>

#include "tests/compiler/gpu/lower/every_gpu.h"

namespace kiln::test {
namespace {

using enum DType;
using WideLoads = BackendTest;
INSTANTIATE_TEST_SUITE_P(, WideLoads, testing::Values("sm_61", "sm_90a", "gfx942", "gpu"), BackendTest::label_of);

TEST_P(WideLoads, ShareTheTapsOfAStencil) {
  for (const auto& [type, length, end] : {std::tuple{F16, 1024, 1024}, {I8, 1008, 777}, {F32, 1001, 1001}}) {
    const HostTensor x = small_integers(HostTensor(type, {2, 1024}), 1).view_of({2, length}, {1024, 1});
    const HostTensor y(F32, {2, 1024});
    run(R"(kernel k<T>(x: T[R, L], out y: f32[R, 1024], end: i64) {
      parallel r in tiles(R, 4), l in tiles(end, 512) {
        y[r, span(l.start, 512)] = x[r, l - 19] + 3 * (x[r, l - 1] else 2) + 9 * x[r, l] + 27 * x[r, l + 2]
      }
    })",
        {x, y, end});
    EXPECT_TRUE(matches(y, [&, length = length, end = end](At at) {
      const auto tap = [&](int by, double fill) {
        return at.j < end && at.j + by >= 0 && at.j + by < length ? x({at.i, at.j + by}) : fill;
      };
      return tap(-19, 0) + 3 * tap(-1, 2) + 9 * tap(0, 0) + 27 * tap(2, 0);
    })) << name_of(type);
  }
}

TEST_P(WideLoads, RealignRowsOfOddLengthWithOrWithoutGaps) {
  for (const DType type : {U8, BF16, F32}) {
    for (const int stride : {2501, 2507}) {
      const HostTensor x = small_integers(HostTensor(type, {50000}), 1).view_of({17, 2501}, {stride, 1}, 1);
      const HostTensor y(F32, {17, 2560});
      run_on(GetParam() + "@carry_across=0", R"(kernel k<T>(x: T[R, C], out y: f32[R, 2560]) {
        parallel r in 0..R, c in tiles(2560, 2048) { y[r, c] = cumsum(x[r, c - 5] else 7, across = c) }
      })",
             {x, y});
      std::vector<double> sums;
      for (int row = 0; row < 17; ++row) {
        for (int c = 0; c < 2560; ++c)
          sums.push_back((c > 0 ? sums.back() : 0) + (c >= 5 && c < 2506 ? x(row, c - 5) : 7));
      }
      EXPECT_TRUE(matches(y, sums)) << stride;
    }
  }
}

TEST_P(WideLoads, ReadRecordsOfOddSize) {
  const HostTensor records = small_integers(HostTensor(U8, {5, 70, 18}), 1);
  const HostTensor y(F32, {5, 70});
  run(R"(kernel k(records: u8[N, B, 18], out y: f32[N, B]) {
    parallel n in tiles(N, 4), b in tiles(B, 32) {
      y[n, b] = sum(((records[n, b, 2..18] & 15) - 8) * f32(iota(16)), axis = 2)
    }
  })",
      {records, y});
  EXPECT_TRUE(matches(y, [&](At at) {
    int total = 0;
    for (int i = 0; i < 16; ++i) total += (static_cast<int>(records({at.i, at.j, 2 + i})) % 16 - 8) * i;
    return total;
  }));
}

using Rearrangements = WideLoads;
INSTANTIATE_TEST_SUITE_P(, Rearrangements, testing::Values("sm_90a", "gfx942", "gpu"), BackendTest::label_of);

TEST_P(Rearrangements, RunAButterflyOnALargeTile) {
  const HostTensor x = small_integers(HostTensor(F32, {2048}), 1);
  const HostTensor y(F32, {2048});
  run(R"(kernel k(x: f32[2048], out y: f32[2048]) {
    parallel _ in 0..1 {
      var v = x[:]
      unroll for step in 0..11 {
        let pairs = reshape(v, 1024 >> step, 2, 1 << step)
        let (a, b) = (pairs[:, 0..1], pairs[:, 1..2])
        v = reshape(concat(a + b, a - b, axis = 1), 2048)
      }
      y[:] = v
    }
  })",
      {x, y});
  const std::vector<double> values = x.values();
  EXPECT_TRUE(matches(y, [&](At at) {
    double total = 0;
    for (std::uint64_t i = 0; i < 2048; ++i) total += std::popcount(i & at.i) % 2 == 0 ? values[i] : -values[i];
    return total;
  }));
}

TEST_P(Rearrangements, CompactByAScan) {
  const HostTensor x = HostTensor(F32, {5000}).randomize(1);
  std::vector<double> kept = x.values();
  std::erase_if(kept, [](double value) { return value <= 0; });
  const HostTensor y(F32, {std::ssize(kept)});
  run(R"(kernel k(x: f32[L], out y: f32[N]) {
    parallel l in tiles(L, 2048) { y[where(x[l] > 0, cumsum(where(x[l] > 0, 1, 0), across = l) - 1, -1)] = x[l] }
  })",
      {x, y});
  EXPECT_TRUE(matches(y, kept));
}

}  // namespace
}  // namespace kiln::test
