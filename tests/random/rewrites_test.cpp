// Seeded random kernels of the kinds that the GPU's passes rewrite, under random schedules. Programs of any kind seldom
// have the shapes and the alignment that those passes need.

#include <fmt/core.h>

#include <random>

#include "tests/random/compare.h"
#include "tests/support/backend.h"

namespace kiln::test {
namespace {

using enum DType;

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  int between(int lowest, int highest) {
    return lowest + static_cast<int>(engine_() % static_cast<unsigned>(highest - lowest + 1));
  }
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, static_cast<int>(choices.size()) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

struct Case {
  RandomProgram program;
  std::string schedule;
};

// Operands by TMA, gathered or from scratch, with scales or without, and in whole waves or not.
Case random_gemm(Dice& dice) {
  const int rows = dice.pick({64, 128, 96, 32});
  const int columns = dice.pick({64, 128});
  const int step = dice.pick({32, 64, 40});
  const int m = dice.between(1, 5 * rows);
  const int n = dice.between(1, 3 * columns);
  const int k = 8 * dice.between(1, 30);
  const char* a =
      dice.pick({"x1[m, k]", "x1[m, k]", "x1[x3[m] + index(m), k]", "x1[(index(m) * 3 + k.start) % M, k]", "s[m, k]"});
  const char* b = dice.pick({"x2[n, k]", "x2[n, k]", "x2[index(n) / 2, k]"});
  const char* scale = dice.pick({"", "", " * f32(x3[index(m) + k.start] % 3)[:, None]", " * f32(x3[m])[:, None]"});
  const char* end = dice.pick({"K", "K", "K - 8", "min(K, m.start + n.start)"});
  const char* height = dice.pick({"M", "M", "M / 2", "M - M"});
  RandomProgram program{"kernel k(x1: f16[M, K], x2: f16[N, K], x3: i32[M], out y4: f32[M, N])",
                        {fmt::format("scratch s: f16[{}, K]", height),
                         "parallel m in tiles(M, 32), k in tiles(K, 64) { s[m, k] = -x1[m, k] }",
                         fmt::format("parallel m in tiles(M, {}), n in tiles(N, {}) {{", rows, columns),
                         fmt::format("var acc = zeros(f32, {}, {})", rows, columns),
                         fmt::format("for k in tiles({}, {}) {{ acc += dot({} else 0, transpose({} else 0)){} }}", end,
                                     step, a, b, scale),
                         "y4[m, n] = acc + x3[m][:, None] }"},
                        {{"x1", F16, {m, k}}, {"x2", F16, {n, k}}, {"x3", I32, {m}}, {"y4", F32, {m, n}}}};
  const int warps = dice.pick({4, 8});
  const int stages = dice.between(2, 3);
  const int cluster = dice.between(1, 2);
  const int splits = dice.pick({1, 1, 3});
  return {program, fmt::format("producer=1 warps={} stages={} cluster={} splits={} wave={}", warps, stages, cluster,
                               splits, dice.pick({0, 4, 8}))};
}

// One product feeds another, as in attention, for any count of trips.
Case random_chain(Dice& dice) {
  const int rows = dice.pick({64, 128});
  const int step = dice.pick({32, 64});
  const int width = dice.pick({32, 40, 64});
  const int m = dice.between(1, dice.pick({3, 3, 15}) * rows);
  const int n = dice.between(1, 5 * step);
  const char* end =
      dice.pick({"N", "min(N, m.start)", "min(N, m.start + 8)", "64, min(m.start + 64, N)", "max(N - 5, 0)"});
  const char* key = dice.pick({"n", "n", "(index(n) * 5) % N"});
  const char* value = dice.pick({"n", "n", "index(n) / 2"});
  const char* mask = dice.pick({"", "if n.start % 64 == 0 { s = -s }", "s += x4[n] else 0"});
  const char* kept = dice.pick({"acc", "acc * (1 - 2 * (top % 2))[:, None]", "min(acc, 100)"});
  RandomProgram program{
      fmt::format("kernel k(x1: f16[M, {0}], x2: f16[N, {0}], x3: f16[N, {0}], x4: f32[N], out y5: f32[M, {0}])",
                  width),
      {fmt::format("parallel m in tiles(M, {}) {{", rows), "let q = x1[m, :]",
       fmt::format("var (acc, top) = (zeros(f32, {0}, {1}), zeros(f32, {0}))", rows, width),
       fmt::format("for n in tiles({}, {}) {{", end, step),
       fmt::format("var s = dot(q, transpose(x2[{}, :] else 0))", key), mask, "top = max(top, max(s, axis = 1))",
       fmt::format("acc = {} + dot(f16(s % 4), x3[{}, :] else 0) }}", kept, value), "y5[m, :] = acc + top[:, None] }"},
      {{"x1", F16, {m, width}},
       {"x2", F16, {n, width}},
       {"x3", F16, {n, width}},
       {"x4", F32, {n}},
       {"y5", F32, {m, width}}}};
  const int stages = dice.between(2, 3);
  return {program,
          fmt::format("producer=1 warps={} stages={} cluster={} lookahead=1", rows / 16, stages, dice.between(1, 2))};
}

// An operand of three axes, which may start outside its tensor.
Case random_patches(Dice& dice) {
  const int height = dice.pick({2, 4, 8});
  const int h = dice.between(1, 2 * height);
  const int w = dice.between(1, 40);
  const int k = 8 * dice.between(1, 12);
  const int step = dice.pick({16, 32, 64});
  const int shift = dice.between(-3, 3);
  RandomProgram program{
      fmt::format(
          "const BH = {}\nconst BW = 64 / BH\nkernel k(x1: f16[H, W, K], x2: f16[K, 32], out y3: f32[H, W, 32])",
          height),
      {"parallel h in tiles(H, BH), w in tiles(W, BW) {", "var acc = zeros(f32, 64, 32)",
       fmt::format("for k in tiles(K, {}) {{", step),
       fmt::format("acc += dot(reshape(x1[span(h.start + {0}, BH), span(w.start - {0}, BW), k] else 0, 64, {1}), x2[k, "
                   ":] else 0) }}",
                   shift, step),
       "y3[h, w, :] = reshape(acc, BH, BW, 32) }"},
      {{"x1", F16, {h, w, k}}, {"x2", F16, {k, 32}}, {"y3", F32, {h, w, 32}}}};
  return {program, fmt::format("producer=1 warps=4 stages=2 cluster={}", dice.between(1, 2))};
}

// Iterations of a few elements, which take different branches and trips.
Case random_tiny(Dice& dice) {
  const int width = dice.pick({1, 3, 8, 12, 40});
  const int count = dice.between(1, 300);
  const char* step = dice.pick({"t += sum(t) % 5", "t = cumsum(t, axis = 0) % 7", "t += x1[i + j, :] else 1",
                                "y3[i, :] = t; t = y3[i, iota(W) / 2]", "t = concat(t, -t, axis = 0)[1..W + 1]",
                                "if max(t) > 6 { t -= 1 }"});
  RandomProgram program{
      fmt::format("const W = {}\nkernel k(x1: f32[N, W], x2: i32[N], inout y3: f32[N, W], inout y4: i32[4])", width),
      {"parallel i in 0..N {", "var t = x1[i, :]", fmt::format("for j in 0..x2[i] % 4 {{ {} }}", step), "y3[i, :] = t",
       "atomic_add(y4[i % 5], i32(t[0])) }"},
      {{"x1", F32, {count, width}}, {"x2", I32, {count}}, {"y3", F32, {count, width}}, {"y4", I32, {4}}}};
  return {program, dice.pick({"warps=4 packed=4", "warps=2 packed=128", "warps=2 packed=2 stages=2"})};
}

// Loops in turn along rows, whose parts may be one cluster.
Case random_rows(Dice& dice) {
  const int rows = dice.between(1, 5);
  const int length = dice.between(1, 3000);
  const char* second = dice.pick({"", "for c in tiles(C, 128) { total += sum(x1[r, c] - top) }"});
  const char* end = dice.pick({"y2[r, 0] = top + total", "for c in tiles(C, 256) { y2[r, c] = x1[r, c] * top + total }",
                               "for c in 0..3 { y2[r, 0] += top }"});
  RandomProgram program{"kernel k(x1: f32[R, C], inout y2: f32[R, C])",
                        {"parallel r in 0..R {", "var (top, total) = (f32(-9), f32(0))",
                         "for c in tiles(r, C, 64) { top = max(top, max(x1[r, c]) - c.start % 3) }", second, end, "}"},
                        {{"x1", F32, {rows, length}}, {"y2", F32, {rows, length}}}};
  const int splits = dice.pick({2, 4, 8});
  return {program, fmt::format("splits={} cluster={}", splits, dice.pick({1, splits, splits}))};
}

// Taps at any offset of rows that may be unaligned, and a scatter into a small table.
Case random_stencil(Dice& dice) {
  const DType type = dice.pick({F16, F32, I8});
  const int tile = dice.pick({256, 512, 1024});
  const int length = dice.pick({16, 1}) * dice.between(1, 90);
  const int behind = dice.between(0, 17);
  const int ahead = dice.between(0, 17);
  const char* result = dice.pick({"t", "cumsum(t, axis = 0, across = l)", "t - max(t, axis = 0, across = l)"});
  RandomProgram program{fmt::format("kernel k(x1: {}[R, L], out y2: i32[R, L], inout y3: i32[9])", name_of(type)),
                        {fmt::format("parallel r in 0..R, l in tiles(L, {}) {{", tile),
                         fmt::format("let t = i32(x1[r, l - {}] + 2 * x1[r, l] - x1[r, l + {}])", behind, ahead),
                         fmt::format("y2[r, l] = {}", result), "atomic_add(y3[t % 10], t) }"},
                        {{"x1", type, {3, length}}, {"y2", I32, {3, length}}, {"y3", I32, {9}}}};
  return {program, dice.pick({"carry_across=0", "warps=2", "warps=1 carry_across=0"})};
}

using Rewrites = BackendTest;
INSTANTIATE_TEST_SUITE_P(, Rewrites, testing::Values("sm_90a", "gpu"), BackendTest::label_of);

void check(const std::string& backend, Case (*make)(Dice&)) {
  const std::uint64_t first = setting("KILN_RANDOM_FIRST", 0);
  for (std::uint64_t seed = first; seed < first + setting("KILN_RANDOM_COUNT", 24); ++seed) {
    Dice dice(seed);
    const auto [program, schedule] = make(dice);
    EXPECT_EQ(disagreement(fmt::format("{}@{}", backend, schedule), program), "")
        << fmt::format("KILN_RANDOM_FIRST={} KILN_RANDOM_COUNT=1, {}\n{}", seed, schedule, describe(program));
  }
}

TEST_P(Rewrites, KeepTheResultsOfGemms) { check(GetParam(), random_gemm); }
TEST_P(Rewrites, KeepTheResultsOfChainedProducts) { check(GetParam(), random_chain); }
TEST_P(Rewrites, KeepTheResultsOfPatches) { check(GetParam(), random_patches); }
TEST_P(Rewrites, KeepTheResultsOfTinyIterations) {
  check(GetParam(), random_tiny);
  if (!is_live_gpu(GetParam())) check("gfx942", random_tiny);
}
TEST_P(Rewrites, KeepTheResultsOfLongRows) { check(GetParam(), random_rows); }
TEST_P(Rewrites, KeepTheResultsOfStencils) { check(GetParam(), random_stencil); }

}  // namespace
}  // namespace kiln::test
