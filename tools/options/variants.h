#pragma once

// The variants that a command line or a manifest asks for, with no tensors at hand.

#include <vector>

#include "jit/kernel_source.h"
#include "tools/commands/commands.h"

namespace kiln::tools {

inline constexpr std::size_t kMaxVariants = 4096;

struct WantedVariant {
  Variant variant;
  SizeClass sizes;

  bool operator==(const WantedVariant&) const = default;
};

/// Tensors are contiguous and aligned, and optional ones are absent, unless the settings say otherwise.
WantedVariant one_variant(const KernelSource& kernel_source, const Selection& selection);

/// For each combination of the settings' comma-separated values, with and without each optional tensor that they do not
/// name: `one_variant`; if they give no layout, the contiguous one for any alignment; and the one for any strides.
std::vector<WantedVariant> all_variants(const KernelSource& kernel_source, const Selection& selection);

}  // namespace kiln::tools
