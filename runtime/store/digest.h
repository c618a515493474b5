#pragma once

#include <string>
#include <string_view>

namespace kiln::store {

inline constexpr std::size_t kDigestBytes = 16;

/// The XXH3 128-bit hash of `bytes`, most significant byte first. It detects accidents, not forgery.
std::string digest(std::string_view bytes);

/// The same, in lower-case hexadecimal.
std::string hex_digest(std::string_view bytes);

}  // namespace kiln::store
