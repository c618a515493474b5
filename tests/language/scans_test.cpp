// Scans. Most compose maps h -> a h + b on `u32`, which is exact and does not commute.

#include "tests/language/common.h"

namespace kiln::test {
namespace {

using enum DType;
using Scans = BackendTest;
KILN_ON_EVERY_BACKEND(Scans);

constexpr const char* kAffine = "fn affine((a1, b1), (a2, b2)) = (a1 * a2, a2 * b1 + b2)\n";

struct Form {
  int axis = 1;
  bool reverse = false;
  bool has_init = false;
  bool exclusive = false;

  std::string text() const {
    return fmt::format("axis = {}, reverse = {}, exclusive = {}{}", axis, reverse, exclusive,
                       has_init ? ", init = (1, 77)" : "");
  }
};

// Odd factors, so that no product ever forgets what came before.
struct Steps {
  HostTensor a;
  HostTensor b;

  explicit Steps(const Extents& extents) : a(U32, extents), b(HostTensor(U32, extents).randomize(1, 0, 1e9)) {
    a.fill([&](At at) { return real(integer(b(at)) / 7 | 1); });
  }

  // Of the part from column `first` that has the extents of `h`.
  testing::AssertionResult give(const HostTensor& h, const Form& form, Int first = 0) const {
    const HostTensor expected(U32, h.extents());
    const Int length = h.extents()[form.axis];
    for (Int line = 0; line < h.extents()[1 - form.axis]; ++line) {
      Bits state = form.has_init ? 77 : 0;
      for (Int step = 0; step < length; ++step) {
        const Int along = form.reverse ? length - 1 - step : step;
        const At at = form.axis == 0 ? At{along, line} : At{line, along};
        const Bits next = a.bits({at.i, at.j + first}) * state + b.bits({at.i, at.j + first});
        expected.set_bits(at, form.exclusive ? state : next);
        state = next;
      }
    }
    return matches(h, expected.values()) << "\nwith " << form.text();
  }
};

void check_tile(const std::string& backend, const Extents& extents, const Form& form) {
  const Steps steps(extents);
  const HostTensor h(U32, extents);
  run_on(backend,
         kAffine + fmt::format(R"(kernel k<M, N>(a: u32[M, N], b: u32[M, N], out h: u32[M, N]) {{
    parallel _ in 0..1 {{ h[:, :] = scan(affine, (a[:, :], b[:, :]), {})[1] }}
  }})",
                               form.text()),
         {steps.a, steps.b, h});
  EXPECT_TRUE(steps.give(h, form)) << " on " << extents[0] << " x " << extents[1];
}

TEST_P(Scans, OfAnyLength) {
  for (const Int length : {1, 2, 33, 65, 128, 1025}) check_tile(GetParam(), {1, length}, {});
}

TEST_P(Scans, OfAnyLengthInReverse) {
  for (const Int length : {2, 33, 65, 128, 1025}) check_tile(GetParam(), {1, length}, {.reverse = true});
}

TEST_P(Scans, AlongEachAxis) {
  for (const int axis : {0, 1}) {
    for (const bool reverse : {false, true}) check_tile(GetParam(), {32, 64}, {.axis = axis, .reverse = reverse});
  }
}

TEST_P(Scans, WithAnInit) {
  check_tile(GetParam(), {3, 200}, {.has_init = true});
  check_tile(GetParam(), {48, 5}, {.axis = 0, .reverse = true, .has_init = true});
}

TEST_P(Scans, Exclusive) {
  check_tile(GetParam(), {3, 200}, {.has_init = true, .exclusive = true});
  check_tile(GetParam(), {3, 200}, {.reverse = true, .has_init = true, .exclusive = true});
  check_tile(GetParam(), {7, 1}, {.has_init = true, .exclusive = true});
}

TEST_P(Scans, OfASlice) {
  const Steps steps({4, 128});
  const HostTensor h(U32, {4, 70});
  run(kAffine + std::string(R"(kernel k(a: u32[4, 128], b: u32[4, 128], out h: u32[4, 70]) {
    parallel _ in 0..1 { h[:, :] = scan(affine, (a[:, :][:, 13..83], b[:, :][:, 13..83]), axis = 1)[1] }
  })"),
      {steps.a, steps.b, h});
  EXPECT_TRUE(steps.give(h, {}, 13));
}

TEST_P(Scans, WithBuiltInOperatorsAlongAMiddleAxis) {
  const HostTensor x = whole(I8, {3, 21, 6});
  const HostTensor y(I32, {3, 3, 21, 6});
  run(R"(kernel k(x: i8[3, 21, 6], out y: i32[3, 3, 21, 6]) {
    parallel _ in 0..1 {
      let t = x[:, :, :]
      y[0, :, :, :] = cumsum(t * 30, axis = 1, exclusive = true)
      y[1, :, :, :] = scan(max, t, axis = 1, init = iota(6) - 3)
      y[2, :, :, :] = cumsum(t > 0, axis = 1, reverse = true)
    }
  })",
      {x, y});
  EXPECT_TRUE(matches(y, [&](At at) {
    if (at.i == 0) return 30 * total(at.k, [&](Int n) { return x(at.j, n, at.l); });
    if (at.i == 2) return total(21, [&](Int n) { return x(at.j, at.k + n, at.l) > 0 ? 1 : 0; });
    double highest = real(at.l - 3);
    for (Int n = 0; n <= at.k; ++n) highest = std::max(highest, x(at.j, n, at.l));
    return highest;
  }));
}

TEST_P(Scans, OfSegmentsWithElementsOfMixedTypes) {
  const HostTensor x = whole(F64, {700});
  const HostTensor starts = HostTensor(Bool, {700}).fill([](At at) { return at.i % 97 == 5 || at.i == 256 ? 1 : 0; });
  const HostTensor y(F64, {700});
  run(R"(fn segmented((f1, v1), (f2, v2)) = (f1 || f2, where(f2, v2, v1 + v2))
  kernel k(x: f64[L], starts: bool[L], out y: f64[L]) {
    parallel l in tiles(L, 64) { y[l] = scan(segmented, (starts[l], x[l]), axis = 0, across = l)[1] }
  })",
      {x, starts, y});
  double sum = 0;
  EXPECT_TRUE(matches(y, [&](At at) { return sum = (starts(at) != 0 ? 0 : sum) + x(at); }));
}

void check_across(const std::string& backend, const Form& form, const Extents& tile,
                  const std::vector<Extents>& sizes) {
  const std::string program = kAffine + fmt::format(R"(kernel k(a: u32[M, N], b: u32[M, N], out h: u32[M, N]) {{
    parallel m in tiles(M, {}), n in tiles(N, {}) {{ h[m, n] = scan(affine, (a[m, n], b[m, n]), {}, across = {})[1] }}
  }})",
                                                    tile[0], tile[1], form.text(), form.axis == 0 ? "m" : "n");
  for (const Extents& extents : sizes) {
    const Steps steps(extents);
    const HostTensor h(U32, extents);
    run_on(backend, program, {steps.a, steps.b, h});
    EXPECT_TRUE(steps.give(h, form)) << " on " << extents[0] << " x " << extents[1];
  }
}

TEST_P(Scans, AcrossAChainOfAnyLength) {
  check_across(GetParam(), {}, {1, 128}, {{1, 1}, {1, 128}, {3, 129}, {1, 10007}});
}
TEST_P(Scans, AcrossManyChains) { check_across(GetParam(), {.has_init = true}, {1, 32}, {{700, 70}}); }
TEST_P(Scans, AcrossInReverse) { check_across(GetParam(), {.reverse = true}, {2, 48}, {{3, 5}, {3, 1001}}); }
TEST_P(Scans, AcrossTheFirstAxis) { check_across(GetParam(), {.axis = 0, .has_init = true}, {5, 40}, {{203, 50}}); }

TEST_P(Scans, AcrossAndExclusive) {
  for (const bool reverse : {false, true}) {
    check_across(GetParam(), {.reverse = reverse, .has_init = true, .exclusive = true}, {2, 64}, {{3, 333}});
  }
}

TEST_P(Scans, APositionThatIsNotLiveGivesTheRunningValue) {
  const HostTensor y(I32, {3, 8});
  run(R"(kernel k(out y: i32[3, 8], n: i32) {
    parallel l in tiles(n, 4) {
      let (ones, all) = (full(i32, 1, 4), span(l.start, 4))
      y[0, all] = cumsum(ones, axis = 0, across = l)
      y[1, all] = cumsum(ones, axis = 0, across = l, exclusive = true, init = 10)
      y[2, all] = cumsum(ones, axis = 0, across = l, reverse = true)
    }
  })",
      {y, 6});
  EXPECT_TRUE(matches(y, Values{1, 2, 3, 4, 5, 6, 6, 6, 10, 11, 12, 13, 14, 15, 16, 16, 6, 5, 4, 3, 2, 1, 0, 0}));
}

TEST_P(Scans, AcrossARangeThatStartsAnywhere) {
  const HostTensor x = whole(I32, {300});
  const HostTensor y(I32, {300});
  run(R"(kernel k(x: i32[L], out y: i32[L]) {
    parallel l in reverse(tiles(7, L - 9, 32)) { y[l] = cumsum(x[l] else 5, axis = 0, across = l) }
  })",
      {x, y});
  EXPECT_TRUE(matches(
      y, [&](At at) { return at.i < 7 || at.i >= 291 ? -1 : total(at.i - 6, [&](Int n) { return x(7 + n); }); }));
}

TEST_P(Scans, AcrossTwoDimensionsInOneBlock) {
  const HostTensor x = whole(I32, {21, 50});
  const HostTensor y(I32, {21, 50});
  run(R"(kernel k(x: i32[M, N], out y: i32[M, N]) {
    parallel m in tiles(M, 4), n in tiles(N, 16) {
      y[m, n] = cumsum(cumsum(x[m, n], axis = 1, across = n), axis = 0, across = m)
    }
  })",
      {x, y});
  EXPECT_TRUE(matches(y, [&](At at) {
    return total(at.i + 1, [&](Int i) { return total(at.j + 1, [&](Int j) { return x(i, j); }); });
  }));
}

TEST_P(Scans, AcrossInBothDirectionsWithEffectsBetween) {
  const HostTensor x = whole(I32, {2, 600});
  const HostTensor before = HostTensor(I32, {2, 600}).fill(x.values());
  const HostTensor y(I32, {2, 600});
  const HostTensor visits = list(I32, {0});
  run(R"(kernel k(inout x: i32[R, L], out y: i32[R, L], inout visits: i32[1]) {
    parallel r in 0..R, l in tiles(L, 256) {
      let given = x[r, l]
      x[r, l] = cumsum(given, axis = 0, across = l)
      atomic_add(visits[0], 1)
      y[r, l] = cumsum(x[r, l], axis = 0, across = l, reverse = true) + given
    }
  })",
      {x, y, visits});
  EXPECT_TRUE(matches(x, [&](At at) { return total(at.j + 1, [&](Int n) { return before(at.i, n); }); }));
  EXPECT_TRUE(
      matches(y, [&](At at) { return before(at) + total(600 - at.j, [&](Int n) { return x(at.i, at.j + n); }); }));
  EXPECT_TRUE(matches(visits, Values{6}));
}

TEST_P(Scans, SplitAnywhereEqualOneCall) {
  const Steps steps({2, 150});
  for (const Int split : {0, 1, 64, 149}) {
    const HostTensor h(U32, {2, 151});
    h.view_of({2}, {151}).fill(Values{77, 77});
    for (const auto& [first, length] : {std::pair{Int{0}, split}, {split, 150 - split}}) {
      const HostTensor before = list(U32, h.view_of({2}, {151}, first).values());
      run(kAffine + std::string(R"(kernel k(a: u32[R, L], b: u32[R, L], before: u32[R], out h: u32[R, L]) {
        parallel r in 0..R, l in tiles(L, 64) {
          h[r, l] = scan(affine, (a[r, l], b[r, l]), axis = 0, init = (1, before[r]), across = l)[1]
        }
      })"),
          {steps.a.view_of({2, length}, {150, 1}, first), steps.b.view_of({2, length}, {150, 1}, first), before,
           h.view_of({2, length}, {151, 1}, first + 1)});
    }
    EXPECT_TRUE(steps.give(h.view_of({2, 150}, {151, 1}, 1), {.has_init = true})) << " split at " << split;
  }
}

TEST_P(Scans, GiveTheSameBitsEveryTime) {
  const HostTensor x = HostTensor(F32, {1, 30000}).randomize(1);
  const HostTensor first(F32, {1, 30000});
  run("lib:cumsum", {x, first, arg("BL", 256)});
  for (int again = 0; again < 3; ++again) {
    const HostTensor y(F32, {1, 30000});
    run("lib:cumsum", {x, y, arg("BL", 256)});
    EXPECT_TRUE(matches(y, first.values()));
  }
}

}  // namespace
}  // namespace kiln::test
