#pragma once

#include <string>
#include <string_view>

namespace kiln::tools {

/// Writes a result so that a failure leaves the old file whole. Refuses to replace a program.
void save(const std::string& path, std::string_view bytes);

}  // namespace kiln::tools
