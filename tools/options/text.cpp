#include "tools/options/text.h"

#include <fmt/core.h>

namespace kiln::tools {

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces(1);
  for (const char c : text) {
    if (c == separator) {
      pieces.emplace_back();
    } else {
      pieces.back() += c;
    }
  }
  return pieces;
}

std::string byte_count(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  std::string_view units = "KMGTPE";
  for (; bytes >= 1 << 20; bytes >>= 10) units.remove_prefix(1);
  return fmt::format("{:.1f} {}iB", static_cast<double>(bytes) / 1024, units.front());
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace kiln::tools
