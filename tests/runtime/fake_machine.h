#pragma once

#include "runtime/device/device.h"
#include "tests/runtime/fake/machine.h"
#include "tests/runtime/fixtures.h"

namespace kiln::test {

/// For tests that run on a fake machine, whatever the real one has.
class OnFakeMachine : public testing::Test {
 protected:
  static fake::Machine& play(const std::vector<fake::Gpu>& gpus) {
    // Once they are loaded, a search for the drivers by name finds these.
    for (const char* path : {KILN_FAKE_CUDA, KILN_FAKE_HIP}) {
      std::string problem;
      EXPECT_TRUE(os::Library::open(path, problem)) << problem;
    }
    fake::reset(gpus);
    forget_drivers();
    return fake::machine();
  }

 private:
  ScopedVariable no_override_{"KILN_ARCH", ""};
};

}  // namespace kiln::test
