#pragma once

// DEFLATE (RFC 1951), with which `numpy.savez_compressed` packs its arrays.

#include <cstddef>
#include <string>
#include <string_view>

namespace kiln::tools {

/// Throws `Error` unless `packed` holds exactly `size` bytes.
std::string inflate(std::string_view packed, std::size_t size);

}  // namespace kiln::tools
