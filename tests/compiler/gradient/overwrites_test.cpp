// Gradients of tensors that are stored more than once.

#include <gmock/gmock.h>

#include "compiler/ir/print.h"
#include "frontend/program.h"
#include "tests/compiler/gradient/finite_differences.h"
#include "tests/support/backend.h"

namespace kiln::test {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string kernel_of(const std::string& body) {
  return "fn affine((a1, b1), (a2, b2)) = (a1 * a2, a2 * b1 + b2)\n"
         "kernel k(x: f64[R, C], z: f64[R, C], w: f64[C, C], out y: f64[R, C]) {\n" +
         body + "\n}";
}

std::string on_tiles(const std::string& statements) {
  return "parallel r in tiles(R, 4), c in tiles(C, 8) {\n" + statements + " }\n";
}

std::string derived(const std::string& body) {
  const Program program = Program::parse(kernel_of(body)).with_gradient("k");
  Variant variant;
  variant.tensors.resize(program.signature("k_backward").parameters.size(), {.present = true});
  return ir::to_string(program.instantiate("k_backward", variant, program.candidates("k_backward", variant).front()));
}

class Overwrites : public BackendTest {
 protected:
  static void check(const std::string& body) {
    EXPECT_TRUE(matches_finite_differences(GetParam(), {kernel_of(body), {{"R", 5}, {"C", 21}}}));
  }
};
INSTANTIATE_TEST_SUITE_P(, Overwrites, testing::Values("interpreter", "sm_90a"), BackendTest::label_of);

const std::string kFirstPass = on_tiles("y[r, c] = sin(x[r, c])");
const std::string kFixUp =
    "parallel r in 0..R { if z[r, 0] > 0 { for c in tiles(C, 8) { y[r, c] = x[r, c] * z[r, c] } } }\n";

TEST_P(Overwrites, TheLastStoreGetsTheGradient) {
  check(kFirstPass + kFixUp + "parallel c in 0..C { y[i64(z[1, c] * 2 + 2), c] = 0 }");
  check(kFixUp + kFirstPass);
  check(
      "parallel r in 0..R { for c in tiles(C, 8) {\n"
      "y[r, c] = sin(x[r, c]); y[r, span(c.start + 6, 8)] = z[r, c]; y[r, c.start - 1] = w[r, c.start] } }");
}

TEST_P(Overwrites, WhatIsHiddenMayBeInfinite) {
  const auto mended = [](const std::string& expression) {
    return on_tiles("let v = exp(x[r, c] + where(index(r)[:, None] == 1 && index(c) > 9, 1000, 0))\ny[r, c] = " +
                    expression) +
           "parallel c in tiles(C, 8) { y[1, c] = z[1, c] }";
  };
  check(mended("v / sum(v, axis = 1, across = c)[:, None]"));
  check(mended("dot(v, w[c, c])"));
  check(mended("with_gradient(v * v, v, fn(dy) = 2 * v * dy)"));
  check(on_tiles("let rates = x[r, c] * where(index(c) > 9, 1e200, 1)\n"
                 "y[r, c] = scan(affine, (rates, z[r, c]), axis = 1, across = c)[1]") +
        on_tiles("y[r, c] = where(index(c) > 9, 0, y[r, c])"));
}

TEST_P(Overwrites, ASumInMemoryHidesNothing) {
  check(kFirstPass +
        on_tiles("for j in tiles(C, 4) { y[r, c] += dot(z[r, j], w[j, c]) }; y[r, c] -= x[r, c] * z[r, c]"));
  check(kFirstPass + on_tiles("y[r, c] += z[r, c]") + kFixUp);
  check(kFirstPass + on_tiles("let old = y[r, c]; y[r, c] = old + sin(old)"));
  check(kFirstPass + on_tiles("y[r, c] = z[r, c] - y[r, c]"));
  check(kFirstPass + on_tiles("let old = y[r, c]; y[r, span(c.start, 2)] = 0; y[r, c] = old + z[r, c]"));
}

TEST(DerivedOverwrites, ReadTheGivenGradientWhereItIs) {
  const std::string fixed = derived(on_tiles("y[r, c] = x[r, c] * sin(z[r, c])") + kFixUp);
  EXPECT_THAT(fixed, Not(testing::ContainsRegex("scratch [a-z_0-9]*: f64")));
  // The first pass's adjoint stores, and the fix-up's adds to that.
  EXPECT_LT(fixed.find("load dy"), fixed.find("store dx"));
  EXPECT_LT(fixed.find("store dx"), fixed.find("load dx"));
  EXPECT_THAT(derived(kFirstPass + on_tiles("y[r, c] += z[r, c]")), Not(HasSubstr("scratch")));
}

}  // namespace
}  // namespace kiln::test
