#include "compiler/analysis/in_place.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "frontend/program.h"

namespace kiln::test {
namespace {

bool is_safe(const std::string& body) {
  const Program program =
      Program::parse("kernel k(x: f32[R, L], out y: f32[R, L], ids: i32[R], step: i64) {\n" + body + "\n}");
  return is_safe_in_place(program.instantiate("k", {}, {}), 0, 1);
}

TEST(InPlace, IsSafeWhereAnIterationLoadsOnlyWhatItStoresLater) {
  for (const char* body : {
           "parallel r in 0..R, c in 0..L { y[r, c] = x[r, c] + 1 }",
           "parallel r in 0..R, c in tiles(L, 8) { y[r, c] = cumsum(x[r, c], axis = 0, across = c) }",
           "parallel r in 0..R, c in tiles(L, 8) { y[r, c] = x[r, index(c)] }",
           R"(parallel r in 0..R, c in 0..L / 2 {
             let v = x[r, 2 * c]; y[r, 2 * c] = x[r, 2 * c + 1]; y[r, 2 * c + 1] = v })",
           "parallel r in 0..R { y[r, 0] = x[r, ids[r]] }",
           R"(parallel r in 0..R {
             var s = 0.0; for c in 0..L { s += x[r, c] }; for c in 0..L { y[r, c] = x[r, c] / s } })",
           "parallel r in 0..R { for c in 0..L { y[r, c] = x[r, c] + x[r, c + 1] } }",
           "parallel r in 0..R { for c in reverse(0..L) { y[r, c] = x[r, c - 1] } }",
           "parallel r in 0..R { unroll for c in 0..3 { y[r, c] = x[r, c] } }",
           "parallel r in 0..R { if ids[r] > 0 { y[r, 0] = 0 } else { y[r, 0] = x[r, 0] } }",
           "parallel r in 0..R, c in 0..64 { for k in 0..cdiv(L, 64) { y[r, c + 64 * k] = x[r, c + 64 * k] } }",
           "parallel r in 0..R, g in 0..4, c in tiles(L / 4, 8) { y[r, c + g * (L / 4)] = x[r, c + g * (L / 4)] }",
           "parallel r in 0..R { y[r, 0] = x[0, 1] }",
           "parallel p in 0..L { var v = 0.0; if L <= 1 { v = x[0, 0] }; if p == L - 1 { y[0, 0] = v } }",
           "scratch t: f32[R]; parallel r in 0..R { t[r] = x[r, 0] }; parallel r in 0..R { y[r, 0] = t[R - 1 - r] }",
       }) {
    EXPECT_TRUE(is_safe(body)) << body;
  }
}

TEST(InPlace, IsNotSafeWhereALoadMaySeeAStore) {
  for (const char* body : {
           "parallel r in 0..R, c in 0..L { y[r, c] = x[c, r] }",
           "parallel r in 0..R, c in tiles(L, 8) { y[r, c] = x[r, c + 1] }",
           "parallel r in 0..R, c in tiles(L, 8) { y[r, c] = x[r, span(c.start, 9)][1..9] }",
           "parallel r in 0..R, c in 0..L { y[r, c] = x[r, 0] }",
           "parallel r in 0..R { y[r, 0] = 1; y[r, 1] = x[r, 0] }",
           "parallel r in 0..R { atomic_add(y[r, 0], 1); y[r, 1] = x[r, 0] }",
           "parallel r in 0..R { for c in 0..L { y[r, c] = x[r, c - 1] } }",
           "parallel r in 0..R { for c in reverse(0..L) { y[r, c] = x[r, c + 1] } }",
           "parallel r in 0..R { for _ in 0..2 { y[r, 0] = x[r, 0] + 1 } }",
           "parallel r in 0..R { for c in 0..2 { if c == 0 { y[r, 0] = 1 } else { y[r, 1] = x[r, 0] } } }",
           "parallel r in 0..R { var c = 0; for _ in 0..L { y[r, c + 1] = x[r, c]; c += 1 } }",
           "parallel r in 0..R { atomic_add(y[ids[r], 0], x[ids[r], 0]) }",
           "parallel r in 0..R { atomic_add(y[r * step, 0], x[r * step, 0]) }",
           "parallel r in 0..R { atomic_add(y[r / 2, 0], x[r / 2, 0]) }",
           "parallel r in 0..R { atomic_add(y[r + ids[r], 0], x[r + ids[r], 0]) }",
           "parallel r in 0..R, c in 0..L { atomic_add(y[0, r + c], x[0, r + c]) }",
           "parallel r in 0..R { y[r, 0] = 1 }; parallel r in 0..R { y[r, 1] = x[r, 0] }",
       }) {
    EXPECT_FALSE(is_safe(body)) << body;
  }
}

TEST(InPlace, GivesUpOnAHugeKernel) {
  EXPECT_FALSE(is_safe("parallel r in 0..R { unroll for c in 0..2000 { y[r, c] = x[r, c] } }"));
}

/// For every candidate, with the optional tensors `input` and `output` alone.
bool is_safe(const std::string& name, const std::string& input, const std::string& output,
             const std::map<std::string, Constant>& constants = {}) {
  const Program program = Program::load("lib:" + name);
  const Signature signature = program.signature(name);
  Variant variant;
  for (const ConstantParameter& constant : signature.constants)
    variant.constants.push_back(constants.contains(constant.name) ? constants.at(constant.name) : constant.fallback);
  std::map<std::string, int> positions;
  for (const Parameter& parameter : signature.parameters) {
    positions[parameter.name] = static_cast<int>(variant.tensors.size());
    variant.tensors.push_back({.present = !parameter.optional || parameter.name == input || parameter.name == output});
  }
  return std::ranges::all_of(program.candidates(name, variant), [&](const Candidate& candidate) {
    return is_safe_in_place(program.instantiate(name, variant, candidate), positions.at(input), positions.at(output));
  });
}

TEST(InPlace, TheLibraryUpdatesRowsAndStatesWithNoCopy) {
  const std::map<std::string, Constant> sizes = {{"N", std::int64_t{64}}, {"P", std::int64_t{64}}};
  EXPECT_TRUE(is_safe("cumsum", "x", "y"));
  EXPECT_TRUE(is_safe("norm", "x", "y", sizes));
  EXPECT_TRUE(is_safe("norm", "residual", "total", sizes));
  EXPECT_TRUE(is_safe("causal_conv1d", "initial_state", "final_state"));
  EXPECT_TRUE(is_safe("selective_scan", "initial_state", "final_state"));
  EXPECT_TRUE(is_safe("selective_scan", "initial_state", "final_state", sizes));
  EXPECT_FALSE(is_safe("gemm", "A", "C"));
  EXPECT_FALSE(is_safe("causal_conv1d", "x", "y"));
  // These load their inputs again, in a last pass that mends what has overflowed.
  EXPECT_FALSE(is_safe("recurrence", "b", "h"));
  EXPECT_FALSE(is_safe("chunked_scan", "initial_state", "final_state", sizes));
}

}  // namespace
}  // namespace kiln::test
