#pragma once

// NumPy's .npy files.

#include <string>
#include <string_view>

#include "tools/tensors/array.h"

namespace kiln::tools {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// Reads versions 1 to 3, in either byte order and either axis order. Throws `Error`.
Array parse_npy(std::string_view file);

/// NumPy has no `bf16` or `f8`, so those are written as `f32`.
std::string format_npy(const Array& array);

}  // namespace kiln::tools
