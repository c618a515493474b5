#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runtime/device/device.h"
#include "runtime/target/target.h"

namespace kiln::tools {

struct Finding {
  std::string problem;
  std::string remedy;
  bool is_serious = true;  ///< Some launch would fail.
};

/// Gives `doctor` one more question about each GPU. The Python package asks whether its PyTorch can use the card.
void set_framework_check(std::optional<Finding> (*check)(const DeviceInfo&));

/// Refuses a CPU that LLVM does not know. The parser of targets has no LLVM, and takes any name.
void check_processor_name(const Target& target);

/// Shows the devices, drivers, compilers and cache, and what would mend whatever is missing. Gives 1 if the target or a
/// device cannot be served, else 0.
int doctor(std::string_view arch_flag, bool json);

}  // namespace kiln::tools
