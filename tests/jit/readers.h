#pragma once

#include <string_view>

namespace kiln::test {

/// Feeds bytes to the reader of a bundle, a cache entry or a `.npy` file, and uses the result. Gives false for a
/// refusal.
bool read_or_refuse(std::string_view file);

}  // namespace kiln::test
