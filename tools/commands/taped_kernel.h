#pragma once

// What a framework's operator needs to train with a tape (compiler/gradient/tape/tape.h).

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "compiler/gradient/gradient.h"
#include "tools/commands/loaded_kernel.h"

namespace kiln::tools {

/// The kernel with a tape as its last parameter. Nothing if its author wrote its gradient, or if it is to run from a
/// bundle or a warmed cache, which hold just the two kernels of `--gradient`.
std::optional<LoadedKernel> with_tape(const LoadedKernel& loaded);

/// For any call with these types, compile-time values and tensors, and then its value for this one. Open candidates
/// take their first value.
std::pair<gradient::TapeSize, std::int64_t> tape_size(const LoadedKernel& taped, std::span<const Argument> arguments);

/// Each candidate that fits that GPU, or else the host, with the cost model's price for such a call at large sizes.
/// Nothing is compiled, and there are none if nothing could be.
std::vector<std::pair<Candidate, double>> price_candidates(const LoadedKernel& loaded,
                                                           std::span<const Argument> arguments,
                                                           const LaunchOptions& options, std::optional<int> gpu);

}  // namespace kiln::tools
