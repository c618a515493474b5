// Atomics that gather in shared memory first, and those that go in vectors.

#include <fmt/core.h>

#include "tests/compiler/gpu/lower/every_gpu.h"

namespace kiln::test {
namespace {

using Atomics = BackendTest;
INSTANTIATE_TEST_SUITE_P(, Atomics, testing::Values("sm_50", "sm_90a", "gfx942", "gfx1100", "gpu"),
                         BackendTest::label_of);

// Some indices lie outside the table, the last tile is ragged, and a tile has padding of its own.
void expect_histogram(const std::string& backend, const char* op, DType type, int bins,
                      double (*combine)(double, double)) {
  SCOPED_TRACE(fmt::format("{} of {} into {}", op, name_of(type), bins));
  const HostTensor x = HostTensor(DType::I32, {2, 2500}).randomize(1, -3, bins + 3);
  const HostTensor weights = small_integers(HostTensor(type, {2, 2500}), 2);
  const HostTensor table = HostTensor(type, {2, bins}).fill([](At at) { return at.j % 3; });
  std::vector<double> expected = table.values();
  for (int row = 0; row < 2; ++row) {
    for (int i = 0; i < 2500; ++i) {
      const auto bin = static_cast<int>(x({row, i}));
      if (bin >= 0 && bin < bins) expected[row * bins + bin] = combine(expected[row * bins + bin], weights({row, i}));
    }
  }
  run_on(backend,
         fmt::format(R"(kernel k<T>(x: i32[R, L], w: T[R, L], inout table: T[R, BINS]) {{
           parallel r in 0..R {{ for l in tiles(L, 1000) {{ atomic_{}(table[r, x[r, l]], w[r, l]) }} }}
         }})",
                     op),
         {x, weights, table});
  EXPECT_TRUE(matches(table, expected));
}

TEST_P(Atomics, FillAHistogramOfAnyLength) {
  for (const int bins : {1, 77, 500, 501})
    expect_histogram(GetParam(), "add", DType::I32, bins, [](double a, double b) { return a + b; });
}

TEST_P(Atomics, FillAHistogramOfEachKind) {
  for (const DType type : {DType::F32, DType::I64})
    expect_histogram(GetParam(), "add", type, 300, [](double a, double b) { return a + b; });
  expect_histogram(GetParam(), "min", DType::I32, 300, [](double a, double b) { return std::min(a, b); });
  expect_histogram(GetParam(), "max", DType::I64, 300, [](double a, double b) { return std::max(a, b); });
}

TEST_P(Atomics, AddRowsThatRepeatOfAnyWidth) {
  for (const int width : {128, 132, 70}) {
    const HostTensor ids = HostTensor(DType::I32, {19}).randomize(1, -1, 5);
    const HostTensor x = small_integers(HostTensor(DType::F32, {19, width}), 2);
    const HostTensor table = HostTensor(DType::F32, {5, width}).fill([](At) { return 1; });
    run_on(GetParam(), R"(kernel k(ids: i32[N], x: f32[N, D], inout table: f32[V, D]) {
      parallel i in tiles(N, 8), d in tiles(D, 128) { atomic_add(table[ids[i], d], x[i, d]) }
    })",
           {ids, x, table});
    EXPECT_TRUE(matches(table, [&](At at) {
      double sum = 1;
      for (int i = 0; i < 19; ++i) sum += ids({i, 0}) == static_cast<double>(at.i) ? x({i, at.j}) : 0;
      return sum;
    })) << width;
  }
}

}  // namespace
}  // namespace kiln::test
