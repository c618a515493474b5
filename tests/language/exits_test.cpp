// `while`, `break`, `continue` and `return`.

#include "tests/language/common.h"

namespace kiln::test {
namespace {

using enum DType;
using Exits = BackendTest;
KILN_ON_EVERY_BACKEND(Exits);

TEST_P(Exits, WhileRunsUntilItsConditionFails) {
  const HostTensor steps(I32, {30});
  const HostTensor roots(F32, {30, 40});
  run(R"(kernel k(out steps: i32[N], out roots: f32[N, 40]) {
  parallel i in 0..N {
    var (n, count) = (i + 1, 0)
    while n != 1 {
      n = where(n % 2 == 0, n / 2, 3 * n + 1)
      count += 1
    }
    steps[i] = count
    let squares = f32(iota(40) + i + 1)
    var x = squares
    while (max(abs(x * x - squares)) > 1e-4) { x = (x + squares / x) / 2 }
    roots[i, :] = x
  }
})",
      {steps, roots});
  EXPECT_TRUE(matches(steps, [](At at) {
    int count = 0;
    for (Int n = at.i + 1; n != 1; ++count) n = n % 2 == 0 ? n / 2 : 3 * n + 1;
    return count;
  }));
  EXPECT_TRUE(matches(roots, [](At at) { return std::sqrt(real(at.i + at.j + 1)); }, 1e-4));
}

TEST_P(Exits, BreakAndContinueLeaveTheInnermostLoop) {
  const HostTensor x = whole(I32, {9, 12});
  for (const char* loop : {"for", "unroll for"}) {
    const HostTensor y(I64, {9});
    run(fmt::format(R"(kernel k(x: i32[R, 12], out y: i64[R]) {{
  parallel r in 0..R {{
    var total = 0
    for round in 0..2 {{
      {} i in 0..12 {{
        let v = x[r, i]
        if v < 0 {{ continue }}
        total += v
        if v == 3 + round {{ break }} else if v == 1 {{ continue }}
        total += 100
      }}
      total *= 2
    }}
    y[r] = total
  }}
}})",
                    loop),
        {x, y});
    EXPECT_TRUE(matches(y, [&](At at) {
      double sum = 0;
      for (int round = 0; round < 2; ++round, sum *= 2) {
        for (int i = 0; i < 12; ++i) {
          const double v = x(at.i, i);
          sum += std::max(v, 0.0);
          if (v == 3 + round) break;
          if (v >= 0 && v != 1) sum += 100;
        }
      }
      return sum;
    })) << loop;
  }
}

TEST_P(Exits, ReturnEndsAnIteration) {
  const HostTensor x = whole(I32, {20, 5});
  const HostTensor y = HostTensor(I32, {20, 5}).fill([](At) { return 9; });
  run(R"(kernel k(x: i32[R, 5], inout y: i32[R, 5]) {
  parallel r in 0..R {
    if r % 7 == 0 { return }
    for c in 0..5 {
      if x[r, c] < -2 { return }
      y[r, c] = c
    }
    y[r, 0] = -1
  }
})",
      {x, y});
  EXPECT_TRUE(matches(y, [&](At at) -> double {
    Int end = 0;
    while (end < 5 && x(at.i, end) >= -2) ++end;
    return at.i % 7 == 0 || at.j >= end ? 9 : end == 5 && at.j == 0 ? -1 : real(at.j);
  }));
}

TEST_P(Exits, ReturnGivesTheValueOfThePathTaken) {
  const HostTensor x = whole(F16, {16, 6});
  const HostTensor rows(F32, {16, 6});
  const HostTensor places(I64, {16});
  const HostTensor sizes(I64, {6});
  run(R"(fn find(x, r) {
  for c in 0..x.shape[1] {
    if x[r, c] == 4 { return (place = c, row = x[r, :]) }
  }
  if r % 2 == 0 { return (-1, 0) } else { return (-2, 0.5) }
}
fn doubled_past(n, limit) {
  var n = n
  while true {
    if n > limit { return n }
    n *= 2
  }
}
fn larger(a, b) {
  if a > b { return a }
  return b
}
kernel k(x: f16[R, 6], out rows: f32[R, 6], out places: i64[R], out sizes: i64[6]) {
  let limit = larger(R, 100)
  parallel r in 0..R {
    let found = find(x, r)
    (places[r], rows[r, :]) = found
  }
  parallel _ in 0..1 { sizes[:] = scan(larger, (iota(6) * 5) % 6) + doubled_past(R, limit) }
})",
      {x, rows, places, sizes});
  const auto place = [&](At at) -> double {
    for (int c = 0; c < 6; ++c) {
      if (x(at.i, c) == 4) return c;
    }
    return at.i % 2 == 0 ? -1 : -2;
  };
  EXPECT_TRUE(matches(places, place));
  EXPECT_TRUE(matches(rows, [&](At at) { return place(at) >= 0 ? x(at) : place(at) == -1 ? 0 : 0.5; }));
  EXPECT_TRUE(matches(sizes, {128, 133, 133, 133, 133, 133}));
}

TEST_P(Exits, ALoopOfProductsMayStopEarly) {
  const HostTensor a = whole(F16, {128, 300}, 1, Strides::Aligned);
  const HostTensor b = whole(F16, {300, 64}, 2);
  const HostTensor c(F32, {128, 64});
  run(R"(kernel k(A: f16[M, K], B: f16[K, 64], ends: i32[G], out C: f32[M, 64]) {
  parallel m in tiles(M, 64) {
    var acc = zeros(f32, 64, 64)
    for k in tiles(K, 32) {
      if k.start >= ends[m.start / 64] { break }
      acc += dot(A[m, k], B[k, :])
    }
    C[m, :] = acc
  }
})",
      {a, b, list(I32, {96, 1000}), c});
  EXPECT_TRUE(
      matches(c, [&](At at) { return total(at.i < 64 ? 96 : 300, [&](Int k) { return a(at.i, k) * b(k, at.j); }); }));
}

TEST_P(Exits, PaddingStaysOutOfALoopThatLeaves) {
  const HostTensor x = HostTensor(F32, {4, 70}).fill([](At at) { return -1 - real((at.j * 7 + at.i) % 50); });
  const HostTensor y(F32, {4});
  run(R"(kernel k(x: f32[R, C], out y: f32[R]) {
  parallel r in 0..R {
    var top = full(f32, -inf, 32)
    for c in tiles(C, 32) {
      if c.start > 32 * r { break }
      top = max(top, x[r, c])
    }
    y[r] = sum(top)
  }
})",
      {x, y});
  EXPECT_TRUE(matches(y, [&](At at) {
    return total(32, [&](Int lane) {
      double top = -kInf;
      for (Int c = lane; c < std::min<Int>(70, 32 * at.i + 32); c += 32) top = std::max(top, x(at.i, c));
      return top;
    });
  }));
}

TEST_P(Exits, TheNewWordsAreStillNames) {
  const HostTensor y(I32, {2});
  run(R"(fn while(y, v) { y[0] = v }
kernel k(out y: i32[2]) {
  parallel _ in 0..1 {
    var (break, continue) = (1, 2)
    break += continue
    while(y, break)
    let asm = continue * 5
    y[1] = asm
  }
})",
      {y});
  EXPECT_TRUE(matches(y, {3, 10}));
}

TEST_P(Exits, RangesTakeSteps) {
  const HostTensor y(I64, {4, 2});
  run(R"(kernel k(out y: i64[R, 2]) {
  parallel r in step(0..R, 1) {
    var (up, down) = (0, 0)
    for i in step(2..9, r) { up = up * 10 + i }
    unroll for i in step(reverse(1..9), 3) { down = down * 10 + i }
    y[r, :] = [up, down]
  }
})",
      {y});
  EXPECT_TRUE(matches(y, {0, 852, 2345678, 852, 2468, 852, 258, 852}));
}

}  // namespace
}  // namespace kiln::test
