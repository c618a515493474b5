// Seeded random programs, on every back end, against the interpreter on IR that no pass has touched.
//
// KILN_RANDOM_FIRST and KILN_RANDOM_COUNT choose the seeds. A program that fails is cut down and printed, unless
// KILN_RANDOM_SHRINK is 0.

#include <fmt/core.h>

#include <algorithm>

#include "compiler/ir/print.h"
#include "compiler/passes/simplify.h"
#include "compiler/passes/sink_reductions.h"
#include "compiler/passes/split_k.h"
#include "frontend/program.h"
#include "tests/random/compare.h"
#include "tests/support/backend.h"

namespace kiln::test {
namespace {

using Random = BackendTest;
KILN_ON_EVERY_BACKEND(Random);
INSTANTIATE_TEST_SUITE_P(Newer, Random, testing::Values("sm_100a:tcgen05", "gfx1201@stages=1"), BackendTest::label_of);
INSTANTIATE_TEST_SUITE_P(Packed, Random, testing::Values("sm_80@warps=2 packed=64", "gfx942@warps=2 packed=2"),
                         BackendTest::label_of);

bool is_fair_refusal(const RandomProgram& program, const std::string& problem) {
  return program.has_large_tiles && problem.starts_with("kernel random does not fit");
}

// A few programs mix the parts of a ragged tile and then reduce it, which the checker refuses.
bool loses_padding(const RandomProgram& program) {
  try {
    Program::parse(program.text()).as_written("random", {}, {});
  } catch (const Error& error) {
    return std::string_view(error.what()).find("the padding of a span could count") != std::string_view::npos;
  }
  return false;
}

// The lines of the statement that starts at `first`.
std::size_t statement_length(const std::vector<std::string>& lines, std::size_t first) {
  const std::string closer = lines[first].substr(0, lines[first].find_first_not_of(' ')) + "}";
  std::size_t last = first;
  while (lines[first].ends_with('{') && lines[last] != closer) ++last;
  return last - first + 1;
}

// Drops each statement without which the program still fails. Scratch must stay stored for as long as it is loaded.
RandomProgram shrink(const std::string& backend, RandomProgram program) {
  for (std::size_t line = program.lines.size(); line-- > 0;) {
    if (program.lines[line][program.lines[line].find_first_not_of(' ')] == '}') continue;
    RandomProgram smaller = program;
    const auto first = smaller.lines.begin() + static_cast<std::ptrdiff_t>(line);
    smaller.lines.erase(first, first + static_cast<std::ptrdiff_t>(statement_length(program.lines, line)));
    const auto stores_scratch = [](const std::string& text) { return text.starts_with("    scratch"); };
    const auto loads_scratch = [](const std::string& text) { return text.find("= scratch") != std::string::npos; };
    if (std::ranges::any_of(smaller.lines, loads_scratch) &&
        std::ranges::count_if(smaller.lines, stores_scratch) < std::ranges::count_if(program.lines, stores_scratch)) {
      continue;
    }
    try {
      const std::string problem = disagreement(backend, smaller);
      if (!problem.empty() && !is_fair_refusal(smaller, problem)) program = std::move(smaller);
    } catch (const Error&) {
      continue;  // a later statement uses what this one defines
    }
  }
  return program;
}

TEST_P(Random, ProgramsGiveTheReferenceResults) {
  const std::uint64_t first = setting("KILN_RANDOM_FIRST", 0);
  const std::uint64_t count = setting("KILN_RANDOM_COUNT", GetParam() == "interpreter" ? 150 : 30);
  std::uint64_t refused = 0;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE(fmt::format("KILN_RANDOM_FIRST={} KILN_RANDOM_COUNT=1", seed));
    RandomProgram program = random_program(seed);
    if (loses_padding(program)) continue;
    std::string problem;
    ASSERT_NO_THROW(problem = disagreement(GetParam(), program)) << describe(program);
    refused += is_fair_refusal(program, problem) ? 1 : 0;
    if (problem.empty() || is_fair_refusal(program, problem)) continue;
    if (setting("KILN_RANDOM_SHRINK", 1) != 0) program = shrink(GetParam(), program);
    ADD_FAILURE() << disagreement(GetParam(), program) << "\n" << describe(program);
  }
  if (refused == count) GTEST_SKIP() << "no program fits this target";
  if (refused > 0) fmt::print("{} of {} programs do not fit this target, and were not compared\n", refused, count);
}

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

TEST(SplitK, LeaveAloneWhatIsMoreThanASum) {
  for (const char* trip :
       {"acc = acc * 2 + p", "acc = p - acc", "acc += acc + p", "acc = p", "acc += p; count = 1",
        "acc += p; count += i64(acc[0, 0])", "acc += p * count; count += 1", "acc += p; y3[m, n] = p"}) {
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
  for (const char* trip : {"(m, n) = affine((m, n), (min(w), max(w)))", "a = larger(a, max(v) + a)",
                           "a = larger(a, max(v)); n += i32(a)", "a = larger(a, max(v)) + 1", "t = larger(t * 2, v)"}) {
    EXPECT_EQ(check_split_sums(with_fns(loops_in_turn(trip, rest)), 3), 0) << trip;
  }
}

TEST(SplitK, LeavesAloneALoopThatLooksAtItsAccumulator) {
  for (const char* trip : {"a = max(a + 1, max(v))", "if a < 5 { a += sum(v) }", "a = where(max(w) > 3, 0, a + 1)",
                           "t += v * a; a += 1", "(a, n) = (f32(n), i32(a))", "for j in 0..n % 3 { n += 1 }",
                           "if max(w) > 3 { a += 1 } else { a = max(a, 2) }", "for j in 0..r { a = v[0] }"}) {
    EXPECT_EQ(check_split_sums(loops_in_turn(trip), 3), 0) << trip;
  }
}

TEST(SplitK, SharesOutOnlyStoresThatCannotMeet) {
  for (const char* loop : {"for c in tiles(C, 4) { y3[r, c] = x1[r, c] }", "for c in 0..C { y3[r, C - 1 - c] = c }"})
    EXPECT_EQ(check_split_sums(loops_in_turn("", loop), 3), 1) << loop;
  for (const char* loop : {"for c in tiles(C, 4) { y3[r, c + 4] = y3[r, c] }", "for c in 0..C { y3[r, c / 2] = c }",
                           "for c in 0..C { y3[r, span(c, 2)] = c }", "for c in 0..C { y3[r, c] = c }\ny3[r, 70] = 0"})
    EXPECT_EQ(check_split_sums(loops_in_turn("", loop), 3), 0) << loop;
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
