// What printed source says, and what it computes.

#include <gmock/gmock.h>

#include "compiler/gpu/codegen/print.h"
#include "compiler/gpu/sim/simulator.h"
#include "tests/compiler/gpu/codegen/instructions.h"
#include "tests/compiler/gpu/codegen/operations.h"
#include "tests/compiler/gpu/codegen/tools.h"

namespace kiln::gpu {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST(Source, HoldsOnlyThePrimitivesThatItUses) {
  Assembler a("sm_80", 64);
  a.value(inst::Compute{ScalarOp::Softplus}, {a.parameter(DType::F32, 0)}, DType::F32);
  const std::string source = print_source(a.finish(), a.target);
  EXPECT_THAT(source, HasSubstr("__launch_bounds__(64, 1)"));
  EXPECT_THAT(source, HasSubstr("f32 fast_log1p(f32 x)"));
  EXPECT_THAT(source, Not(HasSubstr("fast_tanh")));
  EXPECT_THAT(source, Not(HasSubstr("shared_memory")));
  EXPECT_THAT(source, Not(HasSubstr("#include")));
}

TEST(Source, RefusesAnInstructionThatTheTargetLacks) {
  Instructions program("gfx942");
  EXPECT_THAT([&] { print_source(program.a.finish(), parse_target("gfx908")); },
              testing::ThrowsMessage<InternalError>(HasSubstr("the target lacks this instruction")));
}

TEST(Source, KeepsTheUsersTextAsTextAndNamesNoFolder) {
  const std::string text = "100%s \"); fast_tanh(\\n?\?/\n// \xC3\xA9" + std::string(200, ',') + ", 7";
  Assembler a("gfx942", 64);
  a.when(a.below(1), [&] { a.emit(inst::Print{text}, std::vector<Reg>(40, a.i32(-4))); });
  a.when(a.below(0), [&] { a.emit(inst::Trap{text}); });
  EXPECT_THAT(print_source(a.finish(), a.target), Not(testing::AnyOf(HasSubstr("folder"), HasSubstr("f32 fast_tanh"))));
  if (!kCanRunOnHost) GTEST_SKIP() << "the host's compiler cannot build HIP source";
  std::string expected = text;
  for (int i = 0; i < 40; ++i) expected += " -4";
  testing::internal::CaptureStdout();
  run_on_host(a.finish(), a.target, a.call);
  EXPECT_EQ(testing::internal::GetCapturedStdout(), expected + "\n");
}

TEST(Operations, KeepTheirBoundsInTheSimulator) {
  Operations program("gfx942");
  Assembler& a = program.a;
  simulate(a.finish(Operations::kBlocks), a.target, a.signature, a.variant, a.call);
  program.check();
}

TEST(Operations, KeepTheirBoundsOnTheHost) {
  if (!kCanRunOnHost) GTEST_SKIP() << "the host's compiler cannot build HIP source";
  Operations program("gfx942");
  run_on_host(program.a.finish(Operations::kBlocks), program.a.target, program.a.call);
  program.check();
}

class OnTheHost : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Amd, OnTheHost, testing::Values("gfx900", "gfx90a", "gfx942", "gfx1100", "gfx1200"),
                         [](const auto& i) { return i.param; });

TEST_P(OnTheHost, InstructionsAgreeWithTheSimulator) {
  if (!kCanRunOnHost) GTEST_SKIP() << "the host's compiler cannot build HIP source";
  Instructions simulated(GetParam());
  Assembler& a = simulated.a;
  simulate(a.finish(), a.target, a.signature, a.variant, a.call);
  Instructions printed(GetParam());
  run_on_host(printed.a.finish(), printed.a.target, printed.a.call);
  EXPECT_EQ(printed.totals, simulated.totals);
  for (std::size_t i = 0; i < printed.outputs.size(); ++i) ASSERT_EQ(printed.outputs[i], simulated.outputs[i]) << i;
}

}  // namespace
}  // namespace kiln::gpu
