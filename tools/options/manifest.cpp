#include "tools/options/manifest.h"

#include <algorithm>
#include <map>

#include "frontend/syntax/encoding.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/files.h"
#include "tools/options/text.h"

namespace kiln::tools {
namespace {

constexpr std::uint64_t kMaxManifestBytes = std::uint64_t{16} << 20;

/// Splits at blanks outside double quotes, up to a `#` that starts a word.
std::vector<std::string> words_of(std::string_view line) {
  constexpr std::string_view blanks = " \t\r";
  std::vector<std::string> words;
  while (true) {
    line.remove_prefix(std::min(line.find_first_not_of(blanks), line.size()));
    if (line.empty() || line.starts_with('#')) return words;
    const bool is_quoted = line.starts_with('"');
    if (is_quoted) line.remove_prefix(1);
    const std::size_t end = is_quoted ? line.find('"') : std::min(line.find_first_of(blanks), line.size());
    if (end == std::string_view::npos) fail("a quote is not closed");
    words.emplace_back(line.substr(0, end));
    line.remove_prefix(end + (is_quoted ? 1 : 0));
  }
}

bool is_relative(std::string_view path) {
  return !path.starts_with("lib:") && !path.starts_with('/') && !path.starts_with('\\') && path.find(':') != 1;
}

Selection parse_selection(const std::vector<std::string>& words, const std::string& folder) {
  Selection selection{.program = is_relative(words.front()) ? os::join(folder, words.front()) : words.front()};
  const std::map<std::string_view, bool*> flags = {
      {"--gradient", &selection.gradient}, {"--tf32", &selection.tf32},
      {"--debug", &selection.debug},       {"--batch-invariant", &selection.batch_invariant},
      {"--huge", &selection.huge},         {"--may-alias", &selection.may_alias}};
  for (auto word = words.begin() + 1; word != words.end(); ++word) {
    if (flags.contains(*word)) {
      *flags.at(*word) = true;
    } else if (*word == "--kernel" && word + 1 != words.end()) {
      selection.kernel = *++word;
    } else if (word->find('=') != std::string::npos) {
      selection.settings.push_back(word->substr(word->starts_with("-D") ? 2 : 0));
    } else if (*word != "-D") {
      fail(
          "expected NAME=VALUE, --kernel NAME, --gradient, --tf32, --debug, --batch-invariant, --huge or --may-alias, "
          "not '{}'",
          *word);
    }
  }
  return selection;
}

}  // namespace

std::vector<ManifestLine> read_manifest(const std::string& path) {
  std::string text = os::read_file(path, kMaxManifestBytes + 1);
  if (text.size() > kMaxManifestBytes)
    fail("{} is too large: a manifest may have {}", path, byte_count(kMaxManifestBytes));
  text = syntax::decode_source(text, path);
  if (text.find('\0') != std::string::npos) fail("the manifest {} is not text", path);

  std::vector<ManifestLine> lines;
  int number = 0;
  for (const std::string& line : split(text, '\n')) {
    const std::string place = fmt::format("{}:{}", path, ++number);
    try {
      const std::vector<std::string> words = words_of(line);
      if (!words.empty()) lines.push_back({place, parse_selection(words, os::folder_of(path))});
    } catch (const Error& error) {
      fail("{}: error: {}", place, error.what());
    }
  }
  if (lines.empty()) fail("the manifest {} names no program", path);
  return lines;
}

}  // namespace kiln::tools
