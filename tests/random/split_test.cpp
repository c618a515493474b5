// The passes that share out loops, against the interpreter on the loops as they were written.

#include <algorithm>

#include "compiler/ir/print.h"
#include "compiler/passes/simplify.h"
#include "compiler/passes/sink_reductions.h"
#include "compiler/passes/split_k.h"
#include "tests/random/compare.h"
#include "tests/support/backend.h"

namespace kiln::test {
namespace {

// Gives how many more `parallel`s there are, or 1 if the pass only changed one.
int check_pass(const RandomProgram& program, const std::function<void(ir::Kernel&)>& pass) {
  int changes = 0;
  const std::vector<HostTensor> actual = interpreted(program, [&](ir::Kernel& kernel) {
    simplify(kernel);
    const ir::Kernel before = kernel;
    pass(kernel);
    const auto added = static_cast<int>(ir::parallels_of(kernel).size() - ir::parallels_of(before).size());
    changes = ir::to_string(kernel) == ir::to_string(before) ? 0 : std::max(added, 1);
  });
  if (changes == 0) return 0;
  const std::vector<HostTensor> expected = interpreted(program);
  for (std::size_t i = 0; i < actual.size(); ++i)
    EXPECT_TRUE(matches(actual[i], expected[i].values())) << describe(program);
  return changes;
}

int check_split_sums(const RandomProgram& program, int parts) {
  SCOPED_TRACE(parts);
  return check_pass(program, [&](ir::Kernel& kernel) {
    const Variant variant{.tensors = std::vector<TensorFacts>(program.tensors.size())};
    const std::vector<int> origins = split_k(
        kernel, variant, std::vector(ir::parallels_of(kernel).size(), Split{.parts = parts, .in_cluster = parts == 5}));
    EXPECT_EQ(origins.size(), ir::parallels_of(kernel).size());
  });
}

RandomProgram sum_of_products(const std::string& before, const std::string& trip) {
  return {"kernel k(x1: f16[M, K], x2: f16[K, 8], inout y3: f32[M, 8])",
          {"parallel m in tiles(M, 4), half in 0..2 {", "let n = span(4 * half, 4)", "var (acc, count) = (y3[m, n], 5)",
           before, "for k in tiles(m.start, K, 8) { let p = dot(x1[m, k], x2[k, n]); " + trip + " }",
           "y3[m, n] = max(acc, 0) + count }"},
          {{"x1", DType::F16, {11, 37}}, {"x2", DType::F16, {37, 8}}, {"y3", DType::F32, {11, 8}}}};
}

TEST(SplitK, GiveTheSameInAnyCountOfParts) {
  for (const int parts : {2, 3, 16}) {
    for (const char* trip : {"acc += p", "acc = p * 2 + acc - 1; count += k.start"}) {
      EXPECT_EQ(check_split_sums(sum_of_products("", trip), parts), 1) << trip;
    }
  }
  EXPECT_EQ(check_split_sums(sum_of_products("", "acc += p"), 1), 0);
}

TEST(SplitK, LeaveAloneWhatIsNeitherASumNorARecurrence) {
  for (const char* trip : {"acc = acc * (acc % 2) + p", "acc = p", "acc += p; count = 1",
                           "acc += p * count; count += i64(acc[0, 0]) % 2", "acc += p; y3[m, n] = p"}) {
    EXPECT_EQ(check_split_sums(sum_of_products("", trip), 3), 0) << trip;
  }
  for (const char* before : {"y3[m, n] = 1", "acc = cumsum(acc, axis = 0, across = m)"}) {
    EXPECT_EQ(check_split_sums(sum_of_products(before, "acc += p"), 3), 0) << before;
  }
}

RandomProgram loops_in_turn(const std::string& trip, const std::string& rest = "y3[r, 0] = a + sum(t) + n") {
  return {"kernel k(x1: f32[R, C], x2: i32[R, C], inout y3: f32[R, C])",
          {"parallel r in 0..R {", "var (a, t, n) = (x1[r, 0], x1[r, span(1, 8)], x2[r, 0])",
           "for c in tiles(r, C, 8) { let (v, w) = (x1[r, c], x2[r, c]); " + trip + " }", rest + " }"},
          {{"x1", DType::F32, {3, 77}}, {"x2", DType::I32, {3, 77}}, {"y3", DType::F32, {3, 77}}}};
}

TEST(SplitK, SharesOutAnyReduction) {
  for (const int parts : {2, 5, 64}) {
    for (const char* trip :
         {"a = max(a, max(v))", "a = min(min(v), a); n ^= sum(w)", "t += v + 1", "t = fma(v, v, t)",
          "t[2] += sum(v); t[4..8] += v[0..4]", "for j in 0..r + 4 { a += v[0] * j }",
          "if max(w) > 3 { a -= sum(v) } else { n |= min(w) }", "for j in 0..r { t = max(t, v * j) }"}) {
      EXPECT_EQ(check_split_sums(loops_in_turn(trip), parts), 1) << trip;
    }
    const char* rest =
        "for c in tiles(C, 16) { n += sum(i32(x1[r, c] < a)) }\n"
        "for c in tiles(C, 4) { y3[r, c] = x1[r, c] * a + n }";
    EXPECT_EQ(check_split_sums(loops_in_turn("a = max(a, max(v))", rest), parts), 2);
  }
}

RandomProgram with_fns(RandomProgram program) {
  program.heading =
      "fn better((v1, i1), (v2, i2)) = where(v2 > v1 || (v2 == v1 && i2 < i1), (v2, i2), (v1, i1))\n"
      "fn affine((a1, b1), (a2, b2)) = (a1 * a2, a2 * b1 + b2)\n"
      "fn larger(x, y) = where(abs(y) > abs(x), y, x)\n" +
      program.heading;
  program.lines[1] += "; var m = i32(3)";
  return program;
}

TEST(SplitK, SharesOutALoopOfAFnThatTheKernelReducesWith) {
  const char* rest = "y3[r, 0] = a; y3[r, 1] = n & 255; y3[r, 2] = m & 255; y3[r, 3] = reduce(larger, t)";
  for (const int parts : {2, 5, 64}) {
    for (const char* trip : {"(a, n) = better((a, n), reduce(better, (v, i32(index(c)))))",
                             "(m, n) = affine((m, n), reduce(affine, (w | 1, w))); a += sum(v)",
                             "(m, n) = affine(reduce(affine, (w | 1, w)), (m, n))", "t = larger(t, v + 9)",
                             "a = larger(a, reduce(larger, v)); t = larger(t, v)"}) {
      EXPECT_EQ(check_split_sums(with_fns(loops_in_turn(trip, rest)), parts), 1) << trip;
    }
  }
  for (const char* trip : {"(m, n) = better((m, n), (min(w), max(w)))", "a = larger(a, max(v) + a)",
                           "a = larger(a, max(v)); n += i32(a)", "a = larger(a, max(v)) + 1", "t = larger(t * 2, v)"}) {
    EXPECT_EQ(check_split_sums(with_fns(loops_in_turn(trip, rest)), 3), 0) << trip;
  }
}

TEST(SplitK, LeavesAloneALoopThatLooksAtItsAccumulator) {
  for (const char* trip :
       {"a = max(a + 1, max(v))", "if a < 5 { a += sum(v) }", "a = where(max(w) > 3, 0, a + 1)",
        "(a, n) = (f32(n), i32(a))", "for j in 0..n % 3 { n += 1 }", "if max(w) > 3 { a += 1 } else { a = max(a, 2) }",
        "for j in 0..r { a = v[0] }", "t[0] = t[1] + max(v)", "t[0] += t[1]", "t[0] += 1; t[1] = max(t[1], v[0])"}) {
    EXPECT_EQ(check_split_sums(loops_in_turn(trip), 3), 0) << trip;
  }
}

TEST(SplitK, SharesOutOnlyStoresThatCannotMeet) {
  for (const char* loop : {"for c in tiles(C, 4) { y3[r, c] = x1[r, c] }", "for c in 0..C { y3[r, C - 1 - c] = c }",
                           "for c in tiles(1, C, 4) { y3[r, c.start / 4] = c.start }",
                           "for c in 0..C { atomic_add(y3[r, c % 3], f32(c)) }",
                           "for c in 0..C { y3[r, where(c % 3 == 0, 2 * c + iota(2), -1)] = c }"})
    EXPECT_EQ(check_split_sums(loops_in_turn("", loop), 3), 1) << loop;
  for (const char* loop :
       {"for c in tiles(C, 4) { y3[r, c + 4] = y3[r, c] }", "for c in 0..C { y3[r, c / 2] = c }",
        "for c in 0..C { y3[r, span(c, 2)] = c }", "for c in 0..C { y3[r, 2 * c + iota(3)] = c }",
        "for c in 0..C { y3[r, where(c % 3 == 0, c, 1)] = c }", "for c in 0..C { atomic_exchange(y3[r, 0], f32(c)) }",
        "for c in 0..C { y3[r, c] = c }\ny3[r, 70] = 0"})
    EXPECT_EQ(check_split_sums(loops_in_turn("", loop), 3), 0) << loop;
}

// A recurrence takes a launch for its parts' totals, one for the loop, and one for whatever follows.
TEST(SplitK, SharesOutALinearRecurrence) {
  for (const int parts : {2, 5, 64}) {
    for (const char* trip : {"t = t * (v % 3 - 1) + v", "t = v - t; a += sum(t)", "n = n * 31 + sum(w); n = -n",
                             "t += (v - t) * (max(v) % 3)", "t += v * a; a += 1", "a = fma(a, -1, v[0]); t = -t + 1"}) {
      EXPECT_EQ(check_split_sums(loops_in_turn(trip, "y3[r, 0] = a + sum(t) + (n & 255)"), parts), 2) << trip;
    }
    EXPECT_EQ(check_split_sums(loops_in_turn("t += v; y3[r, c] = t", ""), parts), 1);
    EXPECT_EQ(check_split_sums(sum_of_products("", "acc = p - acc"), parts), 2);
  }
  for (const char* trip : {"t = t * t % 5", "t = t * a; a = -a", "t = where(v > 0, t, 1)", "t += v; y3[r, 0] = t[0]"})
    EXPECT_EQ(check_split_sums(loops_in_turn(trip, "y3[r, 1] = a + sum(t)"), 3), 0) << trip;
}

constexpr const char* kScanned = "y3[r, 0] = a + sum(t) + (n & 255) + (m & 255)";

TEST(SplitK, FollowsARecurrenceThroughAScan) {
  for (const int parts : {2, 5, 64}) {
    for (const char* trip :
         {"a = scan(affine, (v % 3 - 1, v), init = (1, a))[1][-1]",
          "n = scan(affine, (w | 1, w), init = (1, n), reverse = true, exclusive = true)[1][0] * 3 + sum(w)",
          "a = cumsum(v, init = a)[7]; t += a",
          "t = scan(affine, ((v % 3 - 1)[:, None], v[:, None] * iota(8)), axis = 0, init = (1, t))[1][-1]",
          "t = v - cumsum(v[None] * iota(8)[:, None], axis = 1, init = t)[:, 3]"}) {
      EXPECT_EQ(check_split_sums(with_fns(loops_in_turn(trip, kScanned)), parts), 2) << trip;
    }
  }
  for (const char* trip :
       {"a = scan(larger, v, init = a)[-1]", "a = cumsum(v * a % 5)[-1]",
        "a = scan(affine, (v % 2, v), init = (a, a))[0][-1] * a", "t = cumsum(zeros(f32, 8, 8), axis = 1, init = t)[0]",
        "t = (t[:, None] + v)[2]", "t = reshape(reshape(t, 2, 4)[1][None] + zeros(f32, 2, 4), 8)"}) {
    EXPECT_EQ(check_split_sums(with_fns(loops_in_turn(trip, kScanned)), 3), 0) << trip;
  }
}

TEST(SplitK, SharesOutARecurrenceOfTwoValuesThatFeedEachOther) {
  const char* turning =
      "var u = t + 1; for c in tiles(C, 8) { let v = x1[r, c] else 0; let on = v % 2\n"
      "(t, u) = (t * on - u * (1 - on) + v, t * (1 - on) + u * on - 1); y3[r, c] = t - u }";
  for (const int parts : {2, 5, 64}) {
    for (const char* trip : {"(m, n) = (n * 3 + sum(w), m - n * max(w))", "(m, n) = (n, m)",
                             "let (p, q) = scan(fn((a, b), (c, d)) = (a + c, b + d), (w, w), init = (n, m)); "
                             "(m, n) = (p[-1], q[-1] * 5)"}) {
      EXPECT_EQ(check_split_sums(with_fns(loops_in_turn(trip, kScanned)), parts), 2) << trip;
    }
    EXPECT_EQ(check_split_sums(loops_in_turn("", turning), parts), 1);
  }
}

TEST(SplitK, SharesOutTheLoopsOfALastBranch) {
  const std::string loop = "for c in tiles(C, 8) { t = x1[r, c] - t; y3[r, c] = t }";
  const std::string other = "for c in 0..C { a = a * a % 7; y3[r, c] = a }";
  const std::string sum = "for c in tiles(C, 8) { a += sum(x1[r, c]) }; y3[r, 1] = a";
  for (const int parts : {2, 5}) {
    EXPECT_EQ(check_split_sums(loops_in_turn("", "if r == 1 { return }; " + loop), parts), 1);
    EXPECT_EQ(check_split_sums(loops_in_turn("", "if r == 1 { y3[r, 5] = 9 } else { " + loop + " }"), parts), 2);
    EXPECT_EQ(check_split_sums(loops_in_turn("a += max(v)", "if r != 1 { " + sum + " }"), parts), 2);
    EXPECT_EQ(check_split_sums(loops_in_turn("", "if 1 / f32(r) < inf { " + loop + " } else { " + other + " }"), parts),
              2);
  }
  for (const std::string& rest : {"if r == 1 { " + loop + " } else { " + other + " }",
                                  "if r == 1 { " + loop + " }; y3[r, 0] = 1", "if y3[r, 0] > 0 { " + loop + " }"})
    EXPECT_EQ(check_split_sums(loops_in_turn("", rest), 3), 0) << rest;
}

TEST(SplitK, LeavesAStateOfZeroAloneUnderFactorsWhoseProductOverflows) {
  const char* rest = "var h = 0.0; for c in 0..C { h = h * 1e30 + f32(c == C - 1); y3[r, c] = h }";
  for (const int parts : {2, 5, 64}) EXPECT_EQ(check_split_sums(loops_in_turn("", rest), parts), 1);
}

// Scores are small integers, so every weight and sum is exact.
RandomProgram online_softmax(const std::string& scores, const std::string& update, const std::string& start = "-inf") {
  return {"kernel k(x1: f32[R, C], x2: f32[C, 4], inout y3: f32[R, 6])",
          {"parallel r in tiles(R, 4) {", "let rate = f32(1 + iota(4) % 2)",
           "var (top, total, acc) = (full(f32, " + start + ", 4), full(f32, 1, 4), zeros(f32, 4, 4))",
           "for c in tiles(min(C, 80 * r.start), 8) { let (x, v) = ((x1[r, c] else 0) % 4, x2[c, :] else 0)",
           "let s = " + scores, "let higher = max(top, max(s, axis = 1))",
           "let (shrink, p) = (exp2(top - higher), exp2(s - higher[:, None]))", update, "top = higher }",
           "y3[r, 0..4] = acc; y3[r, 4] = top; y3[r, 5] = total }"},
          {{"x1", DType::F32, {7, 77}}, {"x2", DType::F32, {77, 4}}, {"y3", DType::F32, {7, 6}}}};
}

TEST(SplitK, SharesOutAnOnlineSoftmax) {
  for (const int parts : {2, 5, 64}) {
    for (const char* scores : {"x", "where(index(c) < 9, x, -inf)"}) {
      for (const char* update :
           {"total = total * shrink + sum(p, axis = 1); acc = acc * shrink[:, None] + dot(f32(f16(p)), v)",
            "acc = dot(transpose(v), transpose(p)) + shrink * acc; total = fma(total, shrink, sum(p * x, axis = 1))",
            "total = total * exp2((top - higher) * rate) + sum(exp2((s - higher[:, None]) * rate[:, None]), axis = "
            "1)"}) {
        for (const char* start : {"-inf", "2"})
          EXPECT_EQ(check_split_sums(online_softmax(scores, update, start), parts), 1) << update;
      }
    }
  }
}

TEST(SplitK, LeavesAloneWhatOnlyLooksLikeAnOnlineSoftmax) {
  for (const char* update :
       {"total = total * shrink + sum(p * p, axis = 1)", "total = total * shrink + sum(p + 1, axis = 1)",
        "total += sum(p, axis = 1)", "total = total * shrink + shrink", "total = total * shrink + higher",
        "acc = acc * shrink + dot(p, v)", "acc = acc * shrink[:, None] + transpose(dot(p, v))",
        "total = total * shrink + sum(dot(p, v), axis = 0)",
        "total = total * shrink + sum(exp2((s - higher[:, None]) * 2), axis = 1)",
        "total = total * shrink + sum(exp2(x - higher[:, None]) * f32(index(c) < 9), axis = 1)"}) {
    EXPECT_EQ(check_split_sums(online_softmax("where(index(c) < 9, x, -inf)", update), 3), 0) << update;
  }
}

TEST(SinkReductions, KeepTheResults) {
  for (const char* trip : {"a += sum(v + 1)", "a = max(max(v), a); n = min(n, min(w))", "a += sum(v[:, None] * v)",
                           "t += sum(iota(8)[:, None] * v, axis = 1)"}) {
    EXPECT_EQ(check_pass(loops_in_turn(trip), sink_reductions), 1) << trip;
  }
  for (const char* trip : {"a += max(v)", "let s = sum(v); a += s; t += s", "a = a * 2 + sum(v)"})
    EXPECT_EQ(check_pass(loops_in_turn(trip), sink_reductions), 0) << trip;
  for (std::uint64_t seed = 0; seed < 100; ++seed) check_pass(random_program(seed), sink_reductions);
}

TEST(SplitK, KeepTheResultsOfRandomPrograms) {
  int split = 0;
  for (std::uint64_t seed = 0; seed < 100; ++seed) split += check_split_sums(random_program(seed), 3);
  EXPECT_GT(split, 0);
}

}  // namespace
}  // namespace kiln::test
