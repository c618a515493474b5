#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "frontend/syntax/diagnostics.h"

namespace kiln::syntax {

struct Token {
  enum class Kind : std::uint8_t { Word, Integer, Real, String, Symbol, End };
  Kind kind = Kind::End;
  bool starts_line = false;
  Position position;
  std::string_view text;
  std::uint64_t bits = 0;  ///< of a number, as in `Expression`
};

/// The tokens of a decoded file, and then an `End`.
std::vector<Token> tokenize(std::string_view text, std::uint32_t file, Diagnostics& diagnostics);

}  // namespace kiln::syntax
