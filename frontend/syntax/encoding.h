#pragma once

#include <string>
#include <string_view>

namespace kiln::syntax {

/// A file's text as valid UTF-8 with no BOM and with `\n` line ends. It may have been saved as UTF-16 in either byte
/// order, and a byte that is not UTF-8 is read as Windows-1252.
std::string decode_source(std::string_view bytes);

struct Character {
  char32_t code = 0;
  std::size_t bytes = 0;
};

/// The first character of `text`, which is not empty.
Character first_character(std::string_view text);

constexpr bool is_continuation_byte(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

}  // namespace kiln::syntax
