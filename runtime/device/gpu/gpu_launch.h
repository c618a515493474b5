#pragma once

#include "runtime/device/gpu/gpu_device.h"

namespace kiln::driver {

/// Loads `image` and gives what carries out its launch plan on the device's streams.
std::shared_ptr<const Runnable> make_launcher(GpuDevice& device, Image image);

}  // namespace kiln::driver
