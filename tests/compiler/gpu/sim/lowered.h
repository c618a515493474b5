#pragma once

#include "compiler/gpu/gpu.h"
#include "jit/choose.h"
#include "runtime/launch/binding.h"
#include "tests/support/host_tensor.h"

namespace kiln::gpu {

/// `program` is text or `lib:NAME`.
inline KernelSource kernel_source_of(const std::string& program) {
  return {program.starts_with("lib:") ? kiln::Program::load(program) : kiln::Program::parse(program), ""};
}

inline Binding bind_tensors(const KernelSource& kernel_source, const std::vector<test::HostTensor>& tensors) {
  std::vector<Argument> arguments;
  for (const test::HostTensor& tensor : tensors) arguments.emplace_back(tensor.view());
  return bind_arguments(kernel_source.signature, arguments);
}

/// The thread IR that the JIT would choose, with the fields of `schedule` forced.
inline Program lowered(const CompileRequest& request, std::string_view schedule = "") {
  Program program;
  use_first_that_fits(request, rank_configs(request, ScheduleOverride(schedule)), [&](const Config& config) {
    program = lower(config.kernel(), request.variant, config.schedule(), request.backend.target);
  });
  return program;
}

}  // namespace kiln::gpu
