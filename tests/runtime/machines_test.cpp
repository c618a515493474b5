// Which target and which code each kind of machine gets.

#include "runtime/device/resolve_target.h"
#include "tests/runtime/fake_machine.h"

namespace kiln::test {
namespace {

using testing::AllOf;
using testing::AnyOf;
using testing::HasSubstr;
using testing::Not;
using Machines = OnFakeMachine;

std::string text_of(const ResolvedTarget& resolved) {
  return resolved.target.name + (resolved.ptx ? " as PTX" : "") + " from " + std::string(name_of(resolved.source));
}

std::string resolved(std::string_view flag) { return text_of(resolve_target(flag)); }
std::string resolved(std::string_view flag, Device device) { return text_of(resolve_target(flag, device)); }

auto never_mentions_cuda() {
  return Not(AnyOf(HasSubstr("CUDA"), HasSubstr("cuda"), HasSubstr("NVIDIA"), HasSubstr("sm_")));
}

Image image_for(std::string arch, CodeFormat format, std::uint32_t shared_bytes = 0, std::string code = "code") {
  Image image{std::move(arch), format, std::move(code)};
  image.launch_plan.steps.emplace_back(LaunchStep{.entry = "f", .shared_bytes = shared_bytes});
  return image;
}

TEST_F(Machines, TheTargetIsTheFlagTheVariableTheDeviceOrTheCpu) {
  play({});
  EXPECT_EQ(resolved(""), "cpu from default");
  EXPECT_EQ(resolved("native"), "cpu from flag");
  EXPECT_EQ(choose_device(""), Device{});
  play({{"sm_90"}});
  EXPECT_EQ(resolved(""), "sm_90a from device");
  const ScopedVariable variable("KILN_ARCH", "8.6");
  EXPECT_EQ(resolved(""), "sm_86 from env");
  EXPECT_EQ(resolved("gfx942"), "gfx942 from flag");
  EXPECT_EQ(resolved("cuda"), "sm_90a from flag");
  EXPECT_EQ(resolved("compute_61"), "sm_61 as PTX from flag");
}

TEST_F(Machines, ABlankVariableIsUnsetAndABadOneIsNamed) {
  play({{"sm_86"}});
  const ScopedVariable blank("KILN_ARCH", " ");
  EXPECT_EQ(resolved(""), "sm_86 from device");
  const ScopedVariable bad("KILN_ARCH", "sm_8y");
  EXPECT_THAT(error_of([] { resolved(""); }), says("KILN_ARCH", "`sm_8y`"));
  EXPECT_EQ(resolved("cpu"), "cpu from flag");
}

TEST_F(Machines, ANamedArchitectureOrAHostLaunchStartsNoDriver) {
  const fake::Machine& machine = play({{"sm_86"}, {"gfx942"}});
  resolved("sm_80");
  resolved("", Device{});
  EXPECT_EQ(machine.starts, 0);
  resolved("", hip(0));
  EXPECT_EQ(machine.starts, 1);
}

TEST_F(Machines, AnAmdCardIsChosenWithNoWordOfCuda) {
  play({{"gfx90a:sramecc+:xnack-", "Instinct MI210", 104}});
  EXPECT_EQ(resolved(""), "gfx90a:sramecc+:xnack- from device");
  EXPECT_EQ(choose_device(""), hip(0));
  EXPECT_EQ(open_device(hip(0)).info().processors, 104);
  EXPECT_EQ(version_text(find_driver(DeviceKind::Hip).version), "6.3");
  EXPECT_THAT(error_of([] { open_device(hip(1)); }), AllOf(says("hip:1"), never_mentions_cuda()));
  EXPECT_THAT(error_of([] { choose_device("gfx942"); }), AllOf(says("gfx942", "gfx90a"), never_mentions_cuda()));
  EXPECT_THAT(error_of([] { open_device(hip(0)).allocate(std::size_t{1} << 40); }),
              AllOf(says("OutOfMemory"), never_mentions_cuda()));
}

TEST_F(Machines, AVendorWithNoDeviceNamesTheFlagAndTheVariable) {
  play({});
  EXPECT_THAT(error_of([] { resolved("cuda"); }), says("-arch cuda", "KILN_ARCH", "no device"));
  EXPECT_THAT(error_of([] { choose_device("hip"); }), AllOf(says("-arch hip", "KILN_ARCH"), never_mentions_cuda()));
}

TEST_F(Machines, ABrokenDriverIsExplainedAndStopsNothingElse) {
  play({{"sm_86"}}).start_status = 803;
  EXPECT_EQ(resolved(""), "cpu from default");
  EXPECT_THAT(error_of([] { open_device(cuda(0)); }), says("cuda:0", "DRIVER_MISMATCH"));
}

TEST_F(Machines, EachDeviceHasItsOwnTarget) {
  play({{"sm_120"}, {"sm_86"}});
  EXPECT_EQ(resolved("", cuda(0)), "sm_120 from device");
  EXPECT_EQ(resolved("", cuda(1)), "sm_86 from device");
  EXPECT_EQ(resolved("7.5;8.6;12.0", cuda(1)), "sm_86 from flag");
  EXPECT_EQ(resolved("cpu:x86-64-v2", cuda(1)), "sm_86 from device");
  EXPECT_EQ(resolved("sm_86,cpu:x86-64-v2", Device{}), "cpu:x86-64-v2 from flag");
  EXPECT_EQ(expand_targets("native,gfx942,8.6").size(), 3U);
}

TEST_F(Machines, ADeviceThatIsNotUsedFailsNothing) {
  play({{.arch = "gfx803", .name = "Old APU", .integrated = true},
        {.arch = "gfx1036", .integrated = true},
        {.arch = "gfx1030", .is_broken = true},
        {"gfx1100"}});
  EXPECT_EQ(resolved(""), "gfx1100 from device");
  EXPECT_EQ(choose_device(""), hip(3));
  EXPECT_NE(open_device(hip(3)).load(image_for("gfx1100", CodeFormat::AmdCodeObject)), nullptr);
  EXPECT_THAT(error_of([] { resolved("", hip(0)); }), says("hip:0", "Old APU", "gfx803"));
}

TEST_F(Machines, VisibilityVariablesAreLeftToTheDriver) {
  for (const char* value : {"", "1,0", "MIG-5c89852c-d268-c3f3-1b07-005d5ae1dc3f"}) {
    const ScopedVariable visible("CUDA_VISIBLE_DEVICES", value);
    play({{"sm_80"}, {"sm_61"}});
    EXPECT_EQ(resolved(""), "sm_80 from device");
  }
  const ScopedVariable pretence("HSA_OVERRIDE_GFX_VERSION", "11.0.0");
  play({{"gfx1030"}});
  EXPECT_EQ(resolved(""), "gfx1030 from device");
}

TEST_F(Machines, AnOverrideRunsAsItCanOrNamesBoth) {
  play({{"sm_86", "RTX 3090"}});
  EXPECT_EQ(resolved("sm_61", cuda(0)), "sm_61 as PTX from flag");
  EXPECT_EQ(resolved("compute_86", cuda(0)), "sm_86 as PTX from flag");
  EXPECT_EQ(resolved("sm_80", cuda(0)), "sm_80:smem99 from flag");
  EXPECT_THAT(error_of([] { resolved("sm_90a", cuda(0)); }), says("-arch sm_90a", "RTX 3090", "sm_86"));
  const ScopedVariable variable("KILN_ARCH", "gfx942");
  EXPECT_THAT(error_of([] { resolved("", cuda(0)); }), says("KILN_ARCH=gfx942", "sm_86"));
}

TEST_F(Machines, AGtx1660HasNoTensorCores) {
  play({{"sm_75", "NVIDIA GeForce GTX 1660 SUPER"}, {"sm_75", "Tesla T4"}, {"sm_75", "NVIDIA T400"}});
  EXPECT_EQ(resolved("", cuda(0)), "sm_75:notensor from device");
  EXPECT_EQ(resolved("", cuda(1)), "sm_75 from device");
  EXPECT_EQ(resolved("", cuda(2)), "sm_75:notensor from device");
}

TEST_F(Machines, CodeThatCannotRunIsRefusedBeforeTheDriverSeesIt) {
  fake::Machine& machine = play({{"sm_121"}, {"sm_86"}});
  machine.cuda_version = 12080;
  const auto refusal = [](int device, const Image& image) {
    return error_of([&] { open_device(cuda(device)).load(image); });
  };
  EXPECT_THAT(refusal(0, image_for("sm_120a", CodeFormat::Cubin)), says("sm_121", "built for sm_120a"));
  EXPECT_THAT(refusal(1, image_for("sm_80", CodeFormat::Cubin, 163 * 1024)), says("163 KiB", "99 KiB"));
  EXPECT_THAT(refusal(1, image_for("sm_52", CodeFormat::Cubin)), says("built for sm_52"));
  EXPECT_THAT(refusal(1, image_for("sm_52", CodeFormat::Ptx, 0, ".version 8.8\n")), says("CUDA 12.9", "12.8"));
  EXPECT_EQ(machine.loads, 0);
  EXPECT_EQ(refusal(1, image_for("sm_52", CodeFormat::Ptx, 0, ".version 8.7\n")), "(no error)");
  machine.load_status = 200;
  EXPECT_THAT(refusal(1, image_for("sm_86", CodeFormat::Cubin)), says("CUDA 12.8", "sm_86", "CUDA_ERROR_FAKE"));
}

TEST_F(Machines, EveryDeviceAllocatesCopiesAndTimes) {
  const fake::Machine& machine = play({{"sm_86"}, {"gfx942"}});
  for (const Device where : {Device{}, cuda(0), hip(0)}) {
    DeviceApi& device = open_device(where);
    const std::shared_ptr<void> memory = device.allocate(4);
    std::string text = "kiln";
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(memory.get()) % 256, 0U);
    device.copy(memory.get(), text.data(), 4);
    EXPECT_GE(device.time([&] { device.clear(memory.get(), 2); }), 0);
    device.copy(text.data(), memory.get(), 4);
    EXPECT_EQ(text, std::string("\0\0ln", 4));
  }
  EXPECT_TRUE(machine.memory.empty());
  EXPECT_TRUE(fake::context_stack().empty());
}

}  // namespace
}  // namespace kiln::test
