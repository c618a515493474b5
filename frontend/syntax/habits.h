#pragma once

// What people bring from Triton, NumPy and Python, and Kiln's spelling of each.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::syntax {

enum class Habit : std::uint8_t {
  Keyword,  ///< where the parser stopped
  Name,     ///< that is unknown
  Member,   ///< after a dot
  Label,    ///< of an argument or an index
};

/// "; write ...", or if `word` is no habit of that kind, what `suggest` finds among `known`.
std::string advice(Habit kind, std::string_view word, const std::vector<std::string_view>& known = {});

}  // namespace kiln::syntax
