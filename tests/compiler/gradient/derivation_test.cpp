// What a derived kernel is made of, what it takes, and what is refused.

#include <gmock/gmock.h>
#include <kiln/kiln.h>

#include <array>
#include <map>

#include "compiler/ir/print.h"
#include "frontend/program.h"
#include "tests/compiler/gradient/finite_differences.h"
#include "tests/support/host_tensor.h"

namespace kiln::test {
namespace {

using testing::HasSubstr;
using testing::Not;

ir::Kernel derived(const std::string& text, const std::vector<std::string>& left_out = {}) {
  const Program program = Program::parse(text, "a.kiln").with_gradient("k");
  const Signature signature = program.signature("k_backward");
  Variant variant;
  for (const Parameter& parameter : signature.parameters)
    variant.tensors.push_back({.present = std::ranges::count(left_out, parameter.name) == 0});
  return program.instantiate("k_backward", variant, program.candidates("k_backward", variant).front());
}

template <typename Kind>
int count_of(const ir::Kernel& kernel) {
  int count = 0;
  ir::walk(kernel.body, [&](const ir::Op& op) { count += op.is<Kind>() ? 1 : 0; });
  return count;
}

std::string refusal(const std::string& text) {
  try {
    derived(text);
  } catch (const Error& error) {
    return error.what();
  }
  return "(it was not refused)";
}

Jit interpreter() { return Jit({.arch = "cpu", .mode = Mode::Interpret, .no_cache = true}); }

constexpr const char* kGemm = R"(kernel k(A: f16[M, K], B: f16[K, N], out C: f16[M, N]) {
  parallel m in tiles(M, 128), n in tiles(N, 256) {
    var acc = zeros(f32, 128, 256)
    for j in tiles(K, 32) { acc += dot(A[m, j], B[j, n]) }
    C[m, n] = acc } })";

TEST(Derivation, AGemmGivesTwoGemmsOfItsOwnTiles) {
  const ir::Kernel both = derived(kGemm);
  EXPECT_EQ(count_of<ir::Parallel>(both), 2);
  EXPECT_EQ(count_of<ir::Atomic>(both), 0);
  EXPECT_EQ(both.tensors.size(), 5);
  ir::walk(both.body, [&](const ir::Op& op) {
    if (op.is<ir::Dot>()) {
      EXPECT_EQ(both.type_of(op.result()).shape, (ir::Shape{128, 256}));
    }
  });
  EXPECT_EQ(count_of<ir::Dot>(derived(kGemm, {"dA"})), 1);
}

TEST(Derivation, AProductInsideALoopIsNotRepeatedForEachStepOfItsDepth) {
  const auto rows = [](const std::string& output, const std::string& use) {
    return derived("kernel k(A: f16[M, K], B: f16[K, N], out C: " + output + R"() { parallel m in tiles(M, 64) {
      var total = zeros(f32, 64)
      for n in tiles(N, 64) {
        var acc = zeros(f32, 64, 64)
        for j in tiles(K, 32) { acc += dot(A[m, j], B[j, n]) }
        )" + use + " } }");
  };
  EXPECT_EQ(count_of<ir::Dot>(rows("f16[M, N]", "C[m, n] = tanh(acc) }")), 3);
  // With no output of that size, the activation's gradient is not saved, and each gradient has only its own rows.
  const ir::Kernel fused = rows("f32[M]", "total += sum(tanh(acc), axis = 1) }\nC[m] = total");
  for (const ir::Op* parallel : ir::parallels_of(fused)) {
    if (ir::holds<ir::Dot>(*parallel)) {
      EXPECT_EQ(parallel->operands.size(), 1);
    }
  }
}

TEST(Derivation, AListMayGiveTypesAndCandidates) {
  const std::string text = R"(
    kernel k<T = f32, B = 4>(x: T[N], bias: T[1]?, out y: T[N]) {
      parallel i in tiles(N, B) { y[i] = x[i] * x[i]; if has(bias) { y[i] += bias[0] } } }
    kernel g<B = [8, 16], G = f32>(x, dy, dx: f64, dbias: G?) = gradient(k))";
  const Kernel kernel = interpreter().compile(text, "g");
  const HostTensor x = HostTensor(DType::F16, {2}).fill({300, 400});
  const HostTensor dy = HostTensor(DType::F16, {2}).fill({60000, 60000});
  const HostTensor dx(DType::F64, {2});
  const HostTensor dbias(DType::F32, {1});
  kernel(x.view(), dy.view(), dx.view(), dbias.view());
  EXPECT_EQ(dx.values(), (std::vector<double>{36e6, 48e6}));
  EXPECT_EQ(dbias.values(), std::vector<double>{120000});
  EXPECT_EQ(Program::parse(text).candidates("g", {}).size(), 2);
  EXPECT_EQ(Program::parse(text).specialized("g", "B", "[1, 2, 4]").candidates("g", {}).size(), 3);

  const std::string listed = std::string(kGemm) + "\nkernel k_backward(A, B, ";
  EXPECT_THAT(refusal(listed + "dC: f32, dA) = gradient(k)"), HasSubstr("only the gradient of an input"));
  EXPECT_THAT(refusal(listed + "dC, dA: i32) = gradient(k)"), HasSubstr("`i32` is no type of floats"));
}

TEST(Derivation, PartialSumsOfOneShapeShareALaunch) {
  const ir::Kernel kernel = derived(R"(kernel k<C = 96>(x: f32[R, C], w: f32[C], b: f32[C], out y: f32[R, C]) {
      parallel r in 0..R { y[r, :] = x[r, :] / sum(x[r, :]) * w[:] + b[:] } })");
  EXPECT_EQ(ir::parallels_of(kernel).size(), 2);
}

TEST(Derivation, ASoftmaxInThreePassesStoresItsGradientOnce) {
  const ir::Kernel kernel = derived(R"(kernel k(x: f16[R, C], out y: f16[R, C]) { parallel r in 0..R {
      var (top, total) = (-inf, 0.0)
      for c in tiles(C, 64) { top = max(top, max(x[r, c])) }
      for c in tiles(C, 64) { total += sum(exp(x[r, c] - top)) }
      for c in tiles(C, 64) { y[r, c] = exp(x[r, c] - top) / total } } })");
  EXPECT_EQ(count_of<ir::Store>(kernel), 1);
  EXPECT_THAT(ir::to_string(kernel), Not(HasSubstr("scratch")));
}

TEST(Derivation, AnOnlineSoftmaxNeedsNoHistoryHoweverItStarts) {
  const auto loop = [](const std::string& range) {
    return "for c in tiles(" + range + R"(, 64) {
      let higher = max(top, max(x[r, c]))
      total = total * exp(top - higher) + sum(exp(x[r, c] - higher))
      plain += sum(x[r, c])
      top = higher }
    )";
  };
  for (const std::string start : {"-inf, 0.0", "-inf, 1.0", "x[r, 0], 1.0"}) {
    const ir::Kernel kernel =
        derived("kernel k(x: f32[R, C], out y: f32[R]) { parallel r in 0..R { var (top, total, plain) = (" + start +
                ", 0.0)\n" + loop("r * 64") + loop("r * 64, C") + "y[r] = top + log(total) - plain } }");
    EXPECT_THAT(ir::to_string(kernel), Not(HasSubstr("history"))) << start;
  }
}

TEST(Derivation, OnlyAGatherTakesAtomics) {
  const std::string head =
      "kernel k(x: f32[R, C], w: f32[C], ids: i32[R], out y: f32[R, C]) { parallel r in 0..R, c in tiles(C, 8) {";
  EXPECT_EQ(count_of<ir::Atomic>(derived(head + "y[r, c] = x[r, c - 1] * x[r / 2, c] * w[c + r] } }")), 0);
  EXPECT_EQ(count_of<ir::Atomic>(derived(head + "y[r, c] = x[ids[r], c] * w[c] } }")), 1);
}

TEST(Derivation, AnIterationOwnsItsStretchOfAFlatTensorInEitherDirection) {
  const std::string text = R"(kernel k(x: f64[N], out y: f64[R, C]) { parallel r in 0..R { var h = 0.0
      for c in 0..C { h = sin(h + x[r * C + c]); y[r, c] = h } } })";
  EXPECT_THAT(ir::to_string(derived(text)), Not(HasSubstr("partial")));
  EXPECT_TRUE(matches_finite_differences("interpreter", {text, {{"N", 14}, {"R", 3}, {"C", 5}}}));
}

TEST(Derivation, AStencilGathersItsGradient) {
  const auto of = [](const std::string& statements) {
    return derived("kernel k(x: f16[R, C], w: f16[5], out y: f16[R, C]) { parallel r in 0..R, c in tiles(C, 64) {\n" +
                       statements + " } }",
                   {"dw"});
  };
  const ir::Kernel linear = of("y[r, c] = x[r - 1, c] + w[0] * x[r, c - 1] + x[r, c + 1]");
  EXPECT_EQ(count_of<ir::Store>(linear), 1);
  EXPECT_THAT(ir::to_string(linear), Not(HasSubstr("scratch")));
  // The slope of `tanh` is saved, and not worked out again for each tap.
  const ir::Kernel activated =
      of("var t = zeros(f32, 64); for j in 0..5 { t += w[j] * x[r, c - j] }; y[r, c] = tanh(t)");
  EXPECT_EQ(count_of<ir::Parallel>(activated), 2);
  EXPECT_EQ(count_of<ir::Store>(activated), 2);
}

TEST(Derivation, AConvolutionInOneLoopGivesTwoSumsOfProducts) {
  const ir::Kernel kernel = derived(R"(kernel k(x: f16[H, W, C], w: f16[3, 3, C, F], out y: f16[H, W, F]) {
      parallel h in tiles(H, 4), v in tiles(W, 8), f in tiles(F, 16) {
        var sums = zeros(f32, 32, 16)
        for step in 0..9 * cdiv(C, 16) {
          let (i, j, c) = (step / 3 % 3, step % 3, span(step / 9 * 16, 16))
          sums += dot(reshape(x[span(h.start + i - 1, 4), span(v.start + j - 1, 8), c], 32, 16), w[i, j, c, f]) }
        y[h, v, f] = reshape(sums, 4, 8, 16) } })");
  EXPECT_EQ(count_of<ir::For>(kernel), 2);
  EXPECT_EQ(count_of<ir::Store>(kernel), 2);
  EXPECT_THAT(ir::to_string(kernel), Not(HasSubstr("scratch")));
}

// Only tiles this large are halved, and have their masks behind a branch.
TEST(Derivation, AttentionTakesThreePassesWithTilesThatFit) {
  const std::string text = R"(kernel k(Q: f64[N, 64], K: f64[N, 64], V: f64[N, 64], out O: f64[N, 64]) {
      parallel m in tiles(N, 128) {
        var (acc, top, total) = (zeros(f64, 128, 64), full(f64, -1e30, 128), zeros(f64, 128))
        for n in tiles(min(N, m.start + 128), 128) {
          var s = dot(Q[m, :], transpose(K[n, :]))
          if n.start + 128 > m.start { s = where(index(m)[:, None] >= index(n), s, -inf) }
          let higher = max(top, max(s, axis = 1))
          let (p, shrink) = (exp(s - higher[:, None]), exp(top - higher))
          (acc, top, total) = (acc * shrink[:, None] + dot(p, V[n, :]), higher, total * shrink + sum(p, axis = 1)) }
        O[m, :] = acc / total[:, None] } })";
  const ir::Kernel kernel = derived(text);
  EXPECT_EQ(count_of<ir::Parallel>(kernel), 3);
  EXPECT_THAT(ir::to_string(kernel), HasSubstr("f64[128, 64] = if"));
  EXPECT_TRUE(matches_finite_differences("interpreter", {text, {{"N", 270}}}));
}

// With every size at `length`.
std::size_t scratch_bytes(const std::string& text, std::int64_t length) {
  const ir::Kernel kernel = derived(text);
  std::map<ir::Value, Bits> values;
  for (const ir::Op& op : kernel.body.ops) {
    if (op.is<ir::Argument>()) values[op.result()] = length;
    if (op.is<ir::Literal>()) values[op.result()] = op.as<ir::Literal>()->value;
    if (!op.is<ir::Elementwise>()) continue;
    std::array<Bits, 3> operands = {};
    std::ranges::transform(op.operands, operands.begin(), [&](ir::Value operand) { return values.at(operand); });
    values[op.result()] = evaluate(op.as<ir::Elementwise>()->op, kernel.type_of(op.result()).dtype,
                                   kernel.type_of(op.operands.back()).dtype, operands[0], operands[1], operands[2]);
  }
  std::size_t total = 0;
  for (const ir::Tensor& tensor : kernel.tensors) {
    std::size_t bytes = tensor.parameter ? 0 : size_of(tensor.dtype);
    for (const ir::Value extent : tensor.extents) bytes *= values.at(extent);
    total += bytes;
  }
  return total;
}

TEST(Derivation, MemoryGrowsNoFasterThanTheInputs) {
  const std::string head = "kernel k(x: f32[L, 16], out y: f32[L, 16]) {\n";
  const std::string attention = head + R"(parallel m in tiles(L, 16) {
      var (acc, top, total) = (zeros(f32, 16, 16), full(f32, -1e30, 16), zeros(f32, 16))
      for n in tiles(min(L, m.start + 16), 16) {
        let s = dot(x[m, :], transpose(x[n, :]))
        let higher = max(top, max(s, axis = 1))
        let (p, shrink) = (exp(s - higher[:, None]), exp(top - higher))
        (acc, top, total) = (acc * shrink[:, None] + dot(p, x[n, :]), higher, total * shrink + sum(p, axis = 1)) }
      y[m, :] = acc / total[:, None] } })";
  const std::string wide_state = head + R"(parallel _ in 0..1 { var h = zeros(f32, 16, 16)
      for t in 0..L { h = tanh(h + x[t, :, None] * x[t, :]); y[t, :] = sum(h, axis = 0) } } })";
  constexpr std::int64_t kLength = 1 << 16;
  constexpr std::size_t kInputBytes = kLength * 16 * sizeof(float);
  EXPECT_THAT(scratch_bytes(attention, kLength), testing::AllOf(testing::Gt(0), testing::Lt(3 * kInputBytes)));
  EXPECT_THAT(scratch_bytes(wide_state, kLength), testing::AllOf(testing::Gt(0), testing::Lt(kInputBytes)));
}

TEST(Derivation, TheSignatureFollowsTheForwardKernels) {
  const Jit jit = interpreter();
  const auto of = [&](const std::string& text) { return jit.gradient(jit.compile(text, "k")).signature(); };
  EXPECT_EQ(of(kGemm),
            "k_backward(A: f16[M, K], B: f16[K, N], dC: f16[M, N]?, out dA: f16[M, K]?, out dB: f16[K, N]?)");
  EXPECT_EQ(of("kernel k(t: f32[N], dt: f32, inout s: f32[N], out y: f32[M], out count: i32[N]) {}"),
            "k_backward(t: f32[N], dt: f32, s: f32[N], dy: f32[M], out dt_: f32[N]?, inout ds: f32[N]?)");
  EXPECT_EQ(of(kGemm + std::string("\nkernel k_backward(dC, B, dA) = gradient(k)")),
            "k_backward(dC: f16[M, N], B: f16[K, N], out dA: f16[M, K])");
  EXPECT_EQ(of(kGemm + std::string("\nkernel k_backward(mine: f32[N]) {}")), "k_backward(mine: f32[N])");
}

TEST(Derivation, ASpecializedKernelHasItsOwnGradient) {
  const Jit jit = interpreter();
  const Kernel kernel =
      jit.compile("kernel k<fn f = sin>(x: f32[N], out y: f32[N]) { parallel i in 0..N { y[i] = f(x[i]) } }");
  const HostTensor x = HostTensor(DType::F32, {2}).fill(std::vector<double>{3, 4});
  const HostTensor dx(DType::F32, {2});
  for (const Kernel& backward : {jit.gradient(jit.specialize(kernel, "f", "fn(x) = x * x")),
                                 jit.specialize(jit.gradient(kernel), "f", "fn(x) = x * x")}) {
    backward(x.view(), x.view(), dx.view());
    EXPECT_TRUE(matches(dx, std::vector<double>{18, 32}));
  }
}

TEST(Derivation, WhatHasNoGradientIsAnErrorAtItsLine) {
  const auto with = [](const std::string& line) {
    return refusal("kernel k(x: f32[N], inout n: i32[1], out y: f32[N]) { parallel i in 0..N {\n" + line + "\n} }");
  };
  const auto on_line_2 = [](const std::string& words) {
    return testing::AllOf(HasSubstr("a.kiln:2:"), HasSubstr(words));
  };
  EXPECT_THAT(with("y[i] = bitcast(f32, bitcast(i32, x[i]) + 1)"), on_line_2("made from the bits"));
  EXPECT_THAT(with("y[i] = bitcast(f16, x)[i]"), on_line_2("a view as another type"));
  EXPECT_THAT(with("atomic_max(y[0], x[i])"), on_line_2("only `atomic_add`"));
  EXPECT_THAT(with("y[atomic_add(n[0], 1)] = x[i]"), on_line_2("depends on the order"));
  EXPECT_THAT(with("y[i] = x[i]; while y[i] < 9 { y[i] *= y[i] }"), on_line_2("overwritten later"));
  EXPECT_THAT(with("y[i] = with_gradient(x[i], (x[i], x[0]), fn(dy) = dy)"), on_line_2("must give a gradient for"));
  EXPECT_THAT(with("fn rule(dy) { y[0] = dy; return dy }; y[i] = with_gradient(x[i], x[i], rule)"),
              on_line_2("cannot store"));
  EXPECT_THAT(with("y[i] = x[i] * bitcast(f32, bitcast(i32, stop_gradient(x[i])) + 1)"), HasSubstr("not refused"));
}

TEST(Derivation, AListOfParametersMustSuffice) {
  const auto with = [](const std::string& line) { return refusal(kGemm + ("\n" + line)); };
  EXPECT_THAT(with("kernel k_backward(dC, dA, dB) = gradient(k)"), HasSubstr("the gradient needs `A`"));
  EXPECT_THAT(with("kernel k_backward(A, dA) = gradient(k)"), HasSubstr("has the size `N`"));
  EXPECT_THAT(with("kernel k_backward(A, B, dD) = gradient(k)"), HasSubstr("`dD` is no parameter of `k`"));
  EXPECT_THAT(with("kernel k_backward(A, B, B) = gradient(k)"), HasSubstr("two parameters are called `B`"));
  EXPECT_THAT(with("kernel k_backward = gradient(j)"), HasSubstr("have a kernel `j`"));
  EXPECT_THAT(with("kernel g = gradient(k)\nkernel k_backward = gradient(g)"), HasSubstr("is a gradient itself"));
}

}  // namespace
}  // namespace kiln::test
