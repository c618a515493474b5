// Parameters, statements and functions.

#include <gmock/gmock.h>

#include <bit>

#include "tests/language/common.h"

namespace kiln::test {
namespace {

using enum DType;
using testing::HasSubstr;
using Control = BackendTest;
KILN_ON_EVERY_BACKEND(Control);

TEST_P(Control, AKernelThatDoesNothing) {
  const HostTensor y(I32, {2});
  run("kernel k(out y: i32[N]) { parallel i in 0..N { let unused = i } }", {y});
  EXPECT_TRUE(matches(y, Values{-1, -1}));
}

TEST_P(Control, EveryIndexOfAParallelMayPass65535) {
  for (const Extents& extents : {Extents{65537, 1, 1}, {1, 65537, 1}, {1, 1, 65537}}) {
    const HostTensor y(I32, extents);
    run("kernel k(out y: i32[A, B, C]) { parallel a in 0..A, b in 0..B, c in 0..C { y[a, b, c] = a + b + c } }", {y});
    EXPECT_TRUE(matches(y, [](At at) { return real(at.i + at.j + at.k); }));
  }
}

TEST_P(Control, AParallelHasAnyRanges) {
  const HostTensor y(I32, {3, 2, 4, 5});
  run(R"(kernel k(out y: i32[A, B, C, D], lo: i32) {
    parallel a in lo..lo + A, b in reverse(0..B), c in reverse(tiles(-2, C - 2, 3)), d in 0..D, e in 7..8 {
      y[a - lo, b, c + 2, d] = a * 1000 + b * 100 + index(c) * 10 + d + e
    }
    parallel i in 5..lo { y[0, 0, 0, 0] = 0 }
  })",
      {y, -4});
  EXPECT_TRUE(matches(y, [](At at) { return real((at.i - 4) * 1000 + at.j * 100 + (at.k - 2) * 10 + at.l + 7); }));
}

TEST_P(Control, AForRunsInOrderOverLoadedBounds) {
  const HostTensor y(I64, {4, 4});
  run(R"(kernel k(bounds: i32[N, 2], out y: i64[N, 4]) {
    parallel n in 0..N {
      let (lo, hi) = (bounds[n, 0], bounds[n, 1])
      var (up, down, starts, lives) = (0, 0, 0, 0)
      for i in lo..hi { up = up * 10 + i }
      for i in reverse(lo..hi) { down = down * 10 + i }
      for s in reverse(tiles(lo, hi, 2)) { starts = starts * 10 + s.start; lives = lives * 10 + sum(live(s), axis = 0) }
      y[n, 0] = up; y[n, 1] = down; y[n, 2] = starts; y[n, 3] = lives
    }
  })",
      {HostTensor(I32, {4, 2}).fill(Values{1, 6, 3, 3, 5, 2, 7, 9}), y});
  EXPECT_TRUE(matches(y, Values{12345, 54321, 531, 122, 0, 0, 0, 0, 0, 0, 0, 0, 78, 87, 7, 2}));
}

TEST_P(Control, CarriedValuesMayTradePlaces) {
  const HostTensor y(I32, {6, 3, 40});
  run(R"(kernel k(out y: i32[N, 3, 40]) {
    parallel n in 0..N {
      var (a, b, c) = (iota(40), iota(40) + 100, full(i32, 7, 40))
      for _ in 0..n { (a, b, c) = (b, c, a) }
      y[n, 0, :] = a; y[n, 1, :] = b; y[n, 2, :] = c
    }
  })",
      {y});
  EXPECT_TRUE(matches(y, [](At at) { return Values{real(at.k), real(at.k + 100), 7}[(at.i + at.j) % 3]; }));
}

TEST_P(Control, ACarriedTileMayBeTransposedEachTrip) {
  const HostTensor x = whole(I32, {24, 24});
  const HostTensor y(I32, {24, 24});
  run(R"(kernel k(x: i32[24, 24], trips: i32, out y: i32[24, 24]) {
    parallel _ in 0..1 {
      var t = x[:, :]
      for i in 0..trips { t = transpose(t) + i }
      y[:, :] = t
    }
  })",
      {x, 3, y});
  EXPECT_TRUE(matches(y, [&](At at) { return x(at.j, at.i) + 3; }));
}

TEST_P(Control, LoopsAndBranchesNest) {
  const HostTensor x = whole(I32, {7, 33});
  const HostTensor y(I32, {7, 33});
  run(R"(kernel k(x: i32[N, 33], out y: i32[N, 33]) {
    parallel n in 0..N {
      var t = x[n, :]
      for i in 0..n {
        if i % 3 == 0 {
          for j in i..n { t += x[j, :] }
        } else if x[i, 0] > 0 {
          t *= 2
        }
        else { t -= sum(x[i, :], axis = 0) }
      }
      if n != 4 { y[n, :] = t }
    }
  })",
      {x, y});
  const auto expected = [&](At at) {
    double t = x(at);
    for (Int i = 0; i < at.i; ++i) {
      if (i % 3 == 0) {
        t += total(at.i - i, [&](Int j) { return x(i + j, at.j); });
      } else {
        t = x(i, 0) > 0 ? 2 * t : t - total(33, [&](Int j) { return x(i, j); });
      }
    }
    return at.i == 4 ? -1 : t;
  };
  EXPECT_TRUE(matches(y, expected));
}

TEST_P(Control, ALoopOfProductsHasAnyCountOfTrips) {
  const HostTensor a = whole(F16, {64, 200}, 1);
  const HostTensor b = whole(F16, {200, 64}, 2);
  for (const Int trips : {0, 1, 2, 4, 5}) {
    const HostTensor c(F32, {64, 64});
    run(R"(kernel k(A: f16[M, K], B: f16[K, N], lo: i32, hi: i32, out C: f32[M, N]) {
      parallel m in tiles(M, 64), n in tiles(N, 64) {
        var acc = full(f32, 1, 64, 64)
        for k in tiles(lo, hi, 32) { acc += dot(A[m, k], B[k, n]) }
        C[m, n] = acc
      }
    })",
        {a, b, 24, 21 + 32 * trips, c});
    const auto expected = [&](At at) {
      return 1 + total(32 * trips - 3, [&](Int k) { return a(at.i, 24 + k) * b(24 + k, at.j); });
    };
    EXPECT_TRUE(matches(c, expected)) << trips << " trips";
  }
}

TEST_P(Control, ALoopSeesWhatItsLastTripStored) {
  const HostTensor x = whole(F16, {5, 64, 64});
  const HostTensor first = HostTensor(F16, {64, 64}).fill([&](At at) { return x(0, at.i, at.j); });
  const HostTensor roll = HostTensor(F16, {64, 64}).fill([](At at) { return (at.i + 1) % 64 == at.j ? 1 : 0; });
  run(R"(kernel k(inout x: f16[S, 64, 64], roll: f16[64, 64]) {
    parallel _ in 0..1 { for s in 1..S { x[s, :, :] = dot(x[s - 1, :, :], roll[:, :]) } }
  })",
      {x, roll});
  EXPECT_TRUE(matches(x, [&](At at) { return first(at.j, (at.k + 64 - at.i) % 64); }));
}

TEST_P(Control, UnrollingMakesCompileTimeValues) {
  const HostTensor x = whole(I32, {16});
  const HostTensor y(I32, {16});
  run(R"(const STAGES = 2 + 2
  fn butterfly(x, half) {
    let pairs = reshape(x, 8 / half, 2, half)
    return reshape(concat(pairs[:, 0..1] + pairs[:, 1..2], pairs[:, 0..1] - pairs[:, 1..2], axis = 1), 16)
  }
  kernel k(x: i32[16], out y: i32[16]) {
    parallel _ in 0..1 {
      var t = x[:]
      unroll for stage in reverse(0..STAGES) { t = butterfly(t, 1 << stage) }
      y[:] = t
    }
  })",
      {x, y});
  const auto sign = [](Int i, Int j) { return std::popcount(static_cast<unsigned>(i & j)) % 2 == 0 ? 1 : -1; };
  EXPECT_TRUE(matches(y, [&](At at) { return total(16, [&](Int j) { return sign(at.i, j) * x(j); }); }));
}

TEST_P(Control, AFunctionTakesTypesSpansTensorsAndFunctions) {
  const HostTensor y(F32, {5});
  run(R"(fn fetch(T, from, (at, shift)) = T(from[at + shift])
  fn twice(f, x) = f(f(x))
  fn exp(x) = x + 100
  fn put(to, at, value) { to[at] = value }
  kernel k(kernel: f32[N], out out: f32[N]) {
    parallel i in tiles(N, 4) { put(out, i, twice(exp, fetch(i32, kernel, (i, 1)))) }
  })",
      {list(F32, {1.5, 2.5, 3.5, 4.5, 5.5}), y});
  EXPECT_TRUE(matches(y, Values{202, 203, 204, 205, 200}));
}

TEST_P(Control, TheUsersNamesStayText) {
  const HostTensor y(F32, {2});
  run(R"(kernel main(threadIdx: f32[float], out kiln_x: f32[float], __global__: f32) {
    parallel blockIdx in 0..float { let int = threadIdx[blockIdx]; kiln_x[blockIdx] = int + __global__ }
  })",
      {list(F32, {1, 2}), y, 0.5});
  EXPECT_TRUE(matches(y, Values{1.5, 2.5}));
}

TEST_P(Control, OptionalTensorsAndCompileTimeParameters) {
  const std::string program = R"(kernel k<T = f32, FLIP = false, B = 4, TWICE = 2 * B>(
      x: T[N], bias: T[N]?, out y: T[N], out copy: T[N]?, scale: f32 = 2) {
    parallel i in tiles(N, B) {
      var v = x[i] * scale + TWICE
      if has(bias) { v += bias[i] }
      if FLIP { v = -v } else if B == 0 { this_is_not_checked() }
      y[i] = v
      if has(copy) { copy[i] = x[i] }
    }
  })";
  const HostTensor x = list(F16, {1, 2, 3});
  const HostTensor y(F16, {3});
  const HostTensor copy(F16, {3});
  run(program, {x, absent, y, absent});
  EXPECT_TRUE(matches(y, Values{10, 12, 14}));
  run(program, {x, x, y, copy, 10, arg("FLIP", true), arg("B", 1)});
  EXPECT_TRUE(matches(y, Values{-13, -24, -35}));
  EXPECT_TRUE(matches(copy, x.values()));
}

TEST_P(Control, ACompileTimeIfChoosesAmongBlocks) {
  const std::string program = R"(kernel k<T = f32, U = T, STAGED = false>(x: T[N], out y: U[N]) {
    if STAGED && T != U {
      scratch t: U[N]
      parallel i in 0..N { t[i] = x[i] }
      unroll for half in 0..2 { parallel i in 0..N / 2 { y[2 * i + half] = t[2 * i + half] + half } }
    } else {
      parallel i in 0..N { y[i] = -x[i] }
    }
  })";
  const HostTensor y(F32, {2});
  run(program, {list(F16, {3, 5}), y, arg("STAGED", true)});
  EXPECT_TRUE(matches(y, Values{3, 6}));
  run(program, {list(F32, {3, 5}), y, arg("STAGED", true)});
  EXPECT_TRUE(matches(y, Values{-3, -5}));
}

TEST_P(Control, ShapesAreCheckedAtLaunch) {
  const std::string program = R"(kernel k(whole: f32[N], out half: f32[N / 2]) {
    require N < 10, "the input is too long"
    parallel i in 0..N / 2 { half[i] = whole[2 * i] }
  })";
  const HostTensor half(F32, {2});
  run(program, {list(F32, {1, 2, 3, 4}), half});
  EXPECT_TRUE(matches(half, Values{1, 3}));
  EXPECT_THAT(refusal(program, {whole(F32, {6}), half}), HasSubstr("N / 2"));
  EXPECT_THAT(refusal(program, {whole(F32, {5}), half}), HasSubstr("N / 2"));
  EXPECT_THAT(refusal(program, {whole(F32, {12}), whole(F32, {6})}), HasSubstr("the input is too long"));
}

TEST_P(Control, AShapeMayDependOnAFlag) {
  const std::string program = R"(kernel k<PAIRS = false>(x: f32[N], out y: f32[N * where(PAIRS, 2, 1)]) {
    parallel i in 0..y.shape[0] { y[i] = x[i % N] }
  })";
  const HostTensor y(F32, {4});
  run(program, {list(F32, {1, 2}), y, arg("PAIRS", true)});
  EXPECT_TRUE(matches(y, Values{1, 2, 1, 2}));
  EXPECT_THAT(refusal(program, {list(F32, {1, 2}), y}), HasSubstr("N * where(PAIRS, 2, 1) is 2"));
}

TEST_P(Control, ARequireDropsCandidates) {
  const HostTensor y(I32, {1});
  run(R"(kernel k<A = [2, 3, 4], B = [5, 6]>(out y: i32[1]) {
    require A * B == 18, "the product must be 18"
    parallel _ in 0..1 { y[0] = A * 10 + B }
  })",
      {y});
  EXPECT_TRUE(matches(y, Values{36}));
}

TEST_P(Control, AnAssertIsChecked) {
  const std::string program = R"(kernel k(x: i32[N], out y: i32[N]) {
    parallel i in tiles(N, 3) { assert x[i] else 1 > 0, "x is \"positive\" %n */"; y[i] = x[i] }
  })";
  const HostTensor y(I32, {4});
  run(program, {list(I32, {1, 2, 3, 4}), y}, {.debug = true});
  EXPECT_TRUE(matches(y, Values{1, 2, 3, 4}));
  // On a real GPU a failed assertion would end the context, and with it every later test.
  if (is_live_gpu(GetParam())) return;
  EXPECT_THAT(refusal(program, {list(I32, {1, 2, 3, -4}), y}, {.debug = true}), HasSubstr("x is \"positive\" %n */"));
}

TEST_P(Control, ARequireInsideAParallelChecksTheData) {
  const std::string program = R"(kernel k(x: i32[N], most: i32[1], out y: i32[N]) {
    parallel i in tiles(N, 3) {
      require x[i] else 1 > 0, "x must be \"positive\" %n {}"
      for trip in 0..2 { if trip == 1 { require most[0] >= N } }
      y[i] = x[i]
    }
  })";
  const HostTensor y(I32, {4});
  EXPECT_THAT(refusal(program, {list(I32, {1, 2, 3, -4}), list(I32, {4}), y}),
              HasSubstr(":3:7: k: x must be \"positive\" %n {}"));
  EXPECT_THAT(refusal(program, {list(I32, {1, 2, 3, 4}), list(I32, {3}), y}), HasSubstr("`most[0] >= N` must hold"));
  run(program, {list(I32, {1, 2, 3, 4}), list(I32, {4}), y});
  EXPECT_TRUE(matches(y, Values{1, 2, 3, 4}));
}

TEST_P(Control, ARequireStandsInAPipelinedLoop) {
  const std::string program = R"(kernel k(a: f16[M, K], b: f16[K, N], marks: i32[S], out c: f32[M, N]) {
    parallel m in tiles(M, 64), n in tiles(N, 64) {
      var acc = zeros(f32, 64, 64)
      for k in tiles(K, 64) {
        require marks[k.start / 64] == 0, "marked"
        acc += dot(a[m, k], b[k, n])
      }
      require acc >= 0, "negative"
      c[m, n] = acc
    }
  })";
  const auto all = [](double value, const std::vector<std::int64_t>& shape) {
    return HostTensor(F16, shape).fill([=](At) { return value; });
  };
  const HostTensor c(F32, {64, 64});
  EXPECT_THAT(refusal(program, {all(1, {64, 192}), all(1, {192, 64}), list(I32, {0, 0, 1}), c}), HasSubstr("marked"));
  EXPECT_THAT(refusal(program, {all(1, {64, 192}), all(-1, {192, 64}), list(I32, {0, 0, 0}), c}),
              HasSubstr("negative"));
  run(program, {all(1, {64, 192}), all(1, {192, 64}), list(I32, {0, 0, 0}), c});
  EXPECT_TRUE(matches(c, [](At) { return 192; }));
}

TEST_P(Control, PrintShowsAScalarOnce) {
  testing::internal::CaptureStdout();
  run(R"(kernel k(x: i32[1]) { parallel i in 0..1 { print("100%n \"*/", x[i]) } })", {list(I32, {-42})});
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "100%n \"*/ -42\n");
}

}  // namespace
}  // namespace kiln::test
