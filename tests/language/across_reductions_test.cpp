// Reductions with `across`.

#include "tests/language/common.h"

namespace kiln::test {
namespace {

using enum DType;
using AcrossReductions = BackendTest;
KILN_ON_EVERY_BACKEND(AcrossReductions);

TEST_P(AcrossReductions, GiveASoftmaxOfRowsOfAnyLength) {
  for (const Int length : {0, 1, 64, 1000}) {
    const HostTensor x = HostTensor(F32, {3, length}).randomize(1, -90, -80);
    const HostTensor y(F32, {3, length});
    run(R"(kernel k(x: f32[R, C], out y: f32[R, C]) {
      parallel r in 0..R, c in tiles(C, 64) {
        let e = exp(x[r, c] - max(x[r, c], across = c))
        y[r, c] = e / sum(e, axis = 0, across = c)
      }
    })",
        {x, y});
    Values sums;
    for (Int row = 0; row < 3; ++row) sums.push_back(total(length, [&](Int n) { return std::exp(x({row, n})); }));
    EXPECT_TRUE(matches(y, [&](At at) { return std::exp(x(at)) / sums[at.i]; }, 2e-5)) << length;
  }
}

// The longer chain takes a launch of its own, and several trips in it.
TEST_P(AcrossReductions, KeepTheOrderOfAnOperatorThatDoesNotCommute) {
  for (const Int length : {7, 330}) {
    const HostTensor b = HostTensor(U32, {length, 70}).randomize(1, 0, 1e9);
    const HostTensor h(U32, {70});
    run(R"(fn affine((a1, b1), (a2, b2)) = (a1 * a2, a2 * b1 + b2)
    kernel k(b: u32[L, D], out h: u32[D]) {
      parallel l in tiles(L, 4), d in tiles(D, 64) {
        h[d] = reduce(affine, (b[l, d] | 1, b[l, d]), axis = 0, across = l)[1]
      }
    })",
        {b, h});
    EXPECT_TRUE(matches(h, [&](At at) {
      std::uint32_t state = 0;
      for (Int n = 0; n < length; ++n) {
        const auto step = static_cast<std::uint32_t>(b.bits({n, at.i}));
        state = (step | 1) * state + step;
      }
      return state;
    })) << length;
  }
}

TEST_P(AcrossReductions, TakeOneElementForEachTileAndLeaveOutWhatIsNotLive) {
  const HostTensor p = whole(F16, {16, 100}, 1);
  const HostTensor v = whole(F16, {100, 16}, 2);
  const HostTensor o(F32, {16, 16});
  run(R"(kernel k(p: f16[16, N], v: f16[N, 16], out o: f32[16, 16]) {
    parallel n in tiles(N, 32) {
      let part = dot(p[:, n], v[n, :])
      let count = sum(full(f32, 1, 32), across = n)
      o[:, :] = sum(part[None], axis = 0, across = n) + count + min(v[n, 0] else -9, across = n)
    }
  })",
      {p, v, o});
  EXPECT_TRUE(matches(o, [&](At at) { return total(100, [&](Int n) { return p({at.i, n}) * v({n, at.j}); }) + 96; }));
}

TEST_P(AcrossReductions, RunEachEffectOnceAndInOrder) {
  const HostTensor x = whole(I32, {2, 200});
  const Values before = x.values();
  const HostTensor calls = list(I32, {0, 0});
  const HostTensor y(I32, {2, 200});
  run(R"(kernel k(inout x: i32[R, C], inout calls: i32[2], out y: i32[R, C]) {
    parallel r in 0..R, c in tiles(C, 32) {
      let old = x[r, c]
      x[r, c] = old + 1
      atomic_add(calls[0], 1)
      let all = sum(x[r, c], across = c)
      atomic_add(calls[1], 1)
      y[r, c] = all - cumsum(old, across = c)
    }
  })",
      {x, calls, y});
  EXPECT_TRUE(matches(calls, Values{14, 14}));
  EXPECT_TRUE(matches(
      y, [&](At at) { return total(200, [&](Int n) { return (n > at.j ? before[at.i * 200 + n] : 0) + 1; }); }));
}

}  // namespace
}  // namespace kiln::test
