// Signatures, candidates, and what is worked out at compile time.

#include "tests/frontend/common.h"

namespace kiln::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Signatures, DescribeTheParameters) {
  const Signature signature = Program::parse(R"(const FOUR = 4
    kernel k<T = f16, N, B = [8, 16], H = N / 2>(x: T[M, N], inout y: f32[M / 2 + K, FOUR]?, z: i8[K], eps: f32 = 1e-5) {})")
                                  .signature("k");
  EXPECT_THAT(signature.sizes, ElementsAre("M", "K"));
  EXPECT_EQ(signature.constants[0].fallback, Constant(DType::F16));
  EXPECT_FALSE(signature.constants[1].fallback || signature.constants[1].compiler_decides);
  EXPECT_TRUE(signature.constants[2].compiler_decides && signature.constants[3].compiler_decides);

  const Parameter& x = signature.parameters[0];
  EXPECT_EQ(x.type_constant, 0U);
  EXPECT_TRUE(x.extents[0].kind == Extent::Kind::Size && x.extents[1].kind == Extent::Kind::Constant &&
              x.extents[1].index == 1);
  const Parameter& y = signature.parameters[1];
  EXPECT_TRUE(y.optional && y.access == Access::InOut && y.extents[0].exact && !y.extents[1].exact);
  EXPECT_EQ(y.extents[0].text, "M / 2 + K");
  EXPECT_EQ(signature.formula.nodes[y.extents[1].index].literal, 4U);
  EXPECT_EQ(signature.parameters[3].fallback, Constant(1e-5));
}

Candidate integers(std::initializer_list<std::int64_t> values) { return {values.begin(), values.end()}; }

TEST(Candidates, ComeInWrittenOrderLessThoseThatFail) {
  const Program program = Program::parse("kernel k<A = [4, 2], B = [A, 3, 1], C = A * B>() { require C != 6 }");
  EXPECT_THAT(program.candidates("k", {}), ElementsAre(integers({4, 4, 16}), integers({4, 3, 12}), integers({4, 1, 4}),
                                                       integers({2, 2, 4}), integers({2, 1, 2})));
  EXPECT_THAT(program.candidates("k", {.constants = {std::nullopt, std::int64_t{9}, std::nullopt}}),
              ElementsAre(integers({4, 9, 36}), integers({2, 9, 18})));
}

TEST(Candidates, AreDroppedByARequireInAFunction) {
  const Program program =
      Program::parse(R"(fn halves(t) { require t.shape[0] % 2 == 0; return reshape(t, 2, t.shape[0] / 2) }
    kernel k<B = [5, 6]>() { parallel i in 0..1 { let a = halves(iota(B)) } })");
  EXPECT_THAT(program.candidates("k", {}), ElementsAre(integers({6})));
}

TEST(Candidates, AreDroppedByARequireInAFunctionThatIsPassedOn) {
  const Program program = Program::parse(R"(fn even(n) { require n % 2 == 0 }
    fn apply(f, n) { f(n) }
    fn outer(n) { apply(even, n) }
    kernel k<B = [5, 6]>() { parallel i in 0..1 { outer(B) } })");
  EXPECT_THAT(program.candidates("k", {}), ElementsAre(integers({6})));
}

TEST(Candidates, FollowTheKindOfTheDefault) {
  const Program program = Program::parse("kernel k<FLAG = false, SCALE = 0.5>() {}");
  EXPECT_THAT(program.candidates("k", {.constants = {std::int64_t{1}, std::int64_t{2}}}),
              ElementsAre(Candidate{true, 2.0}));
}

TEST(Candidates, StayOpenWhenDefaultsAreFilledIn) {
  const Program program = Program::parse("kernel k<T = f32, U = T, B = [1, 2], C = 2 * B, N>() {}");
  EXPECT_THAT(program.with_defaults("k", {DType::BF16}),
              ElementsAre(Constant(DType::BF16), Constant(DType::BF16), std::nullopt, std::nullopt, std::nullopt));
}

TEST(Candidates, NeedEveryValue) {
  EXPECT_THAT(error_from([] { Program::parse("kernel k<N>() {}").candidates("k", {}); }), HasSubstr("`-D N=...`"));
}

TEST(Checking, GuessesWhatOnlyACallWouldTell) {
  EXPECT_EQ(errors_in("kernel k<T>(inout x: T[N]) { parallel i in 0..N { x[i] = x[i] << 1 } }"), "");
  EXPECT_EQ(errors_in("kernel k<T, I>(x: T[N], at: I[N], out y: T[N]) { parallel i in 0..N { y[i] = exp(x[at[i]]) } }"),
            "");
  EXPECT_EQ(errors_in("kernel k(a: f32[N]?, b: f32[N]?) { require has(a) || has(b) }"), "");
  EXPECT_EQ(errors_in("kernel k(a: f32[N]?, b: f32[N]?) { require has(a) != has(b) }"), "");
  EXPECT_THAT(errors_in("kernel k(a: f32[N]?) { if !has(a) { let b = nope } }"), HasSubstr("`nope`"));
  EXPECT_THAT(Program::parse("kernel k<N>() { require N == 48 }").check("k"),
              ElementsAre(testing::Field(&Diagnostic::message, HasSubstr("was not checked"))));
  EXPECT_THAT(errors_in("kernel k<N>() { let a = N + nope }"), HasSubstr("`k` was checked with N = 16"));
  EXPECT_THAT(errors_in("kernel k<T>(inout x: T[N]) { parallel i in 0..N { x[i] = nope } }"), HasSubstr("`nope`"));
}

TEST(CompileTime, ExpressionsFollowTheRulesOfTheLanguage) {
  for (const char* fact : {
           "1 + 2 * 3 == 7",
           "1 << 2 + 1 == 8",
           "6 & 3 == 2",
           "1 | 2 ^ 3 & 4 == 3",
           "true || true && false",
           "10 - 3 - 2 == 5",
           "-2 * 3 % 4 == 2",
           "0xFF == 255 && 1_000 == 1e3 && .5 == 5e-1",
           "-1 / 2 == -1 && 7 / 0 == 0 && 7 % 0 == 0",
           "-9223372036854775808 - 1 == 9223372036854775807",
           "0xFFFFFFFFFFFFFFFF > 0",
           "u8(200) + u8(200) == 400",
           "i32(2147483647) + 1 < 0",
           "u8(300) == 44",
           "i32(-2.9) == -2",
           "round(2.5) == 2",
           "f32(0.1) != f64(0.1)",
           "(1 + 0.5).dtype == f32 && (i8(1) + 1).dtype == i32 && (i32(1) + i64(1)).dtype == i64",
           "(f16(1) * i64(1)).dtype == f32",
           "where(true, f16(1), 0).dtype == f16",
           "where(true, f16(1), -1e30).dtype == f32",
           "where(false, f32, i8) == i8",
           "bitcast(f32, 0x3F800000) == 1",
           "sqrt(16) == 4",
           "(1, (2, 3))[-1][0] == 2",
           "!(false && nope)",
           "1 +\n 2 == (3\n)",
       }) {
    EXPECT_EQ(errors_in(std::string("kernel k() { require ") + fact + " }"), "") << fact;
  }
}

TEST(CompileTime, AFunctionMayReturnEarly) {
  EXPECT_EQ(errors_in(R"(fn bits(n) {
      unroll for i in 0..63 { if 1 << i >= n { return i } }
      return -1
    }
    kernel k() { require bits(n = 1000) == 10 })"),
            "");
}

TEST(Checking, NeverBlamesAKernelForAGuessedSize) {
  const auto with = [](const std::string& statement) {
    return "kernel k<N, D>(x: f32[N, D], out y: f32[1]) { parallel _ in 0..1 {\n" + statement + "\n} }";
  };
  for (const char* right : {"y[0] = sum(reshape(x[:, :], 7, 11))", "y[0] = sum(x[0..N - D, 0])",
                            "y[0] = sum(zeros(f32, N / 1000))", "y[0] = sum(dot(x[:, :], zeros(f32, 40, 2)))"}) {
    EXPECT_EQ(errors_in(with(right)), "") << right;
  }
  EXPECT_THAT(errors_in(with("y[0] = sum(x[:, :]) + nothing")), testing::HasSubstr("unknown name `nothing`"));
  EXPECT_THAT(errors_in(with("y[0] = x[0]")), testing::HasSubstr("has rank 2"));
}

TEST(Specializing, ReplacesFunctionsAndCandidates) {
  const Program program = Program::parse(R"(kernel k<B = 4, fn act = abs>(x: f32[N], out y: f32[N]) {
  parallel i in tiles(N, B) { y[i] = act(x[i]) }
})");
  const Program changed =
      program.specialized("k", "B", "[8, 16]").specialized("k", "act", "fn(v) = where(v > 0, v, exp(v))");
  EXPECT_EQ(changed.candidates("k", {}).size(), 2);
  EXPECT_THAT(ir::to_string(instantiate(changed)), testing::HasSubstr("f32[8] = exp"));
  EXPECT_EQ(program.candidates("k", {}).size(), 1);
  for (const char* text : {"1, C = 2", "1>() {}\nkernel z<C = 2"})
    EXPECT_THAT(error_from([&] { program.specialized("k", "B", text); }), testing::HasSubstr("takes one function"));
  EXPECT_THAT(error_from([&] { program.specialized("k", "acts", "exp"); }), testing::HasSubstr("did you mean `act`"));
}

}  // namespace
}  // namespace kiln::test
