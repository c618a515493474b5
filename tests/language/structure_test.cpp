// Records, and functions that are written inside others.

#include "tests/language/common.h"

namespace kiln::test {
namespace {

using enum DType;
using Structure = BackendTest;
KILN_ON_EVERY_BACKEND(Structure);

TEST_P(Structure, RecordsKeepTheirFieldsThroughLoopsChoicesAndScans) {
  const HostTensor x = list(I32, {3, -1, 4, 1, -5, 9, 2});
  HostTensor y(I32, {3});
  HostTensor states(I32, {7});
  run(R"(
fn chain(a, b) = (rate = a.rate * b.rate, state = b.rate * a.state + b.state)
kernel k(x: i32[L], out y: i32[3], out states: i32[L]) {
  parallel _ in 0..1 {
    var seen = (total = 0, best = (value = i32(-99), place = -1))
    for i in 0..L {
      seen.total += x[i]
      seen.best = where(x[i] > seen.best.value, (x[i], i), seen.best)
    }
    let (value, place) = seen.best
    y[:] = [seen.total, value, place]
  }
  parallel l in tiles(L, 4) { states[l] = scan(chain, (rate = i32(2), state = x[l]), across = l).state }
})",
      {x, y, states});
  EXPECT_TRUE(matches(y, {13, 9, 5}));
  EXPECT_TRUE(matches(states, {3, 5, 14, 29, 53, 115, 232}));
}

TEST_P(Structure, AnInnerFunctionSeesTheNamesAroundIt) {
  const HostTensor x = list(I32, {1, 2, 3, 4, 5});
  HostTensor y(I32, {5});
  run(R"(
fn compose(f, g) = fn(v) = f(g(v))
fn shifted(v, by = 1, times = by * 10) = (v + by) * times
kernel k<MODULUS = 7>(x: i32[L], out y: i32[L]) {
  fn store(l, v) { y[l] = v }
  parallel l in tiles(L, 8) {
    let factor = x[1]
    fn scaled(v) = v * factor
    let factor = 1000
    let twice = compose(compose(scaled, scaled), fn(v) {
      let w = shifted(v)
      return w + shifted(0, times = factor)
    })
    store(l, twice(x[l]) + scan(fn(a, b) = a * b % MODULUS, x[l]))
  }
})",
      {x, y});
  EXPECT_TRUE(matches(y, {4081, 4122, 4166, 4203, 4241}));
}

TEST_P(Structure, AFunctionParameterSeesTheOtherParameters) {
  const HostTensor x = whole(DType::F32, {10});
  const HostTensor y(DType::F32, {10});
  run(R"(kernel k<B = 4, fn act = fn(v) = v * by + B, fn mask = None>(x: f32[N], out y: f32[N], by: f32 = 3) {
  parallel i in tiles(N, B) { if mask == None { y[i] = act(x[i]) } }
})",
      {x, y});
  EXPECT_TRUE(matches(y, [&](At at) { return x(at) * 3 + 4; }));
}

}  // namespace
}  // namespace kiln::test
