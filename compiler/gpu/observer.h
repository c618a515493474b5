#pragma once

#include <string_view>

#include "compiler/gpu/lower/emit/emitter.h"
#include "compiler/gpu/plan/block_plan.h"

namespace kiln::gpu {

/// Is shown each step of `lower`.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void after(std::string_view /*pass*/, const ir::Kernel& /*kernel*/) {}
  virtual void after(std::string_view /*pass*/, const Function& /*function*/) {}
  virtual void planned(const Analysis& /*analysis*/, const BlockPlan& /*plan*/) {}
  virtual void emitted(const Emitter& /*emitter*/) {}
};

Program lower(ir::Kernel kernel, const Variant& variant, const Schedule& schedule, const Target& target,
              Observer& observer);

}  // namespace kiln::gpu
