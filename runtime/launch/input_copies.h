#pragma once

#include <memory>

#include "runtime/device/device.h"

namespace kiln {

/// Runs `code` on copies of `inputs`, which are made in stream order and have the facts that `variant` gives them. They
/// count as the launch's scratch memory.
std::shared_ptr<const Runnable> from_copies(std::shared_ptr<const Runnable> code, ParameterSet inputs,
                                            const Signature& signature, const Variant& variant, DeviceApi& device);

}  // namespace kiln
