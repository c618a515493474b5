#pragma once

// Finds the kernels that a command line means, and shares its settings out among them.

#include <span>
#include <string>
#include <vector>

#include "jit/kernel_source.h"

namespace kiln::tools {

/// `program` is a file, `lib:NAME` or a bundle that carries its text.
KernelSource load_kernel_source(const std::string& program, std::string_view kernel);

/// The one that `kernel` names or, if it is empty, all.
std::vector<KernelSource> kernel_sources_in(const Program& program, std::string_view kernel);

/// Those of `settings` whose names the kernel has.
std::vector<std::string> settings_for(const Signature& signature, const std::vector<std::string>& settings);

/// Throws `Error` for a setting whose name none of the kernels has.
void expect_all_used(const std::vector<std::string>& settings, std::span<const KernelSource> kernel_sources);

}  // namespace kiln::tools
