#pragma once

#include <string_view>

#include "compiler/gpu/block_ir/block_ir.h"
#include "compiler/gpu/plan/plan.h"

namespace kiln::gpu {

/// Is shown each step of `lower`.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void after(std::string_view /*pass*/, const ir::Kernel& /*kernel*/) {}
  virtual void after(std::string_view /*pass*/, const block::Function& /*function*/) {}
  virtual void after(std::string_view /*pass*/, const Function& /*function*/) {}
  virtual void planned(const Analysis& /*analysis*/, const Plan& /*plan*/, const block::Function& /*function*/) {}
  virtual void emitted(const Emitter& /*emitter*/) {}
  /// The latest launch has become a part of the one before.
  virtual void fused() {}
};

Program lower(ir::Kernel kernel, const Variant& variant, const Schedule& schedule, const Target& target,
              Observer& observer);

}  // namespace kiln::gpu
