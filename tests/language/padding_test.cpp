// The positions of a span that are not live change no result.

#include <gmock/gmock.h>

#include "tests/language/common.h"

namespace kiln::test {
namespace {

using enum DType;

class Padding : public BackendTest {
 protected:
  static constexpr Int kLength = 100;

  const HostTensor x = HostTensor(F32, {kLength}).randomize(1, -5, -3);

  /// What `statements` store in `y`.
  Values results_of(const std::string& statements, Int count) const {
    const HostTensor y = HostTensor(F32, {count}).fill([](At) { return 0; });
    run(fmt::format("fn affine((a1, b1), (a2, b2)) = (a1 * a2, a2 * b1 + b2)\nfn last(a, b) = b\n"
                    "kernel k(x: f32[N], inout y: f32[M]) {{ parallel _ in 0..1 {{\n{}\n}} }}",
                    statements),
        {x, y});
    return y.values();
  }

  double sum_of(const std::function<double(double)>& term) const {
    return total(kLength, [&](Int i) { return term(x(i)); });
  }
  double largest() const { return std::ranges::max(x.values()); }

  static auto are_near(const Values& expected) {
    std::vector<testing::Matcher<double>> each;
    for (const double value : expected) each.push_back(testing::DoubleNear(value, 1e-5 * std::abs(value)));
    return testing::ElementsAreArray(each);
  }
};
KILN_ON_EVERY_BACKEND(Padding);

TEST_P(Padding, IsLeftOutOfReductions) {
  const double mean = sum_of([](double v) { return v; }) / kLength;
  EXPECT_THAT(results_of(R"(for i in tiles(N, 128) {
    let centred = x[i] - sum(x[i]) / N
    y[0] = max(x[i] - 2); y[1] = sum(exp(x[i])); y[2] = min(abs(x[i])); y[3] = sum(centred * centred)
    y[4] = reduce(last, x[i]); y[5] = sum(index(i)); y[6] = max(sum(reshape(x[i], 4, 32), axis = 1))
    y[7] = f32(sum(x[i] * inf) == -inf)
  })",
                         8),
              are_near({largest() - 2, sum_of([](double v) { return std::exp(v); }), -largest(),
                        sum_of([&](double v) { return (v - mean) * (v - mean); }), x(kLength - 1), 4950,
                        x(96) + x(97) + x(98) + x(99), 1}));
}

TEST_P(Padding, CountsIfTheAuthorGaveItAValueOrItIsLive) {
  const double sum = sum_of([](double v) { return v; });
  EXPECT_THAT(results_of(R"(for i in tiles(N, 128) {
    y[0] = sum(x[i] else 1); y[1] = sum(where(live(i), x[i], 2)); y[2] = sum(x[i + 1] + 1)
    y[3] = sum(x[span(0, 128)] + 1); y[4] = sum(!live(i)); y[5] = sum(where(index(i) < N, x[i], 3))
  })",
                         6),
              are_near({sum + 28, sum + 56, sum - x(0) + 100, sum + 128, 28, sum + 84}));
}

TEST_P(Padding, LeavesAScanItsRunningValue) {
  double state = 0;
  for (const double value : x.values()) state = state * value / 8 + value;
  EXPECT_THAT(results_of(R"(var (h, offset) = (0.0, 0.0)
  for i in tiles(N, 64) {
    h = scan(affine, (x[i] / 8, x[i]), init = (1, h))[1][-1]
    offset += cumsum(x[i], exclusive = true)[-1] + x[i][-1]
  }
  y[0] = h; y[1] = offset
  for i in tiles(N, 128) { y[2] = scan(max, x[i], reverse = true)[0] })",
                         3),
              are_near({state, sum_of([](double v) { return v; }), largest()}));
}

TEST_P(Padding, IsLeftOutOfRunningValues) {
  const double exponentials = sum_of([](double v) { return std::exp(v); });
  Values results = results_of(R"(var (tops, sums, unrolled) = (full(f32, -inf, 64), zeros(f32, 64), zeros(f32, 64))
  var (decaying, temporary, total) = (zeros(f32, 64), zeros(f32, 64), 0.0)
  for i in tiles(N, 64) {
    tops = max(tops, x[i])
    sums += exp(x[i])
    y[2] = sum(sums)
    decaying = decaying * 0.5 + x[i]
    temporary = exp(x[i])
    total += sum(temporary)
    y[6..70] += exp(x[i])
  }
  unroll for i in tiles(100, 64) { unrolled += exp(x[i]) }
  y[0] = max(tops); y[1] = sum(sums); y[3] = decaying[-1]; y[4] = total; y[5] = sum(unrolled)
  y[6] = sum(y[6..70]))",
                              70);
  results.resize(7);
  EXPECT_THAT(results,
              are_near({largest(), exponentials, exponentials, x(63), exponentials, exponentials, exponentials}));
}

TEST_P(Padding, DoesNotStopAnOnlineSoftmaxFromRescalingItsSums) {
  EXPECT_THAT(results_of(R"(var (top, sums) = (-inf, zeros(f32, 64))
  for i in tiles(N, 64) {
    let scores = x[i] + f32(i.start) / 32
    let higher = max(top, max(scores))
    (top, sums) = (higher, sums * exp(top - higher) + exp(scores - higher))
  }
  y[0] = sum(sums) * exp(top))",
                         1),
              are_near({total(kLength, [&](Int i) { return std::exp(x(i) + (i < 64 ? 0 : 2)); })}));
}

TEST_P(Padding, IsLeftOutOfScattersAndAtomics) {
  const HostTensor counts = list(I32, {0, 0, 0, 0});
  const HostTensor placed = list(I32, {7, 7, 7, 7});
  const HostTensor tops = list(I32, {-9, -9, -9, -9});
  run(R"(kernel k(ids: i32[N], inout counts: i32[4], inout placed: i32[4], inout tops: i32[4]) {
    parallel i in tiles(N, 4) {
      atomic_add(counts[ids[i]], 1)
      placed[ids[i]] = -ids[i]
      atomic_max(tops[:], -ids[i])
    }
  })",
      {list(I32, {3, 1}), counts, placed, tops});
  EXPECT_TRUE(matches(counts, {0, 1, 0, 1}));
  EXPECT_TRUE(matches(placed, {7, -1, 7, -3}));
  EXPECT_TRUE(matches(tops, {-3, -1, -9, -9}));
}

// Past `used` the keys and values are NaN, as in a cache.
TEST_P(Padding, IsLeftOutOfTheDepthOfAProduct) {
  constexpr Int kUsed = 70;
  const HostTensor q = HostTensor(F16, {64, 16}).randomize(1, -0.25, 0.25);
  const HostTensor numbers = HostTensor(F16, {128, 16}).randomize(2);
  const HostTensor cache = HostTensor(F16, {128, 16}).fill([&](At at) { return at.i < kUsed ? numbers(at) : kNan; });
  const auto weight = [&](Int i, Int n) { return std::exp(total(16, [&](Int d) { return q(i, d) * cache(n, d); })); };
  for (const char* rows : {"n", "index(n)", "span(n.start, 64)"}) {
    const HostTensor o(F32, {64, 16});
    run(fmt::format(R"(kernel k(q: f16[64, 16], cache: f16[N, 16], out o: f32[64, 16], used: i32) {{
      parallel _ in 0..1 {{
        var (acc, total) = (zeros(f32, 64, 16), zeros(f32, 64))
        for n in tiles(used, 64) {{
          let p = exp(dot(q[:, :], transpose(cache[n, :])))
          (acc, total) = (acc + dot(f16(p), cache[{}, :]), total + sum(p, axis = 1))
        }}
        o[:, :] = acc / total[:, None]
      }}
    }})",
                    rows),
        {q, cache, o, kUsed});
    const auto expected = [&](At at) {
      return total(kUsed, [&](Int n) { return weight(at.i, n) * cache(n, at.j); }) /
             total(kUsed, [&](Int n) { return weight(at.i, n); });
    };
    EXPECT_TRUE(matches(o, expected, 1e-3)) << rows;
  }
}

TEST_P(Padding, BreaksNoRequirement) {
  EXPECT_THAT(results_of("for i in tiles(N, 128) { assert x[i] < 0; y[0] = 1 }", 1), are_near({1}));
}

}  // namespace
}  // namespace kiln::test
