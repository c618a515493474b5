#include <fmt/core.h>

#include "runtime/device/device.h"

namespace kiln {

std::string to_string(Device device) {
  return device.kind == DeviceKind::Cpu ? "cpu" : fmt::format("{}:{}", name_of(device.kind), device.index);
}

}  // namespace kiln
