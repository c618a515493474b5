#pragma once

#include "runtime/device/gpu/driver.h"

namespace kiln::driver {

/// Fills `encoded`, starting from what this thread has encoded lately. The serials, which count up from
/// `first_serial`, tell these maps from every other in the process.
void encode_tensor_maps(Driver& driver, Bits first_serial, std::span<const TensorMap> maps,
                        std::span<const Bits> values, api::Cuda::TensorMap* encoded);

}  // namespace kiln::driver
