// Where padding gets a mask, where it needs none, and where it is an error.

#include "compiler/analysis/value_tracking.h"
#include "compiler/passes/guard_masks.h"
#include "tests/frontend/common.h"

namespace kiln::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

std::string kernel_with(const std::string& statements, const std::string& host = "") {
  return "fn affine((a1, b1), (a2, b2)) = (a1 * a2, a2 * b1 + b2)\n"
         "kernel k(x: f32[N], a: f16[N, N], ids: i32[N], inout y: f32[N]) { " +
         host + "\nparallel _ in 0..1 {\n" + statements + "\n}\n}";
}

int masks_in(const std::string& statements, const std::string& host = "") {
  return occurrences(ir_of(kernel_with(statements, host)), "select");
}

std::string in_loop(const std::string& statements) {
  return "var (t, lanes, acc) = (0.0, zeros(f32, 64), zeros(f32, 64, 64))\nfor i in tiles(N, 64) {\n" + statements +
         "\n}\ny[0] = t + sum(lanes) + sum(acc)";
}

TEST(Padding, NeedsNoMaskWhereItIsNeutral) {
  for (const char* statement :
       {"t += sum(x[i] * x[i + 1])", "t = max(t, max(abs(x[i])))", "t = max(t, max(x[i] else -inf))", "lanes += x[i]",
        "t += sum(exp(x[i]) - 1)", "t += max(abs(reshape(x[i], 2, 32)))", "t += cumsum(x[i])[-1]",
        "t += sum(x[i][0..32] + x[i][32..64])", "acc += dot(a[0..64, i], a[i, 0..64])",
        "acc += dot(a[0..64, i], a[span(i.start, 64), 0..64])",
        "acc += dot(a[0..64, i], f16(f32(ids[span(i.start, 64)] & 15)[:, None] * x[0..64]))", "y[i] = exp(x[i])",
        "y[index(i)] = 1", "y[ids[i] else -1] = x[i]", "atomic_add(y[ids[i]], x[i])", "y[0..64] += x[i]",
        "t += x[i][0]", "t += reduce(affine, (x[i] else 1, x[i]))[1]", "unroll for j in 0..4 { t += x[i][j] }"}) {
    EXPECT_EQ(masks_in(in_loop(statement)), 0) << statement;
  }
}

TEST(Padding, NeedsOneMaskOtherwise) {
  for (const char* statement :
       {"t += sum(exp(x[i]))", "lanes = max(lanes, x[i])", "y[ids[i]] = x[i]", "t += reduce(affine, (x[i], x[i]))[1]",
        "let p = exp(a[0..64, i]); acc += dot(f16(p), a[i, 0..64]); lanes += sum(p, axis = 1)"}) {
    EXPECT_EQ(masks_in(in_loop(statement)), 1) << statement;
  }
}

TEST(Padding, NeedsNoMaskWhereTheSizesRuleItOut) {
  const auto over = [](const std::string& range) { return "for i in " + range + " { y[0] = max(x[i]) }"; };
  for (const char* range : {"tiles(256, 64)", "tiles(N * 128, 64)", "tiles(N, N + 64, 64)", "tiles(N, 1)"}) {
    EXPECT_EQ(masks_in(over(range)), 0) << range;
  }
  EXPECT_EQ(masks_in(over("tiles(N, 64)"), "require N > 0 && N % 128 == 0"), 0);
  EXPECT_EQ(masks_in(over("tiles(N, 64)"), "require N % 32 == 0"), 1);
  EXPECT_EQ(masks_in(over("tiles(1, 257, 128)")), 0);
  EXPECT_EQ(masks_in(over("tiles(1, 256, 128)")), 1);
}

TEST(Padding, IsAnErrorWhereItIsLostAndCouldCount) {
  for (const char* statement :
       {"t = max(t, max(max(x[i][0..32], x[i][32..64])))", "t += sum(abs(x[i][1..64] - x[i][0..63]))", "t = x[i][-1]",
        "unroll for j in 0..4 { t = max(t, x[i][j]) }", "y[ids[i][5]] = 1", "y[0] = max(x[i][0], x[i][1])"}) {
    EXPECT_THAT(errors_in(kernel_with(in_loop(statement))),
                AllOf(HasSubstr("error: the padding of a span could count here"), HasSubstr("`x[s] else 0`"),
                      HasSubstr("a.kiln:6:")))
        << statement;
  }
}

TEST(Padding, MayBeLostWhereItCannotCount) {
  for (const char* statements :
       {"for i in tiles(N, 64) { y[span(i.start / 2, 32)] = max(x[i][0..32], x[i][32..64]) }",
        "var before = 0.0; for i in tiles(N, 64) { y[i] = x[i] - before; before = x[i][-1] }",
        "var h = 0.0; for i in tiles(N, 4) { unroll for j in 0..4 { h = h * 0.5 + x[i][j]; y[i.start + j] = h } }",
        "for i in tiles(N, 64) { let v = x[i] else 0; y[0] = max(max(v[0..32], v[32..64])) }",
        "for i in tiles(2 * N, 64) { let p = reshape(x[i], 32, 2); y[0] = max(p[:, 0] - p[:, 1]) }"}) {
    EXPECT_EQ(errors_in(kernel_with(statements)), "") << statements;
  }
}

TEST(Padding, IsFollowedThroughVariablesThatShift) {
  EXPECT_EQ(errors_in(kernel_with("for i in tiles(N, 64) { var v = x[i]\n"
                                  "for _ in 0..N { v = concat(v[1..64], v[0..1]) }\ny[0] = sum(v) }")),
            "");
}

TEST(GuardMasks, PutsTheMaskOfALargeTileInALoopOfProductsBehindABranch) {
  const auto branches = [](const std::string& statement) {
    ir::Kernel kernel = instantiate(Program::parse(kernel_with(in_loop(statement))));
    guard_masks(kernel);
    return occurrences(ir::to_string(kernel), "= if ");
  };
  EXPECT_EQ(branches("acc += dot(f16(exp(dot(a[0..64, 0..64], a[0..64, i]))), a[i, 0..64])"), 1);
  EXPECT_EQ(branches("acc += dot(f16(exp(a[0..64, i] - x[0])), a[i, 0..64])"), 0);
  EXPECT_EQ(branches("acc += dot(a[0..64, i], a[i, 0..64]); t += sum(exp(x[i]))"), 0);
  EXPECT_EQ(branches("t += sum(exp(a[0..64, i]))"), 0);
}

TEST(GuardMasks, KeepsOneCopyOfASoftmaxsScoresAndNoBranchAfterItsExponential) {
  const auto guarded = [](const std::string& more) {
    ir::Kernel kernel = instantiate(
        Program::parse(kernel_with(in_loop("let s = dot(a[0..64, 0..64], a[0..64, i])\n"
                                           "acc += dot(f16(exp(s - max(s, axis = 1)[:, None])), a[i, 0..64])\n" +
                                           more))));
    guard_masks(kernel);
    return kernel;
  };
  // Whether the first operand of the last such op on a tile comes out of a branch.
  const auto follows_branch = [](const ir::Kernel& kernel, ScalarOp kind) {
    const ir::ValueTracking tracking(kernel);
    bool follows = false;
    ir::walk(kernel.body, [&](const ir::Op& op) {
      if (op.applies(kind) && kernel.type_of(op.result()).rank() == 2)
        follows = tracking.definition(op.operands[0])->is<ir::If>();
    });
    return follows;
  };
  EXPECT_TRUE(follows_branch(guarded(""), ScalarOp::Sub));
  EXPECT_TRUE(follows_branch(guarded(""), ScalarOp::Exp));
  EXPECT_FALSE(follows_branch(guarded("y[64..128] = sum(s - x[0], axis = 0)"), ScalarOp::Sub));
}

TEST(Padding, MasksGathersThroughTheSameIndicesAlike) {
  const std::string ir =
      ir_of(kernel_with(in_loop("let s = dot(a[0..64, 0..64], transpose(a[ids[i], 0..64]))\n"
                                "acc += dot(f16(where(live(i), s, 0)), a[ids[i], 64..128])")));
  EXPECT_EQ(occurrences(ir, "i64[64, 1] = select"), 1) << ir;
  EXPECT_EQ(occurrences(ir, "i64[64, 64] = broadcast"), 1) << ir;
}

}  // namespace
}  // namespace kiln::test
