// Spans, loads, stores and atomics.

#include <gmock/gmock.h>

#include "tests/language/common.h"

namespace kiln::test {
namespace {

using enum DType;
using testing::HasSubstr;
using Memory = BackendTest;
KILN_ON_EVERY_BACKEND(Memory);

constexpr const char* kCopy = R"(kernel k<T>(source: T[M, N], out target: T[M, N]) {
  parallel m in tiles(M, 8), n in tiles(N, 64) { target[m, n] = source[m, n] }
})";

TEST_P(Memory, CopiesEveryType) {
  for (std::size_t index = 0; index < kTypeTable.size(); ++index) {
    const auto type = static_cast<DType>(index);
    if (is_packed(type)) continue;  // See formats_test.cpp.
    const HostTensor x = whole(type, {9, 80});
    const HostTensor y(type, {9, 80});
    run(kCopy, {x, y});
    EXPECT_TRUE(matches(y, x.values())) << name_of(type);
  }
}

TEST_P(Memory, TakesAnyStrides) {
  for (std::size_t n = 0; n < kAllStrides.size(); ++n) {
    const HostTensor x = HostTensor(F16, {11, 67}, kAllStrides[n]).randomize(1);
    const HostTensor y(F16, {11, 67}, kAllStrides[(n + 2) % kAllStrides.size()]);
    run(kCopy, {x, y});
    EXPECT_TRUE(matches(y, x.values())) << "strides " << n;
  }
}

TEST_P(Memory, TakesAPitchOf514AndAStrideOfZero) {
  const HostTensor x = HostTensor(BF16, {3, 512}, Strides::Padded).randomize(1);
  const HostTensor y(BF16, {3, 512});
  run(kCopy, {x, y});
  EXPECT_TRUE(matches(y, x.values()));
  run(kCopy, {x.view_of({3, 512}, {0, 1}), y});
  EXPECT_TRUE(matches(y, [&](At at) { return x(0, at.j); }));
  run(kCopy, {x.view_of({3, 512}, {514, 0}), y});
  EXPECT_TRUE(matches(y, [&](At at) { return x(at.i, 0); }));
}

TEST_P(Memory, OffsetsHave64Bits) {
  const HostTensor x = HostTensor::sparse(I8, {3, 16}, {Int{1} << 30, 1}).randomize(1, -100, 100);
  const HostTensor y(I8, {3, 16});
  run(kCopy, {x, y});
  EXPECT_TRUE(matches(y, x.values()));
}

TEST_P(Memory, ConstantOffsetsHave64Bits) {
  const HostTensor x = HostTensor::sparse(U8, {70000, 70000}, {30700, 1});
  x.set_bits({69999, 69999}, 77);
  const HostTensor y(I64, {2});
  run(R"(kernel k<N>(x: u8[N, N], out y: i64[2]) {
    parallel _ in 0..1 { y[0] = x[N - 1, N - 1]; y[1] = N * N - 1 }
  })",
      {x, y});
  EXPECT_TRUE(matches(y, Values{77, 4899999999}));
}

TEST_P(Memory, WhatIsOutsideLoadsAsZeroAndIsNotStored) {
  const HostTensor x = HostTensor(I32, {20}).fill([](At at) { return real(at.i + 1); });
  for (const Int shift : {Int{-3}, Int{5}, Int{-40}, Int{1} << 32, std::numeric_limits<Int>::min()}) {
    const HostTensor loaded(I32, {20});
    const HostTensor stored(I32, {20});
    const HostTensor points(I32, {20});
    run(R"(kernel k(x: i32[N], shift: i64, out loaded: i32[N], out stored: i32[N], out points: i32[N]) {
      parallel i in tiles(N, 8) { loaded[i] = x[i + shift]; stored[i + shift] = x[i] }
      parallel i in 0..N { points[i] = x[i + shift] else 99 }
    })",
        {x, shift, loaded, stored, points});
    const Int near = std::clamp<Int>(shift, -100, 100);
    EXPECT_TRUE(matches(loaded, [&](At at) { return x(at.i + near); })) << shift;
    EXPECT_TRUE(matches(stored, [&](At at) { return x.contains({at.i - near}) ? x(at.i - near) : -1; })) << shift;
    EXPECT_TRUE(matches(points, [&](At at) { return x.contains({at.i + near}) ? x(at.i + near) : 99; })) << shift;
  }
}

TEST_P(Memory, AShiftedSpanKeepsWhichPositionsAreLive) {
  const HostTensor x = HostTensor(I32, {20}).fill([](At at) { return real(at.i + 1); });
  const HostTensor y(I32, {4, 8});
  run(R"(kernel k(x: i32[N], out y: i32[4, 8]) {
    parallel i in tiles(3, 8, 8) {
      y[0, :] = x[i + 2] else -7
      y[1, :] = index(i - 1)
      y[2, :] = live(i + 100)
      y[3, :] = x[span(i.start + 12, 8)] + live(span(-5, 8))
    }
  })",
      {x, y});
  EXPECT_TRUE(matches(y, Values{6, 7, 8, 9, 10, -7, -7, -7, 2,  3,  4,  5,  6,  7, 8, 9,
                                1, 1, 1, 1, 1,  0,  0,  0,  17, 18, 19, 20, 21, 1, 1, 1}));
}

TEST_P(Memory, AFillMayBeATileOrAnotherLoad) {
  const HostTensor y(F32, {2, 6});
  run(R"(kernel k(a: f32[N], b: f32[M], out y: f32[2, 6]) {
    parallel _ in 0..1 {
      let s = span(0, 6)
      y[0, :] = a[s] else b[s] else -inf
      y[1, :] = a[s] else -iota(6) * 2
    }
  })",
      {list(F32, {1, 2}), list(F32, {10, 20, 30, 40}), y});
  EXPECT_TRUE(matches(y, Values{1, 2, 30, 40, -kInf, -kInf, 2, 4, -4, -6, -8, -10}));
}

TEST_P(Memory, AStoreBroadcastsAndLeavesTheRestAlone) {
  const HostTensor y(I16, {4, 5});
  run(R"(kernel k(out y: i16[M, N]) {
    parallel _ in 0..1 { y[0..2, span(1, 3)] = iota(3); y[3, span(2, 8)] = 9; y[2, 0] = true }
  })",
      {y});
  EXPECT_TRUE(matches(y, Values{-1, 0, 1, 2, -1, -1, 0, 1, 2, -1, 1, -1, -1, -1, -1, -1, -1, 9, 9, 9}));
}

TEST_P(Memory, TensorsOfRankZeroAndFour) {
  const HostTensor x = whole(F32, {3, 5, 2, 7}, 1, Strides::Columns);
  const HostTensor y(F32, {3, 5, 2, 7});
  run(R"(kernel k(x: f32[A, B, 2, D], scale: f32[], out y: f32[A, B, 2, D]) {
    parallel a in tiles(A, 2), b in tiles(B, 3), d in tiles(D, 4) { y[a, b, :, d] = x[a, b, :, d] * scale[] }
  })",
      {x, HostTensor(F32, {}).fill(Values{3}), y});
  EXPECT_TRUE(matches(y, [&](At at) { return 3 * x(at); }));
}

TEST_P(Memory, GathersRows) {
  const HostTensor table = whole(F16, {13, 40});
  const HostTensor rows = HostTensor(I32, {21}).randomize(2, -2, 14);
  const HostTensor y(F16, {21, 40});
  run(R"(kernel k(table: f16[V, D], rows: i32[N], out y: f16[N, D]) {
    parallel i in tiles(N, 6), d in tiles(D, 32) { y[i, d] = table[rows[i], d] }
  })",
      {table, rows, y});
  EXPECT_TRUE(matches(y, [&](At at) { return table(integer(rows(at.i)), at.j); }));
}

TEST_P(Memory, IndexTilesBroadcastTogetherAndStandWhereTheFirstDoes) {
  const HostTensor x = HostTensor(I32, {2, 6, 4, 7}).randomize(1, 1, 1000);
  const HostTensor y(I32, {2, 3, 5, 4});
  run(R"(kernel k(x: i32[2, A, 4, B], out y: i32[2, 3, 5, 4]) {
    parallel _ in 0..1 { y[:, :, :, :] = x[:, iota(3)[:, None] * 3, :, u8(6 - iota(5))] }
  })",
      {x, y});
  EXPECT_TRUE(matches(y, [&](At at) { return x(at.i, at.j * 3, at.l, 6 - at.k); }));
}

TEST_P(Memory, AGatherIndexHas64Bits) {
  const HostTensor y(F32, {4});
  run("kernel k(x: f32[N], at: i64[4], out y: f32[4]) { parallel _ in 0..1 { y[:] = x[at[:]] else 9 } }",
      {list(F32, {5, 6}), list(I64, {1, 0x1p32, -0x1p32 + 1, 0}), y});
  EXPECT_TRUE(matches(y, Values{6, 9, 9, 5}));
}

TEST_P(Memory, Scatters) {
  const HostTensor x = whole(F32, {5, 9});
  const HostTensor y(F32, {6, 9});
  run(R"(kernel k(x: f32[N, D], rows: i64[N], out y: f32[M, D]) {
    parallel i in tiles(N, 4), d in tiles(D, 8) { y[rows[i] else -1, d] = x[i, d] }
  })",
      {x, list(I64, {4, 0, 17, 2, 5}), y});
  const Extents source = {1, -1, 3, -1, 0, 4};
  EXPECT_TRUE(matches(y, [&](At at) { return source[at.i] < 0 ? kNan : x(source[at.i], at.j); }));
}

TEST_P(Memory, AtomicsApplyEveryRepeatedIndex) {
  for (const DType type : {I32, U32, I64, U64, F32, F64}) {
    const HostTensor x = whole(type, {150});
    const HostTensor y = HostTensor(type, {3, 70}).fill([](At) { return 1; });
    const HostTensor bins = HostTensor(I32, {150}).randomize(2, -1, 70);
    run(R"(kernel k<T>(x: T[N], bins: i32[N], inout y: T[3, B]) {
      parallel i in tiles(N, 48) {
        let bin = bins[i] else -1
        atomic_add(y[0, bin], x[i]); atomic_min(y[1, bin], x[i]); atomic_max(y[2, bin], x[i])
      }
    })",
        {x, bins, y});
    const auto expected = [&](At at) {
      double value = 1;
      for (Int n = 0; n < 150; ++n) {
        if (integer(bins(n)) != at.j) continue;
        value = at.i == 0 ? value + x(n) : at.i == 1 ? std::min(value, x(n)) : std::max(value, x(n));
      }
      return value;
    };
    EXPECT_TRUE(matches(y, expected)) << name_of(type);
  }
}

TEST_P(Memory, AnAtomicAppliesOnceHoweverSmallItsTile) {
  for (const DType type : {F16, BF16, I32}) {
    const HostTensor y = list(type, {0, 0, 0, 0, 0});
    run(R"(kernel k<T>(inout y: T[5]) {
      parallel i in 0..7 { atomic_add(y[0], 1); atomic_add(y[span(1, 3)], iota(3) + 1); atomic_add(y[4], sum(iota(4), axis = 0)) }
    })",
        {y});
    EXPECT_TRUE(matches(y, Values{7, 7, 14, 21, 42})) << name_of(type);
  }
}

TEST_P(Memory, LoadsAndStoresTakeEffectInProgramOrder) {
  const HostTensor x = HostTensor(I32, {2, 256}).randomize(1, 0, 1000);
  const HostTensor before = HostTensor(I32, {2, 256}).fill(x.values());
  const HostTensor y(I32, {2, 256});
  run(R"(kernel k(inout x: i32[R, 256], out y: i32[R, 256]) {
    parallel r in 0..R {
      let snapshot = x[r, :]
      x[r, 255 - iota(256)] = snapshot
      x[r, 7] = -5
      y[r, :] = x[r, :] * 1000 + snapshot
      x[r, :] = 1
      x[r, span(100, 3)] += x[r, 0]
    }
  })",
      {x, y});
  EXPECT_TRUE(matches(y, [&](At at) { return (at.j == 7 ? -5 : before(at.i, 255 - at.j)) * 1000 + before(at); }));
  EXPECT_TRUE(matches(x, [](At at) { return at.j >= 100 && at.j < 103 ? 2 : 1; }));
}

TEST_P(Memory, DisjointViewsOfOneBufferAreFine) {
  const HostTensor both = whole(F32, {4, 20});
  const HostTensor left = both.view_of({4, 10}, {20, 1});
  const HostTensor right = both.view_of({4, 10}, {20, 1}, 10);
  const Values before = left.values();
  run(kCopy, {left, right});
  EXPECT_TRUE(matches(right, before));
}

TEST_P(Memory, AnOutputThatOverlapsItselfIsRefused) {
  const HostTensor x = whole(F32, {4, 20});
  EXPECT_THAT(refusal(kCopy, {x, HostTensor(F32, {20}).view_of({4, 20}, {0, 1})}), HasSubstr("target"));
}

TEST_P(Memory, ScratchPassesValuesBetweenBlocks) {
  const HostTensor x = whole(F32, {333, 5});
  const HostTensor y(F32, {5});
  run(R"(kernel k<D>(x: f32[L, D], out y: f32[D]) {
    let parts = cdiv(L, 64)
    scratch partial: f32[parts, D]
    scratch once: i8[]
    parallel l in tiles(L, 64) { partial[l.start / 64, :] = sum(x[l, :], axis = 0) }
    parallel _ in 0..1 { once[] = 2 }
    parallel _ in 0..1 {
      var total = zeros(f32, D)
      for p in tiles(parts, 4) { total += sum(partial[p, :], axis = 0) }
      y[:] = total * once[]
    }
  })",
      {x, y});
  EXPECT_TRUE(matches(y, [&](At at) { return 2 * total(333, [&](Int l) { return x(l, at.i); }); }));
}

}  // namespace
}  // namespace kiln::test
