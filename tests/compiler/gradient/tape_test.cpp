// What goes on a tape, and what that spares. The other tests check the gradients that come from one.

#include <gmock/gmock.h>
#include <kiln/kiln.h>

#include "compiler/gradient/gradient.h"
#include "frontend/program.h"
#include "runtime/abi/evaluate_formula.h"
#include "tests/support/host_tensor.h"

namespace kiln::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

std::string gemm_with(const std::string& result) {
  return R"(kernel k(A: f16[M, K], B: f16[K, N], out C: f16[M, N]) {
    parallel m in tiles(M, 64), n in tiles(N, 64) {
      var acc = zeros(f32, 64, 64)
      for j in tiles(K, 32) { acc += dot(A[m, j], B[j, n]) }
      C[m, n] = )" +
         result + " } }";
}

std::int64_t words_of(const std::string& text, const std::vector<std::int64_t>& sizes) {
  const Program program = Program::parse(text).with_tape("k");
  const gradient::TapeSize size = program.tape_size("k_taped", {}, {});
  FormulaValues values(size.formula);
  values.evaluate([&](Input input) { return sizes.at(input.index); });
  return static_cast<std::int64_t>(values[size.words]);
}

template <typename Kind>
int count_in_backward(const std::string& text) {
  const Program program = Program::parse(text).with_tape("k").with_gradient("k_taped");
  const ir::Kernel kernel = program.instantiate("k_taped_backward", {}, {});
  int count = 0;
  ir::walk(kernel.body, [&](const ir::Op& op) { count += op.is<Kind>() ? 1 : 0; });
  return count;
}

TEST(Tape, SparesTheProductBeforeAnActivation) {
  EXPECT_EQ(words_of(gemm_with("tanh(acc)"), {128, 4096, 256}), 128 * 256);
  EXPECT_EQ(count_in_backward<ir::Dot>(gemm_with("tanh(acc)")), 2);
}

TEST(Tape, IsEmptyWhereItWouldNotPay) {
  EXPECT_EQ(words_of(gemm_with("acc * 2"), {128, 4096, 256}), 0);
  EXPECT_EQ(words_of(gemm_with("tanh(acc)"), {128, 64, 256}), 0);
}

TEST(Tape, StaysInProportionToTheParameters) {
  const auto scan_by = [](const std::string& steps) {
    return R"(kernel k(x: f32[D, L], A: f32[16], out y: f32[D, L]) { parallel d in 0..D {
      var h = zeros(f32, 16)
      for l in tiles(L, )" +
           steps + R"() {
        h = tanh(h * A[:] + sum(x[d, l]))
        y[d, l] = sum(h) } } })";
  };
  EXPECT_EQ(words_of(scan_by("256"), {64, 1024}), 64 * 4 * 16);
  EXPECT_LT(count_in_backward<ir::For>(scan_by("256")), count_in_backward<ir::For>(scan_by("1")));
  EXPECT_EQ(words_of(scan_by("1"), {64, 1024}), 0);
}

TEST(Tape, ThatIsTooShortIsRefused) {
  const Jit jit({.arch = "cpu", .mode = Mode::Interpret, .no_cache = true});
  const Kernel kernel = jit.compile(gemm_with("tanh(acc)") + "\nkernel k_taped = taped(k)", "k_taped");
  const HostTensor operand(DType::F16, {8, 8});
  const HostTensor result(DType::F16, {8, 8});
  const HostTensor tape(DType::I32, {64});
  EXPECT_THAT([&] { kernel(operand.view(), operand.view(), result.view(), tape.view()); },
              ThrowsMessage<Error>(HasSubstr("the tape is too short")));
}

}  // namespace
}  // namespace kiln::test
