// Printed source on a real GPU, as each architecture whose code it can run.

#include <gtest/gtest.h>

#include "compiler/gpu/codegen/print.h"
#include "compiler/gpu/sim/simulator.h"
#include "runtime/device/device.h"
#include "tests/compiler/gpu/codegen/instructions.h"
#include "tests/compiler/gpu/codegen/operations.h"
#include "tests/compiler/gpu/codegen/tools.h"

namespace kiln::gpu {
namespace {

class OnAGpu : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    const Target target = parse_target(GetParam());
    for (const DeviceInfo& info : find_driver(target.kind).devices) {
      const bool is_native = binary_runs_on(target, target_of(info));
      request_ = {target, !is_native, info.driver_version};
      if ((is_native || ptx_runs_on(target, target_of(info))) && vendor::can_compile(request_)) {
        device_ = &open_device(info.device);
        return;
      }
    }
    GTEST_SKIP() << "no GPU and compiler here can run " << target.name;
  }

  /// Runs the program on copies of its tensors, which are vectors, and copies them back.
  void run(Assembler& a, int blocks) {
    const Program program = a.finish(blocks);
    const vendor::Output output = vendor::compile(print_source(program, a.target), request_);
    Call call = a.call;
    std::vector<std::shared_ptr<void>> copies;
    const auto on_host = [&](std::size_t i) { return reinterpret_cast<void*>(a.call.arguments[i].value); };
    const auto bytes = [&](std::size_t i) {
      return static_cast<std::size_t>(call.arguments[i].extents[0] * size_of(a.signature.parameters[i].type));
    };
    for (std::size_t i = 0; i < a.signature.parameters.size(); ++i) {
      copies.push_back(device_->allocate(bytes(i)));
      device_->copy(copies[i].get(), on_host(i), bytes(i));
      call.arguments[i].value = reinterpret_cast<Bits>(copies[i].get());
    }
    const auto runnable = device_->load({a.target.name, output.format, output.code, program.launch_plan});
    runnable->run(call, {});
    for (std::size_t i = 0; i < copies.size(); ++i) device_->copy(on_host(i), copies[i].get(), bytes(i));
  }

 private:
  vendor::Request request_;
  DeviceApi* device_ = nullptr;
};

INSTANTIATE_TEST_SUITE_P(Devices, OnAGpu,
                         testing::Values("sm_50", "sm_61", "sm_70", "sm_75", "sm_80", "sm_89", "sm_90", "gfx90a",
                                         "gfx942", "gfx1100", "gfx1201"),
                         [](const auto& i) { return i.param; });

TEST_P(OnAGpu, OperationsKeepTheirBounds) {
  Operations program(GetParam());
  run(program.a, Operations::kBlocks);
  program.check();
}

TEST_P(OnAGpu, InstructionsAgreeWithTheSimulator) {
  Instructions simulated(GetParam());
  Assembler& a = simulated.a;
  simulate(a.finish(), a.target, a.signature, a.variant, a.call);
  Instructions real(GetParam());
  run(real.a, 1);
  EXPECT_EQ(real.totals, simulated.totals);
  for (std::size_t i = 0; i < real.outputs.size(); ++i) ASSERT_EQ(real.outputs[i], simulated.outputs[i]) << i;
}

}  // namespace
}  // namespace kiln::gpu
