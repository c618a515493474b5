#pragma once

// A random program on a back end, against the interpreter on IR that no pass has touched.

#include <functional>

#include "compiler/ir/ir.h"
#include "tests/random/generator.h"

namespace kiln::test {

/// An environment variable's value.
std::uint64_t setting(const char* name, std::uint64_t fallback);

std::vector<HostTensor> interpreted(const RandomProgram& program, const std::function<void(ir::Kernel&)>& pass = {});

/// Empty if the back end agrees. Throws `Error` if the program is not valid.
std::string disagreement(const std::string& backend, const RandomProgram& program);

std::string describe(const RandomProgram& program);

}  // namespace kiln::test
