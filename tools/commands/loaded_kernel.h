#pragma once

// What the Python package asks about a kernel that is loaded already: what `explain` says of it, and its text.

#include <kiln/kiln.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "frontend/program.h"

namespace kiln::tools {

/// A kernel, with what it takes to make it again in another process.
struct LoadedKernel {
  Kernel kernel;
  std::optional<JitOptions> options;  ///< of its `Jit`, if it has one, before the environment filled any in
  std::optional<Bundle> bundle;
};

/// As `kiln explain`, for the code that this call would run. With no tensors, the arguments are its settings.
std::string explain_call(const LoadedKernel& loaded, std::span<const Argument> arguments, const LaunchOptions& options);

/// What a framework's operator asks of a call, whose outputs need not be there. With no text, nothing is known.
struct Survey {
  std::vector<std::string> filled;  ///< as `filled_parameters`
  bool has_dot = false;
};
Survey survey(const LoadedKernel& loaded, std::span<const Argument> arguments, const LaunchOptions& options);

/// As `Jit::gradient`. For a kernel from a bundle, the one that `--gradient` put beside it.
LoadedKernel gradient(const LoadedKernel& loaded);

// These are for a kernel that came from no bundle.

/// As `Jit::specialize`.
LoadedKernel specialize(const LoadedKernel& loaded, std::string_view parameter, std::string_view text);
/// `lib:NAME`, if it is the library's.
std::optional<std::string> library_program_of(const LoadedKernel& loaded);
/// Its file and its imports, as they were when it was loaded.
std::vector<SourceFile> files_of(const LoadedKernel& loaded);
LoadedKernel kernel_from_files(const JitOptions& options, const std::vector<SourceFile>& files, std::string_view name);

}  // namespace kiln::tools
