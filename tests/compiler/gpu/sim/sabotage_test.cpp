// The simulator notices when something is taken out of a kernel that the compiler lowered.

#include <gmock/gmock.h>

#include <functional>

#include "compiler/gpu/sim/simulator.h"
#include "tests/compiler/gpu/sim/lowered.h"

namespace kiln::gpu {
namespace {

using enum DType;
using test::HostTensor;
using testing::AnyOf;
using testing::HasSubstr;

constexpr const char* kGemm = R"(
kernel gemm(A: f16[M, K], B: f16[K, N], out C: f16[M, N]) {
  parallel m in tiles(M, 128), n in tiles(N, 64) {
    var acc = zeros(f32, 128, 64)
    for k in tiles(K, 64) { acc += dot(A[m, k], B[k, n]) }
    C[m, n] = acc
  }
})";

constexpr const char* kTwoProducts = R"(
kernel twice(A: f16[M, K], B: f16[K, N], out C: f16[M, N]) {
  parallel m in tiles(M, 64), n in tiles(N, 64) {
    let b = B[span(0, 64), n]
    C[m, n] = dot(A[m, span(0, 64)], f16(dot(b, b)))
  }
})";

using Filter = std::function<bool(const Instruction&)>;

template <typename Kind>
bool is(const Instruction& instruction) {
  return instruction.as<Kind>() != nullptr;
}

Filter is_await(inst::Queue queue) {
  return [=](const Instruction& each) { return is<inst::Await>(each) && each.as<inst::Await>()->queue == queue; };
}

Filter is_fence(inst::Fence::Kind kind) {
  return [=](const Instruction& each) { return is<inst::Fence>(each) && each.as<inst::Fence>()->kind == kind; };
}

void for_each_block(Block& block, const std::function<void(Block&)>& visit) {
  visit(block);
  for (Instruction& instruction : block) {
    for (Block& inner : instruction.blocks) for_each_block(inner, visit);
  }
}

class Victim {
 public:
  Victim(const std::string& text, std::vector<HostTensor> tensors, std::string_view arch, std::string_view schedule)
      : tensors_(std::move(tensors)),
        kernel_source_(kernel_source_of(text)),
        binding_(bind_tensors(kernel_source_, tensors_)),
        target_(parse_target(arch)),
        program_(lowered({kernel_source_, binding_.variant, binding_.sizes, {target_}}, schedule)) {
    EXPECT_EQ(fault_of(program_), "");
  }

  std::string without(const Filter& filter) const {
    Program program = program_;
    for_each_block(program.functions[0].body, [&](Block& block) { std::erase_if(block, filter); });
    return fault_of(program);
  }

  /// With every global load, or every global store, done whatever its predicate.
  template <typename Kind>
  std::string unmasked() const {
    Program program = program_;
    Function& function = program.functions[0];
    const auto always = static_cast<Reg>(function.registers.size());
    function.registers.push_back({Bool, 1});
    for_each_block(function.body, [&](Block& block) {
      for (Instruction& each : block) {
        if (is<Kind>(each) && each.as<Kind>()->space == Space::Global) each.operands[1] = always;
        if (std::is_same_v<Kind, inst::Load> && is<inst::LoadBuffer>(each)) each.operands[3] = always;
      }
    });
    return fault_of(program);
  }

  /// For how many of the instructions it is a fault to take out that one alone.
  int count_needed(const Filter& filter) const {
    for (int needed = 0, chosen = 0;; ++chosen) {
      int seen = 0;
      const std::string fault = without([&](const Instruction& each) { return filter(each) && seen++ == chosen; });
      if (seen <= chosen) return needed;
      if (!fault.empty()) ++needed;
    }
  }

 private:
  std::string fault_of(const Program& program) const {
    try {
      simulate(program, target_, kernel_source_.signature, binding_.variant, binding_.call);
      return "";
    } catch (const SimulationFault& fault) {
      return fault.what();
    }
  }

  std::vector<HostTensor> tensors_;
  KernelSource kernel_source_;
  Binding binding_;
  Target target_;
  Program program_;
};

HostTensor random(DType type, const test::Extents& extents) { return HostTensor(type, extents).randomize(1); }

Victim product(std::string_view arch, std::string_view schedule, const char* text = kGemm) {
  return {text, {random(F16, {200, 328}), random(F16, {328, 136}), HostTensor(F16, {200, 136})}, arch, schedule};
}

const auto kRaces = AnyOf(HasSubstr("race"), HasSubstr("unwritten"));

using Sabotage = testing::TestWithParam<const char*>;
INSTANTIATE_TEST_SUITE_P(Waves, Sabotage, testing::Values("sm_61", "sm_75", "gfx942", "gfx1100"),
                         [](const auto& i) { return i.param; });

TEST_P(Sabotage, OfAProduct) {
  const Victim victim = product(GetParam(), "warps=4 stages=0");
  EXPECT_THAT(victim.without(is<inst::Barrier>), kRaces);
  // One keeps the reads of a tile after its writes, and another keeps the next tile's writes after them.
  EXPECT_GE(victim.count_needed(is<inst::Barrier>), 2);
  EXPECT_THAT(victim.unmasked<inst::Load>(), HasSubstr("out of bounds"));
  EXPECT_THAT(victim.unmasked<inst::Store>(), AnyOf(HasSubstr("out of bounds"), HasSubstr("race")));
}

TEST_P(Sabotage, OfAScan) {
  const Victim victim("lib:cumsum", {random(F32, {2, 9001}), HostTensor(F32, {2, 9001})}, GetParam(), "warps=4");
  EXPECT_THAT(victim.without(is<inst::Barrier>), kRaces);
  EXPECT_THAT(victim.unmasked<inst::Load>(), HasSubstr("out of bounds"));
}

TEST(Sabotages, OfAnAsyncCopyPipeline) {
  const Victim victim = product("sm_80", "warps=4 stages=3");
  EXPECT_THAT(victim.without(is_await(inst::Queue::CopyAsync)), HasSubstr("not known to have completed"));
  EXPECT_THAT(victim.without(is<inst::Commit>), HasSubstr("not known to have completed"));
  EXPECT_THAT(victim.without(is<inst::Barrier>), kRaces);
}

TEST(Sabotages, OfATmaPipeline) {
  const Victim victim = product("sm_90a", "warps=8 stages=3 producer=1 cluster=2");
  EXPECT_THAT(victim.without(is<inst::MbarrierWait>), kRaces);
  // The consumers wait for a full stage, and the producer for an empty one.
  EXPECT_GE(victim.count_needed(is<inst::MbarrierWait>), 2);
  EXPECT_THAT(victim.without(is<inst::MbarrierArrive>), HasSubstr("deadlock"));
  EXPECT_THAT(victim.without(is_await(inst::Queue::WarpgroupMma)), HasSubstr("race"));
  EXPECT_THAT(victim.without(is_fence(inst::Fence::Kind::WarpgroupMma)), HasSubstr("no wgmma fence"));
}

TEST(Sabotages, OfAStageThatThreadsReadThemselves) {
  const Victim victim(R"(
kernel scaled(A: f16[M, K], B: f16[K, N], E: f32[G, N], out C: f32[M, N]) {
  parallel m in tiles(M, 64), n in tiles(N, 64) {
    var acc = zeros(f32, 64, 64)
    for k in tiles(K, 64) { acc += dot(A[m, k], B[k, n]) * E[k.start / 64, n][None, :] }
    C[m, n] = acc
  }
})",
                      {random(F16, {64, 256}), random(F16, {256, 64}), random(F32, {4, 64}), HostTensor(F32, {64, 64})},
                      "sm_90a", "warps=4 stages=2 producer=1 cluster=1");
  EXPECT_THAT(victim.without(is_fence(inst::Fence::Kind::AsyncProxy)),
              testing::AllOf(HasSubstr("no async proxy fence"), HasSubstr("read by the Load")));
}

TEST(Sabotages, OfTensorMemory) {
  using enum inst::Fence::Kind;
  const Victim victim = product("sm_100a:tcgen05", "warps=4 stages=3 producer=0");
  for (const auto kind : {TmemStores, BeforeSync, AfterSync})
    EXPECT_THAT(victim.without(is_fence(kind)), HasSubstr("race"));
  EXPECT_NE(victim.without(is_fence(TmemLoads)), "");
  EXPECT_THAT(victim.without(is_fence(AsyncProxy)), HasSubstr("no async proxy fence"));
  EXPECT_THAT(victim.without(is<inst::MbarrierWait>), HasSubstr("race"));
  EXPECT_THAT(victim.without(is<inst::TmemCommit>), HasSubstr("deadlock"));
  EXPECT_THAT(victim.without(is<inst::TmemFree>), HasSubstr("tensor memory"));
}

TEST(Sabotages, OfAComputedOperandOfWgmma) {
  const Victim victim = product("sm_90a", "warps=4", kTwoProducts);
  EXPECT_THAT(victim.without(is_fence(inst::Fence::Kind::AsyncProxy)), HasSubstr("no async proxy fence"));
}

}  // namespace
}  // namespace kiln::gpu
