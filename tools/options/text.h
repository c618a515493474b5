#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::tools {

/// Keeps empty pieces, so there is always one.
std::vector<std::string> split(std::string_view text, char separator);

/// `512 B`, `1.5 KiB`, `20.0 MiB`.
std::string byte_count(std::uint64_t bytes);

/// `1 image`, `2 images`.
std::string counted(std::size_t count, std::string_view noun);

}  // namespace kiln::tools
