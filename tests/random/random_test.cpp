// Seeded random programs, on every back end, against the interpreter on IR that no pass has touched.
//
// KILN_RANDOM_FIRST and KILN_RANDOM_COUNT choose the seeds. A program that fails is cut down and printed, unless
// KILN_RANDOM_SHRINK is 0.

#include <fmt/core.h>

#include <algorithm>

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

}  // namespace
}  // namespace kiln::test
