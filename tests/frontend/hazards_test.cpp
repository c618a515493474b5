// Races and reads of unwritten memory: the checker refuses those that are certain, and the interpreter finds the rest.

#include <array>

#include "compiler/interpreter/interpret.h"
#include "tests/frontend/common.h"

namespace kiln::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;

std::string kernel_with(const std::string& body) {
  return "kernel k(x: f32[N], inout s: f32[N]) {\nscratch t: f32[N]\n" + body + "\n}";
}

/// What the interpreter finds with N = 8, and x counting from 0.
std::vector<std::string> hazards_in(const std::string& body) {
  std::array<float, 8> x = {0, 1, 2, 3, 4, 5, 6, 7};
  std::array<float, 8> s = {};
  Call call{};
  call.sizes[0] = 8;
  call.arguments[0] = {reinterpret_cast<Bits>(x.data()), {8}, {1}};
  call.arguments[1] = {reinterpret_cast<Bits>(s.data()), {8}, {1}};
  std::vector<std::string> found;
  ir::interpret(instantiate(Program::parse(kernel_with(body), "a.kiln")), call,
                {.warn = [&](std::string_view hazard) { found.emplace_back(hazard); }});
  return found;
}

TEST(Hazards, IterationsThatAllStoreTheirOwnValuesToOnePlaceAreAnError) {
  for (const char* body :
       {"parallel i in tiles(N, 1024) { s[0] += sum(x[i]) }", "parallel i in 0..N { s[0] = x[i] }",
        "parallel i in 0..2 { s[0] += 1 }", "parallel i in 0..N, j in tiles(N, 4) { s[j] = x[j] * i }",
        "parallel i in 0..N { var a = 0.0; for k in 0..N { a += x[i + k]; s[k] = a } }",
        "parallel i in 0..N, j in 0..N { if j == 0 { s[0] = max(s[0], x[i]) } }"}) {
    EXPECT_THAT(errors_in(kernel_with(body)),
                AllOf(HasSubstr("a.kiln:3:"), HasSubstr("the same part of `s`"), HasSubstr("`atomic_add`")))
        << body;
  }
}

TEST(Hazards, OtherStoresToOnePlaceAreNot) {
  for (const char* body :
       {"parallel i in 0..N { s[0] = x[1] }", "parallel i in 0..1 { s[0] += x[i] }",
        "parallel i in 0..N { if i == 3 { s[0] = x[i] } }", "parallel i in 0..N { if N == 1 { s[0] = x[i] } }",
        "parallel i in 0..N { atomic_add(s[0], x[i]) }", "parallel i in 0..N { s[where(i == 0, 0, -1)] = x[i] }"}) {
    EXPECT_EQ(errors_in(kernel_with(body)), "") << body;
  }
}

TEST(Hazards, WhereTheSizesMayLeaveOneIterationTheLaunchDecides) {
  EXPECT_EQ(errors_in(kernel_with("require N <= 8\nparallel i in tiles(N, 8) { s[0] += sum(x[i]) }")), "");
  EXPECT_THAT(hazards_in("parallel i in tiles(N, 8) { s[0] = sum(x[i]) }"), IsEmpty());
  EXPECT_THAT(error_from([] { hazards_in("parallel i in tiles(N, 4) { s[0] = sum(x[i]) }"); }),
              HasSubstr("line 3: with these sizes the iterations"));
}

TEST(Hazards, AReadOfScratchThatNothingStoredIsAnError) {
  for (const char* body :
       {"parallel i in tiles(N, 4) { t[i] += x[i]; s[i] = t[i] }", "parallel i in 0..N { s[i] = t[i] }",
        "parallel i in 0..N { for k in 0..N { t[i] += x[k] }; s[i] = t[i] }",
        "parallel i in 0..N { atomic_add(t[0], x[i]) }",
        "parallel i in 0..N { s[i] = t[i] }\nparallel i in 0..N { t[i] = 1 }"}) {
    EXPECT_THAT(errors_in(kernel_with(body)), HasSubstr("the scratch `t`, which nothing has stored")) << body;
  }
  EXPECT_THAT(hazards_in("parallel i in 0..N { for k in 0..N { t[i] = where(k == 0, 0, t[i]) + x[k] }; s[i] = t[i] }"),
              IsEmpty());
}

TEST(Hazards, TheInterpreterFindsThoseThatDependOnData) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"parallel i in 0..N { s[i / 2] = x[i] }", "iterations (0) and (1) of the `parallel` store different values"},
      {"parallel i in 0..N { s[i] = s[i - 1] + 1 }",
       "iteration (1) of the `parallel` loads an element of `s` that iteration (0) stores"},
      {"parallel i in 0..N { s[i] = s[i + 1] + 1 }",
       "iteration (0) of the `parallel` loads an element of `s` that iteration (1) stores"},
      {"parallel i in 0..N { atomic_add(s[0], 1); t[i] = s[0] }", "loads an element of `s`"},
      {"parallel i in tiles(N, 8) { s[i32(x[i]) / 2] += 1 }", "names one element of `s` several times"},
      {"parallel i in tiles(N, 8) { s[i32(x[i]) / 2] = x[i] }", "names one element of `s` several times"},
      {"parallel i in 0..4 { t[i] = 1 }\nparallel i in 0..N { s[i] = t[i] }",
       "an element of the scratch `t` that nothing"},
  };
  for (const auto& [body, message] : cases)
    EXPECT_THAT(hazards_in(body), testing::Contains(HasSubstr(message))) << body;
  for (const char* body :
       {"parallel i in 0..N { s[i / 2] = 7 }", "parallel i in 0..N { s[i] = 1; s[i] += x[i] }",
        "parallel i in 0..N { atomic_add(s[i / 2], x[i]) }", "parallel i in tiles(N, 8) { s[i32(x[i]) / 2] = 1 }",
        "parallel i in 0..N { t[i] = x[i] }\nparallel i in 0..N { s[i] = t[i + 1] }"}) {
    EXPECT_THAT(hazards_in(body), IsEmpty()) << body;
  }
}

TEST(Requirements, TheOneThatNoCandidateMeetsIsReported) {
  EXPECT_THAT(errors_in("kernel k<D = 3, B = [64, 16]>(out y: f32[1]) {\nrequire B < 32, \"too large\"\n"
                        "require D % 2 == 0, \"D is odd\"\nparallel i in 0..1 { y[i] = 0 } }"),
              HasSubstr("a.kiln:3:1: error: D is odd"));
}

}  // namespace
}  // namespace kiln::test
