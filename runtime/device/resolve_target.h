#pragma once

// Chooses the target: the first of the caller's `-arch`, `KILN_ARCH`, the live device and `cpu`. The first two may be
// lists, and may say just `cuda`, `hip` or `native`, which mean a live device.

#include <optional>
#include <string_view>

#include "runtime/target/target.h"

namespace kiln {

enum class TargetSource : std::uint8_t { Flag, Env, Device, Default };

/// `flag`, `env`, `device` or `default`.
std::string_view name_of(TargetSource source);

struct ResolvedTarget {
  Target target;
  TargetSource source = TargetSource::Default;
  bool ptx = false;  ///< The code must be PTX: it was asked for, or the device runs this target no other way.
};

/// The target when no tensors say where to run; of a list, the first. `flag` is empty if the caller gave none. A named
/// architecture loads no driver.
ResolvedTarget resolve_target(std::string_view flag);

/// The target for a launch on `device`. CPU entries of an override govern the host and GPU entries the GPUs; the best
/// one that runs is taken. Throws `Error`, naming both, if there are such entries and the device can run none.
ResolvedTarget resolve_target(std::string_view flag, Device device);

/// Where a tool that makes its own tensors should put them: the first device that can run the override or, with none,
/// the first supported GPU, else the host. Throws `Error` if no device can run the override.
Device choose_device(std::string_view flag);

/// Every target that an override names, with `cuda`, `hip` and `native` replaced by those of the live devices.
std::vector<TargetRequest> expand_targets(std::string_view text);

}  // namespace kiln
