#include "frontend/syntax/encoding.h"

#include <array>

namespace kiln::syntax {
namespace {

constexpr char32_t kByteOrderMark = 0xFEFF;
constexpr char32_t kReplacement = 0xFFFD;

bool is_surrogate(char32_t code) { return code >= 0xD800 && code < 0xE000; }

// Only the quotes and dashes, which messages name, are told apart from Latin-1.
char32_t from_windows_1252(unsigned char byte) {
  constexpr std::array<char32_t, 7> punctuation = {0x2018, 0x2019, 0x201C, 0x201D, 0x2022, 0x2013, 0x2014};
  if (byte >= 0x91 && byte <= 0x97) return punctuation[byte - 0x91];
  return byte < 0xA0 ? kReplacement : byte;
}

Character first_of_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](std::size_t at) -> char32_t {
    if (at + 2 > bytes.size()) return kReplacement;
    const auto byte = [&](bool second) { return static_cast<unsigned char>(bytes[at + (second ? 1 : 0)]); };
    return byte(!big_endian) << 8 | byte(big_endian);
  };
  if (unit(0) >> 10 == 0x36 && unit(2) >> 10 == 0x37) {
    return {0x10000 + ((unit(0) & 0x3FF) << 10 | (unit(2) & 0x3FF)), 4};
  }
  return {is_surrogate(unit(0)) ? kReplacement : unit(0), bytes.size() < 2 ? 1U : 2U};
}

void append_utf8(std::string& text, char32_t code) {
  constexpr std::array<char32_t, 4> leads = {0, 0xC0, 0xE0, 0xF0};
  int rest = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(leads[rest] | code >> 6 * rest);
  while (rest-- > 0) text += static_cast<char>(0x80 | (code >> 6 * rest & 0x3F));
}

}  // namespace

Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const Character fallback{from_windows_1252(lead), 1};
  const std::size_t bytes = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC0 || lead > 0xF4 || text.size() < bytes) return fallback;
  char32_t code = lead & (0x7FU >> bytes);
  for (std::size_t i = 1; i < bytes; ++i) {
    if (!is_continuation_byte(text[i])) return fallback;
    code = code << 6 | (static_cast<unsigned char>(text[i]) & 0x3FU);
  }
  constexpr std::array<char32_t, 3> least = {0x80, 0x800, 0x10000};
  return code < least[bytes - 2] || code > 0x10FFFF || is_surrogate(code) ? fallback : Character{code, bytes};
}

std::string decode_source(std::string_view bytes) {
  // With no BOM, UTF-16 shows by the zero half of its first character, which in a program is ASCII.
  const auto is_zero = [&](std::size_t at) { return bytes.size() >= 2 && bytes[at] == 0 && bytes[1 - at] != 0; };
  const bool big_endian = bytes.starts_with("\xFE\xFF") || is_zero(0);
  const bool is_utf16 = big_endian || bytes.starts_with("\xFF\xFE") || is_zero(1);
  std::string text;
  text.reserve(bytes.size());
  char32_t previous = 0;
  while (!bytes.empty()) {
    const Character next = is_utf16 ? first_of_utf16(bytes, big_endian) : first_character(bytes);
    bytes.remove_prefix(next.bytes);
    // Files that were joined end to end have a BOM in the middle.
    const bool skipped = next.code == kByteOrderMark || (next.code == '\n' && previous == '\r');
    if (!skipped) append_utf8(text, next.code == '\r' ? '\n' : next.code);
    previous = next.code;
  }
  return text;
}

}  // namespace kiln::syntax
