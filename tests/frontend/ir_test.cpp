// The form that `simplify` promises the back ends, the verifier, and what only the interpreter does.

#include "compiler/interpreter/interpret.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/verify.h"
#include "tests/frontend/common.h"

namespace kiln::test {
namespace {

using testing::HasSubstr;

int count_in(const std::string& statements, const std::string& op) {
  return occurrences(ir_of(in_kernel(statements)), op);
}

TEST(Simplify, GivesTheBareLoopOfAGemm) {
  EXPECT_EQ(ir_of(R"(kernel gemm(A: f16[M, K], B: f16[K, 8], out C: f32[M, 8]) {
    parallel m in tiles(M, 16) {
      var (acc, unused) = (zeros(f32, 16, 8), 0)
      for k in tiles(K, 32) { acc += dot(A[m, k], B[k, :]); unused += 1 }
      C[m, :] = acc
    }
  })"),
            R"(kernel gemm {
  in A: f16[%0, %1]
  in B: f16[%1, %2]
  out C: f32[%0, %2]
  %0: i64 = size 0
  %1: i64 = size 1
  %2: i64 = 8
  %3: i64 = 0
  %4: i64 = 16
  %5: i64 = cdiv %0, %4
  %6: f32 = 0
  %7: i64 = 32
  %8: i64 = cdiv %1, %7
  %9: f16 = 0
  parallel %5 (%10: i64) {
    %11: i64 = mul %10, %4
    %12: f32[16, 8] = broadcast %6
    %13: f32[16, 8] = for %8, %12 (%14: i64, %15: f32[16, 8]) {
      %16: i64 = mul %14, %7
      %17: f16[16, 32] = load A[span(%11 below %0, axis=0), span(%16 below %1, axis=1)] else %9
      %18: f16[32, 8] = load B[span(%16 below %1, axis=0), span(%3 below %2, axis=1)] else %9
      %19: f32[16, 8] = dot %17, %18, %15
      yield %19
    }
    store C[span(%11 below %0, axis=0), span(%3 below %2, axis=1)] = %13
  }
}
)");
}

TEST(Simplify, MergesLoadsButNotAcrossAWrite) {
  EXPECT_EQ(count_in("y[m, j] = x[m, j] + x[m, j + 0]", "load"), 1);
  EXPECT_EQ(count_in("let a = x[m, j]; n[m] = 1; y[m, j] = a + x[m, j]", "load"), 2);
  EXPECT_EQ(count_in("let a = y[m, j]; for i in 0..N { y[m, j] += a }", "load"), 2);
  EXPECT_EQ(count_in("let a = n[0]; if j > 0 { n[0] = 1 }; n[1] = a + n[0]", "load"), 2);
}

TEST(Simplify, HoistsScalarsAsFarAsTheyGo) {
  const std::string text = ir_of(in_kernel("for i in 0..N { if i > 0 { y[i, j ^ 5] = exp(f32(s)) } }"));
  EXPECT_LT(text.find("exp"), text.find("parallel"));
  EXPECT_GT(text.find("xor"), text.find("parallel"));
  EXPECT_LT(text.find("xor"), text.find("for"));
}

TEST(Simplify, LeavesAProductThatIsUsedTwiceOrOutsideTheLoop) {
  const std::string product = "let p = dot(half[:, :], half[:, :]); var a = x[0..8, 0..8]\n";
  EXPECT_EQ(count_in(product + "y[0..8, 0..8] = (a + p) * p", "= dot"), 1);
  const std::string text = ir_of(in_kernel(product + "for i in 0..N { a += p }; y[0..8, 0..8] = a"));
  EXPECT_LT(text.rfind("= dot"), text.find("= for"));
}

TEST(Simplify, WorksBeforeABroadcast) {
  const std::string text =
      ir_of(in_kernel("y[m, 0..8] = exp(x[m, j][:, None] + zeros(f32, 4, 8)) * full(f32, x[0, 0], 8)"));
  EXPECT_THAT(text, HasSubstr("f32[4, 1] = exp"));
  EXPECT_EQ(occurrences(text, "broadcast"), 1) << text;
}

TEST(Simplify, PutsTheConstantOfAnExpOnTheSmallerFactor) {
  const std::string text = ir_of(in_kernel("y[m, 0..8] = exp(x[m, 0..8] * x[m, j][:, None])"));
  EXPECT_THAT(text, HasSubstr("f32[4, 1] = mul"));
  EXPECT_THAT(text, HasSubstr("f32[4, 8] = exp4"));
  EXPECT_EQ(count_in("y[m, j] = exp(x[m, j] * x[m, 0])", "exp4"), 0);
}

TEST(Simplify, MergesChainsOfRearrangements) {
  const std::string text =
      ir_of(in_kernel("y[0..8, 0..8] = transpose(transpose(reshape(reshape(x[0..8, 0..8], 64), 8, 8)))"));
  EXPECT_EQ(occurrences(text, "reshape") + occurrences(text, "permute"), 0) << text;
  EXPECT_EQ(count_in("y[0, 0..2] = x[0, 0..9][1..8][2..4]", "slice [3]"), 1);
  EXPECT_EQ(count_in("var t = x[0, 0..9]; t[2] = 5; t[3] = x[1, 1]; y[0, 0] = t[3] + t[2]", "insert"), 0);
}

TEST(Simplify, DropsWhatIsDeadOrConstant) {
  EXPECT_EQ(count_in("var a = 1; for i in 0..N { a = a * 1 }; if a != 1 { y[0, 0] = 1 }", "parallel"), 0);
  EXPECT_EQ(count_in("for i in 0..0 { y[0, 0] = 1 }; for i in 3..4 { y[i, 0] = 1 }", "for"), 0);
  EXPECT_EQ(count_in("assert j >= 0", "assert"), 1);
}

template <typename Fill>
std::string complaint_about(const Fill& fill) {
  ir::Kernel kernel{.name = "k"};
  ir::Builder host(kernel, kernel.body);
  const ir::Value count = host.integer(1);
  std::vector<ir::Region> regions(1);
  ir::Builder block(kernel, regions[0]);
  fill(host, block, block.parameter({DType::I64, {}}));
  host.add(ir::Parallel{}, {count}, {}, std::move(regions));
  try {
    ir::verify(kernel);
  } catch (const InternalError& error) {
    return error.what();
  }
  return "";
}

TEST(Verifier, NamesTheBrokenRule) {
  using ir::Builder;
  using ir::Value;
  EXPECT_EQ(complaint_about([](Builder&, Builder& block, Value i) { block.apply(ScalarOp::Add, {i, i}); }), "");
  EXPECT_THAT(complaint_about([](Builder& host, Builder&, Value i) { host.apply(ScalarOp::Neg, {i}); }),
              HasSubstr("defined before its use"));
  EXPECT_THAT(complaint_about([](Builder& host, Builder&, Value) { host.iota(4); }),
              HasSubstr("the kernel's own body"));
  EXPECT_THAT(
      complaint_about([](Builder&, Builder& block, Value i) { block.apply(ScalarOp::Add, {i, block.iota(4)}); }),
      HasSubstr("one type"));
  EXPECT_THAT(complaint_about([](Builder&, Builder& block, Value i) { block.apply(ScalarOp::Exp, {i}); }),
              HasSubstr("takes this type"));
  EXPECT_THAT(complaint_about([](Builder&, Builder& block, Value) { block.slice(block.iota(4), {3}, {2}); }),
              HasSubstr("inside the whole"));
}

TEST(Verifier, ChecksAPartThatMoves) {
  const auto complaint_for = [](int extent) {
    return complaint_about([&](ir::Builder&, ir::Builder& block, ir::Value step) {
      block.value(ir::Slice{{0}, 0}, {block.iota(12), step}, {DType::I32, {extent}});
    });
  };
  EXPECT_EQ(complaint_for(4), "");
  EXPECT_THAT(complaint_for(3), testing::AllOf(HasSubstr("a power of two"), HasSubstr("slice [0] moving_axis=0")));
}

TEST(Interpreter, PrintsTilesAsNestedLists) {
  std::string printed;
  const ir::Kernel kernel = instantiate(
      Program::parse(R"(kernel k() { parallel i in 0..2 { print("at", i, reshape(iota(4), 2, 2) * 0.1, i > 0) } })"));
  ir::interpret(kernel, {}, {.print = [&](std::string_view line) { printed += line; }});
  EXPECT_EQ(printed, "at 0 [[0, 0.1], [0.2, 0.3]] false\nat 1 [[0, 0.1], [0.2, 0.3]] true\n");
}

}  // namespace
}  // namespace kiln::test
