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

std::string random_split(Dice& dice) {
  const int splits = dice.pick({2, 3, 8, 40});
  return fmt::format("splits={} wave={}", splits, dice.pick({0, 0, 16}));
}

// A state that decays, flips or grows, with a product or without.
Case random_recurrence(Dice& dice) {
  const int length = dice.between(1, 900);
  const char* factor =
      dice.pick({"-1", "f32(x2[t.start] % 3 - 1)", "f32(x2[t] % 2)[:, None]", "f32(1 + i32(t.start == 64))"});
  const char* term = dice.pick({"f32(v)", "dot(v, transpose(v))"});
  const char* store = dice.pick({"", "y3[r, t, :] = h", "y3[r, t, :] = h; total += sum(h, axis = 0)"});
  RandomProgram program{
      "kernel k(x1: f16[R, L, 32], x2: i32[L], inout y3: f32[R, L, 32], out y4: f32[R, 32])",
      {"parallel r in 0..R {", "var (h, total) = (full(f32, r, 32, 32), zeros(f32, 32))",
       dice.pick({"for u in tiles(L, 32) {", "for u in reverse(tiles(L, 32)) {"}),
       "let t = span(u.start, 32); let v = x1[r, t, :] else 0",
       fmt::format("h = h * {} + {}; {} }}", factor, term, store), "y4[r, :] = h[3] + total }"},
      {{"x1", F16, {2, length, 32}}, {"x2", I32, {length}}, {"y3", F32, {2, length, 32}}, {"y4", F32, {2, 32}}}};
  return {program, random_split(dice)};
}

// A real or complex state that runs through a scan in each trip, behind an early `return` or not.
Case random_chunked_scan(Dice& dice) {
  const int length = dice.between(1, 700);
  const bool is_reversed = dice.pick({false, true});
  const std::string options =
      fmt::format("axis = 1, reverse = {}, exclusive = {}", is_reversed, dice.pick({false, true}));
  const std::string step =
      dice.pick({false, true})
          ? "let (_, p) = scan(affine, (2 * on - 1, v), init = (1, h), " + options + "); let q = p"
          : "let (_, _, p, q) = scan(turn, (on, 1 - on, v, -v), init = (1, 0, h, j), " + options + ")";
  RandomProgram program{
      "fn affine((a1, b1), (a2, b2)) = (a1 * a2, a2 * b1 + b2)\n"
      "fn turn((a, b, x, y), (c, d, z, w)) = (c * a - d * b, c * b + d * a, c * x - d * y + z, c * y + d * x + w)\n"
      "kernel k(x1: f32[R, 8, L], x2: i32[L], inout y3: f32[R, 8, L], inout y4: f32[8])",
      {"parallel r in 0..R {", dice.pick({"", "if r == 1 { return }"}), "var (h, j) = (full(f32, r, 8), zeros(f32, 8))",
       is_reversed ? "for t in reverse(tiles(L, 32)) {" : "for t in tiles(L, 32) {",
       "let (v, on) = (x1[r, :, t] else 0, f32((x2[t] else 1) % 2))", step,
       fmt::format("(h, j) = (p[:, {0}], q[:, {0}]); y3[r, :, t] = p + q", is_reversed ? 0 : -1),
       dice.pick({"} }", "atomic_max(y4[:], h) } }"})},
      {{"x1", F32, {3, 8, length}}, {"x2", I32, {length}}, {"y3", F32, {3, 8, length}}, {"y4", F32, {8}}}};
  return {program, random_split(dice)};
}

// Attention of a few rows or many. Scores are small integers, so that no weight is rounded.
Case random_decoding(Dice& dice) {
  const int rows = dice.pick({4, 16, 64});
  const int m = dice.between(1, 2 * rows);
  const int n = dice.between(1, 600);
  const char* visible = dice.pick({"live(n)", "live(n) && index(n) <= 5 * index(m)[:, None]"});
  RandomProgram program{
      "kernel k(x1: f16[M, 32], x2: f16[N, 32], x3: f16[N, 32], out y4: f32[M, 32])",
      {fmt::format("parallel m in tiles(M, {}) {{", rows),
       fmt::format("var (acc, top, total) = (zeros(f32, {0}, 32), full(f32, -inf, {0}), zeros(f32, {0}))", rows),
       "for n in tiles(N, 32) {",
       fmt::format("let s = where({}, dot(x1[m, :] else 0, transpose(x2[n, :] else 0)) % 4, -inf)", visible),
       "let higher = max(top, max(s, axis = 1))", "let (shrink, p) = (exp2(top - higher), exp2(s - higher[:, None]))",
       "acc = acc * shrink[:, None] + dot(f16(p), x3[n, :] else 0)",
       "(top, total) = (higher, total * shrink + sum(p, axis = 1)) }", "y4[m, :] = acc + (top + total)[:, None] }"},
      {{"x1", F16, {m, 32}}, {"x2", F16, {n, 32}}, {"x3", F16, {n, 32}}, {"y4", F32, {m, 32}}}};
  return {program, random_split(dice)};
}

// Two loops in a nest, which store and add up.
Case random_nest(Dice& dice) {
  const int batch = dice.between(1, 9);
  const int length = dice.between(1, 700);
  RandomProgram program{"kernel k(x1: f32[B, 3, L], out y2: f32[B, 3, L], out y3: f32[3, 2])",
                        {"parallel d in 0..3 {", "var sums = zeros(f32, 2, 64)",
                         "for b in 0..B { for l in tiles(L, 64) { let v = x1[b, d, l] else 0",
                         "y2[b, d, l] = v + b; sums[0] += v; sums[1] += v * v } }", "y3[d, :] = sum(sums, axis = 1) }"},
                        {{"x1", F32, {batch, 3, length}}, {"y2", F32, {batch, 3, length}}, {"y3", F32, {3, 2}}}};
  return {program, random_split(dice)};
}

// Tiles large enough for their products to lag, by tensor cores or by FMA.
Case random_large_gemm(Dice& dice) {
  const DType type = dice.pick({F16, F16, F32});
  const int m = dice.between(1, 140);
  const int k = 8 * dice.between(1, 12);
  const bool is_transposed = dice.between(0, 1) == 1;
  RandomProgram program{
      fmt::format("kernel k(x1: {0}[M, K], x2: {0}[K, 256], x3: {0}[256, K], out y4: f32[M, 256])", name_of(type)),
      {"parallel m in tiles(M, 128) {", "var acc = full(f32, 1, 128, 256)",
       fmt::format("for k in tiles(m.start, K, {}) {{", dice.pick({16, 32})),
       fmt::format("acc += dot(x1[m, k], {}) }}", is_transposed ? "transpose(x3[:, k])" : "x2[k, :]"),
       "y4[m, :] = acc }"},
      {{"x1", type, {m, k}}, {"x2", type, {k, 256}}, {"x3", type, {256, k}}, {"y4", F32, {m, 256}}}};
  return {program, fmt::format("warps=8 stages=2 producer={}", dice.between(0, 1))};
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
TEST_P(Rewrites, KeepTheResultsOfChunkedScans) { check(GetParam(), random_chunked_scan); }
TEST_P(Rewrites, KeepTheResultsOfRecurrences) { check(GetParam(), random_recurrence); }
TEST_P(Rewrites, KeepTheResultsOfDecoding) { check(GetParam(), random_decoding); }
TEST_P(Rewrites, KeepTheResultsOfNests) { check(GetParam(), random_nest); }
TEST_P(Rewrites, KeepTheResultsOfLaggingProducts) {
  check(is_live_gpu(GetParam()) ? GetParam() : "sm_86", random_large_gemm);
}
TEST_P(Rewrites, KeepTheResultsOfStencils) { check(GetParam(), random_stencil); }

}  // namespace
}  // namespace kiln::test
