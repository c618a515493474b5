#pragma once

#include <bit>
#include <cstdint>
#include <span>

namespace kiln {

/// For the tables that a launch consults: quick, well mixed in its low bits, and never stored.
inline std::size_t hash_words(std::span<const std::uint64_t> words) {
  constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  std::uint64_t hash = 0;
  for (const std::uint64_t word : words) hash = std::rotl(hash, 23) + word * golden_ratio;
  return static_cast<std::size_t>((hash ^ hash >> 32) * golden_ratio >> 32);
}

}  // namespace kiln
