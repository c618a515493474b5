#pragma once

#include <cstdint>
#include <span>

#include "runtime/abi/call.h"
#include "runtime/abi/image.h"

namespace kiln {

/// Carries out the steps of one launch, in order: on a stream of a GPU, on CPU threads, or in the simulator.
class Executor {
 public:
  virtual ~Executor() = default;

  virtual int processors() = 0;
  /// The value of `Input::Kind::FailureWord`. Called only for a launch plan with checks.
  virtual std::uint64_t failure_word() { return 0; }
  /// Scratch memory at a multiple of 256, for the steps of this launch. Called at most once.
  virtual std::uint64_t workspace(std::uint64_t bytes) = 0;
  virtual void clear(std::uint64_t address, std::uint64_t bytes) = 0;
  /// `index` counts the launch plan's `LaunchStep`s, and `values` holds the value of every node of its formula.
  virtual void launch(std::size_t index, const LaunchStep& step, std::span<const Bits> values) = 0;
};

/// Checks the launch plan's guards and hands its steps to `executor`, leaving out empty grids, clears and workspaces.
void execute(const LaunchPlan& launch_plan, const Call& call, Executor& executor);

/// Checks the launch plan's guards and gives the bytes that `execute` would ask of `Executor::workspace`.
std::uint64_t workspace_bytes(const LaunchPlan& launch_plan, const Call& call, int processors);

}  // namespace kiln
