#pragma once

// What `kiln selftest` has found of a model of GPU: its target's name, with the suffixes that turn parts on or off.

#include <kiln/device.h>

#include <optional>
#include <string>

namespace kiln {

/// A file in the cache folder; nothing if there is no such folder.
std::optional<std::string> record_path(const DeviceInfo& device);

/// The target that the device is taken for: `KILN_DEVICE_ARCH`, its record's, or else its own. One that is of another
/// architecture is passed over.
std::string recorded_arch(const DeviceInfo& device);

}  // namespace kiln
