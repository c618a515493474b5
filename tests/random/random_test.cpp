// Seeded random programs, on every back end, against the interpreter on IR that no pass has touched.
//
// KILN_RANDOM_FIRST and KILN_RANDOM_COUNT choose the seeds. A program that fails is cut down and printed, unless
// KILN_RANDOM_SHRINK is 0.

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "compiler/interpreter/interpret.h"
#include "compiler/ir/verify.h"
#include "compiler/passes/simplify.h"
#include "compiler/passes/split_k.h"
#include "frontend/check/kernel.h"
#include "frontend/program.h"
#include "frontend/syntax/loader.h"
#include "tests/random/generator.h"
#include "tests/support/backend.h"

namespace kiln::test {
namespace {

using Random = BackendTest;
KILN_ON_EVERY_BACKEND(Random);

constexpr double kFunctionTolerance = 4e-6;

std::uint64_t setting(const char* name, std::uint64_t fallback) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr && *text != '\0' ? std::stoull(text) : fallback;
}

std::vector<HostTensor> interpreted(const RandomProgram& program, const std::function<void(ir::Kernel&)>& pass = {}) {
  const auto sources = syntax::load_sources("<random>", program.text());
  const check::KernelChecker checker(*sources, sources->modules[0].kernels[0]);
  ir::Kernel kernel = checker.lower({}, {}, nullptr);
  if (pass) pass(kernel);
  ir::verify(kernel);
  std::vector<HostTensor> tensors;
  Call call{};
  for (std::size_t i = 0; i < program.tensors.size(); ++i) {
    const View view = tensors.emplace_back(program.tensors[i].make()).view();
    call.arguments[i].value = reinterpret_cast<Bits>(view.data);
    for (int axis = 0; axis < view.extents.size(); ++axis) {
      const Extent& extent = checker.signature().parameters[i].extents[axis];
      if (extent.kind == Extent::Kind::Size) call.sizes[extent.index] = view.extents[axis];
      call.arguments[i].strides[axis] = view.strides[axis];
    }
  }
  ir::interpret(kernel, call);
  return tensors;
}

// Empty if the back end agrees. Throws `Error` if the program is not valid.
std::string disagreement(const std::string& backend, const RandomProgram& program) {
  const std::vector<HostTensor> expected = interpreted(program);
  std::vector<Given> arguments;
  for (const RandomTensor& tensor : program.tensors) arguments.emplace_back(tensor.make());
  try {
    run_on(backend, program.text(), arguments);
  } catch (const std::exception& error) {
    return error.what();
  }
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const HostTensor& actual = *arguments[i].tensor;
    const testing::AssertionResult result =
        is_float(actual.type())
            ? matches(actual, expected[i].values(), program.tensors[i].is_approximate ? kFunctionTolerance : 0)
            : matches_bits(actual, [&](At at) { return expected[i].bits(at); });
    if (!result) return fmt::format("`{}`: {}", program.tensors[i].name, result.message());
  }
  return "";
}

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

std::string describe(const RandomProgram& program) {
  constexpr std::array kNames = {"rows", "columns", "aligned", "padded", "shifted", "reversed", "spread"};
  std::string text = program.text();
  const std::string body = text.substr(program.heading.size());
  for (const RandomTensor& tensor : program.tensors) {
    if (body.find(tensor.name + "[") == std::string::npos) continue;
    text += fmt::format("// {}: {}, {}\n", tensor.name, testing::PrintToString(tensor.extents),
                        kNames[static_cast<std::size_t>(tensor.strides)]);
  }
  return text;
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

// Gives how many blocks were split.
int check_split_sums(const RandomProgram& program, int parts) {
  int split = 0;
  const std::vector<HostTensor> actual = interpreted(program, [&](ir::Kernel& kernel) {
    simplify(kernel);
    const auto blocks = [&] { return std::ranges::count_if(kernel.body.ops, &ir::Op::is<ir::Parallel>); };
    const std::vector<int> each(static_cast<std::size_t>(blocks()), parts);
    const std::vector<int> origins = split_k(kernel, each);
    EXPECT_EQ(std::ssize(origins), blocks());
    split = static_cast<int>(origins.size() - each.size());
  });
  if (split == 0) return 0;
  const std::vector<HostTensor> expected = interpreted(program);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    EXPECT_TRUE(matches(actual[i], expected[i].values())) << parts << " parts of\n" << describe(program);
  }
  return split;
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

TEST(SplitK, KeepTheResultsOfRandomPrograms) {
  int split = 0;
  for (std::uint64_t seed = 0; seed < 100; ++seed) split += check_split_sums(random_program(seed), 3);
  EXPECT_GT(split, 0);
}

}  // namespace
}  // namespace kiln::test
