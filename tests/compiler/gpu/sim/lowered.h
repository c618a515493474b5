#pragma once

#include "compiler/gpu/gpu.h"
#include "jit/choose.h"
#include "runtime/launch/binding.h"
#include "tests/support/host_tensor.h"

namespace kiln::gpu {

/// `program` is text or `lib:NAME`.
inline Definition definition_of(const std::string& program) {
  return {program.starts_with("lib:") ? kiln::Program::load(program) : kiln::Program::parse(program), ""};
}

inline Binding bind_tensors(const Definition& definition, const std::vector<test::HostTensor>& tensors) {
  std::vector<Argument> arguments;
  for (const test::HostTensor& tensor : tensors) arguments.emplace_back(tensor.view());
  return bind_arguments(definition.signature, arguments);
}

/// The thread IR that the JIT would choose, with the fields of `schedule` forced.
inline Program lowered(const Job& job, std::string_view schedule = "") {
  Program program;
  use_first_that_fits(job, rank_choices(job, ScheduleOverride(schedule)), [&](const Choice& choice) {
    program = lower(*choice.kernel, job.variant, choice.schedule, job.backend.target);
  });
  return program;
}

}  // namespace kiln::gpu
