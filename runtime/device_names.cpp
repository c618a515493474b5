#include <fmt/core.h>

#include "runtime/device.h"

namespace kiln {

std::string to_string(Device device) {
  return device.kind == DeviceKind::Cpu ? "cpu" : fmt::format("{}:{}", name_of(device.kind), device.index);
}

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

}  // namespace kiln
