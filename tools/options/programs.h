#pragma once

// Finds the kernels that a command line means, and shares its settings out among them.

#include <span>
#include <string>
#include <vector>

#include "jit/kernel_source.h"
#include "tools/commands/commands.h"

namespace kiln::tools {

/// From a file, `lib:NAME` or a bundle that carries its text, and with `take_specializations`.
KernelSource load_kernel_source(Selection& selection);

/// Moves the settings that give one of the program's kernels a function or candidates to `specializations`.
void take_specializations(const Program& program, Selection& selection);

/// The one that the selection names, or else all, with its `specializations`, and perhaps its gradient too.
std::vector<KernelSource> kernel_sources_in(const Program& program, const Selection& selection);

/// Those of `settings` whose names the kernel has.
std::vector<std::string> settings_for(const Signature& signature, const std::vector<std::string>& settings);

/// Throws `Error` for a setting whose name none of the kernels has.
void expect_all_used(const std::vector<std::string>& settings, std::span<const KernelSource> kernel_sources);

}  // namespace kiln::tools
