#pragma once

#include "runtime/device/device.h"

namespace kiln {

/// The CPU, behind the same interface as a GPU.
DeviceApi& host_device();

}  // namespace kiln
