#pragma once

#include <string_view>

namespace kiln::tools {

/// Shows the devices, drivers, compilers and cache, and what would mend whatever is missing. Gives 1 if the target or a
/// device cannot be served, else 0.
int doctor(std::string_view arch_flag, bool json);

}  // namespace kiln::tools
