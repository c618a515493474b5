#include "runtime/support/target_words.h"

#include <algorithm>

#include "runtime/support/fail.h"

namespace kiln {
namespace {

constexpr std::string_view kBlanks = " \t\r\n;\"'";
constexpr std::string_view kBlanksAndComma = " \t\r\n;\"',";

struct Option {
  std::string key;
  std::string value;
};

class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  bool at_end() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(kBlanksAndComma), rest_.size()));
    return rest_.empty();
  }
  bool at_option() { return !at_end() && rest_.front() == '-'; }

  std::string word(std::string_view ends = kBlanksAndComma) {
    std::string word(rest_.substr(0, rest_.find_first_of(ends)));
    rest_.remove_prefix(word.size());
    return word;
  }

  /// `-key=value` or `-key value`.
  Option option() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of('-'), rest_.size()));
    Option option{lower_case(word(" \t\r\n;,=")), {}};
    if (rest_.starts_with('=')) {
      rest_.remove_prefix(1);
    } else if (at_end() || at_option()) {
      return option;
    }
    const bool takes_list = option.key == "keys" || option.key == "libs" || option.key == "mattr";
    option.value = word(takes_list ? kBlanks : kBlanksAndComma);
    return option;
  }

 private:
  std::string_view rest_;
};

std::string cpu_word(std::string processor, const std::string& triple) {
  if (processor == "native") processor.clear();
  if (processor.empty() && (triple.starts_with("aarch64") || triple.starts_with("arm64"))) processor = "aarch64";
  if (processor.empty() && triple.starts_with("x86_64")) processor = "x86-64";
  const bool windows = triple.find("windows") != std::string::npos;
  return (processor.empty() ? "cpu" : "cpu:" + processor) + (windows ? "-windows" : "");
}

// Of TVM's options only those that name the architecture matter; the table has the rest.
std::string tvm_target(const std::string& kind, Scanner& scanner) {
  std::string arch;
  std::string triple;
  while (scanner.at_option()) {
    const Option option = scanner.option();
    if (option.key == "mtriple") triple = lower_case(option.value);
    if (option.key != "arch" && option.key != "mcpu") continue;
    if (option.value.empty()) fail("`-{}` after `{}` needs a value", option.key, kind);
    arch = option.value;
  }
  if (kind == "llvm") return cpu_word(lower_case(arch), triple);
  const bool is_amd = kind == "hip" || kind == "rocm";
  if (arch.empty()) return is_amd ? "hip" : "cuda";
  if (lower_case(arch).starts_with("gfx") != is_amd) fail("`{}` is not an architecture of `{}`", arch, kind);
  return arch;
}

}  // namespace

std::vector<std::string> target_words(std::string_view text) {
  std::vector<std::string> words;
  for (Scanner scanner(text); !scanner.at_end();) {
    const std::string word = scanner.word();
    const std::string kind = lower_case(word);
    const bool is_tvm = kind == "cuda" || kind == "nvptx" || kind == "hip" || kind == "rocm" || kind == "llvm";
    words.push_back(is_tvm ? tvm_target(kind, scanner) : word);
  }
  return words;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

}  // namespace kiln
