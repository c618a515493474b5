#include "frontend/syntax/encoding.h"

#include <utf8.h>

#include "runtime/support/fail.h"

namespace kiln::syntax {
namespace {

std::string from_utf16(std::string_view bytes, std::size_t high_byte, std::string_view name) {
  std::u16string units;
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    units += static_cast<char16_t>(static_cast<unsigned char>(bytes[at + high_byte]) << 8 |
                                   static_cast<unsigned char>(bytes[at + 1 - high_byte]));
  }
  if (bytes.size() % 2 != 0) fail("{} begins as UTF-16, but ends in half a character", name);
  try {
    return utf8::utf16to8(units);
  } catch (const utf8::exception&) {
    fail("{} begins as UTF-16, but is not valid UTF-16", name);
  }
}

// A program starts with a BOM or with an ASCII character, and in UTF-16 half of that is a zero byte.
std::string to_utf8(std::string_view bytes, std::string_view name) {
  const auto is_high_byte = [&](std::size_t at) {
    return bytes.size() >= 2 &&
           ((bytes[at] == '\xFE' && bytes[1 - at] == '\xFF') || (bytes[at] == 0 && bytes[1 - at] != 0));
  };
  if (is_high_byte(0)) return from_utf16(bytes, 0, name);
  return is_high_byte(1) ? from_utf16(bytes, 1, name) : utf8::replace_invalid(bytes);
}

}  // namespace

std::string decode_source(std::string_view bytes, std::string_view name) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";  // Files that were joined have one in the middle.
  const std::string saved = to_utf8(bytes, name);
  std::string text;
  for (std::string_view rest = saved; !rest.empty();) {
    const bool is_mark = rest.starts_with(kByteOrderMark);
    if (!is_mark && !rest.starts_with("\r\n")) text += rest[0] == '\r' ? '\n' : rest[0];
    rest.remove_prefix(is_mark ? kByteOrderMark.size() : 1);
  }
  return text;
}

Character first_character(std::string_view text) {
  auto end = text.begin();
  const char32_t code = utf8::unchecked::next(end);
  return {code, static_cast<std::size_t>(end - text.begin())};
}

}  // namespace kiln::syntax
