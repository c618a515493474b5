// The library's running sums and its recurrence at the edges of their types, against plain loops in float64.

#include "tests/kernels/mamba/tape.h"

namespace kiln::test::tape {
namespace {

using enum DType;

using RowScans = BackendTest;
KILN_ON_EVERY_BACKEND(RowScans);

// Gives a and b of a step.
using Row = std::pair<double, double> (*)(std::int64_t step);
constexpr std::int64_t kLength = 2500;

// In each, a product of rates leaves the range of f32 or f64, and no state does.
const std::vector<Row> kRows = {
    [](std::int64_t t) { return std::pair<double, double>(2, t == kLength - 10); },
    [](std::int64_t t) { return std::pair<double, double>(-2, t == kLength - 240 ? 0x1p-120 : 0); },
    [](std::int64_t t) { return std::pair<double, double>(t / 240 % 2 == 0 ? 0.5 : 2, t == 0 ? 0x1p120 : 0); },
    [](std::int64_t t) { return std::pair<double, double>(t % 4 < 2 ? 0x1p100 : 0x1p-100, t == 3 ? 0x1p-100 : 0); },
    [](std::int64_t t) {
      return std::pair<double, double>(t == 5 ? 0 : t < 5 || t > 2400 ? 1 : 1e30, t < 5 || t > 2400);
    },
    [](std::int64_t t) {
      return std::pair<double, double>(t == 0 ? INFINITY : t == 1600 ? NAN : 1, 1);
    },
};

std::vector<double> states_of(const HostTensor& a, const HostTensor& b) {
  std::vector<double> states;
  for (std::int64_t i = 0; i < a.count(); ++i) {
    const At at = a.position(i);
    states.push_back(b(at) + (at.j == 0 ? 0 : a(at) * states.back()));
  }
  return states;
}

// Every state is a power of two or a small integer, and so exact.
TEST_P(RowScans, RatesMayMultiplyToMoreThanAnyTypeHolds) {
  const Extents extents = {std::ssize(kRows), kLength};
  const HostTensor a = HostTensor(F32, extents).fill([](At at) { return kRows[at.i](at.j).first; });
  const HostTensor b = HostTensor(F32, extents).fill([](At at) { return kRows[at.i](at.j).second; });
  const std::vector<double> states = states_of(a, b);
  const HostTensor h(F32, extents);
  for (const Argument& steps : {Argument(absent), Argument(64)}) {
    run("lib:recurrence", {a, b, h, arg("BL", steps)});
    EXPECT_TRUE(matches(h, states));
    EXPECT_EQ(h(0, kLength - 1), 512);
  }
  const HostTensor in_place = HostTensor(F32, extents).fill(b.values());
  run("lib:recurrence", {a, in_place, in_place, arg("BL", 64)});
  EXPECT_TRUE(matches(in_place, states));

  // The gradient is the same recurrence from the other end, with each rate a step later.
  const HostTensor later = HostTensor(F32, extents).fill([&](At at) { return a(at.i, kLength - at.j); });
  const HostTensor dh = HostTensor(F32, extents).fill([&](At at) { return b(at.i, kLength - 1 - at.j); });
  const HostTensor ones = HostTensor(F32, extents).fill([](At) { return 1; });
  const HostTensor da(F32, extents);
  const HostTensor db(F32, extents);
  run("lib:recurrence_backward", {later, ones, dh, da, db});
  EXPECT_TRUE(matches(db, [&](At at) { return h(at.i, kLength - 1 - at.j); }));
  EXPECT_TRUE(matches(da, [&](At at) { return db(at) * (at.j == 0 ? 0 : 1); }));

  // So is the derived one, although these states are all 0.
  const std::string derived = "import \"lib:recurrence\"\nkernel g(a, b, dh, da, db) = gradient(recurrence)";
  const HostTensor zeros = HostTensor(F32, extents).fill([](At) { return 0; });
  const HostTensor derived_db(F32, extents);
  run_on(GetParam(), derived, {later, zeros, dh, da, derived_db}, {}, "g");
  EXPECT_TRUE(matches(derived_db, db.values()));
}

TEST_P(RowScans, SumsTakeTheTypeOfAWiderResult) {
  const HostTensor starts = HostTensor(Bool, {1, 100}).fill([](At at) { return at.j == 60; });
  for (const auto& [type, result, term] : {std::tuple{I8, I32, 100.0}, {I32, I64, 2e9}, {F8E4M3, F32, 448.0}}) {
    const HostTensor x = HostTensor(type, {1, 100}).fill(std::vector(100, term));
    const HostTensor y(result, x.extents());
    run("lib:cumsum", {x, y});
    EXPECT_TRUE(matches(y, [&](At at) { return x(at) * static_cast<double>(at.j + 1); }));
    run("lib:segmented_cumsum", {x, starts, y});
    EXPECT_TRUE(matches(y, [&](At at) { return x(at) * static_cast<double>(at.j % 60 + 1); }));
  }
}

}  // namespace
}  // namespace kiln::test::tape
