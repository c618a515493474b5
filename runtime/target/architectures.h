#pragma once

// The table of GPU architectures. `parse_target` is the way to it from a name.

#include <optional>

#include "runtime/target/target.h"

namespace kiln {

/// The features and limits of `sm_VERSION`, with no name yet. A card newer than the table gets those of the nearest
/// earlier row. Nothing for one that is too old, or that NVIDIA never made.
std::optional<Target> nvidia_architecture(int version, ForwardCompatibility forward_compatibility);

/// The same for `gfxVERSION`, whose digits are hexadecimal.
std::optional<Target> amd_architecture(int version);

bool amd_has_xnack(int version);
bool amd_has_sramecc(int version);

}  // namespace kiln
