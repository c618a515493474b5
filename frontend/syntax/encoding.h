#pragma once

#include <string>
#include <string_view>

namespace kiln::syntax {

/// A file's text as valid UTF-8 with no BOM and with `\n` line ends. It may have been saved as UTF-16 in either byte
/// order. Other bytes that are not UTF-8 become U+FFFD, which does no harm in a comment. `name` is for messages.
std::string decode_source(std::string_view bytes, std::string_view name);

struct Character {
  char32_t code = 0;
  std::size_t bytes = 0;
};

/// The first character of decoded `text`, which is not empty.
Character first_character(std::string_view text);

constexpr bool is_continuation_byte(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

}  // namespace kiln::syntax
