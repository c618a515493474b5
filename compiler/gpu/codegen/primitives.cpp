#include "compiler/gpu/codegen/primitives.h"

#include <algorithm>
#include <span>
#include <unordered_map>
#include <vector>

#include "runtime/support/embedded_file.h"
#include "runtime/support/immortal.h"

namespace kiln {

std::span<const EmbeddedFile> device_templates();

namespace gpu::print {
namespace {

bool is_in_word(char c) {
  return c == '_' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/// Visits the words of some code, but not those of its comments and strings.
template <typename Visit>
void for_each_word(std::string_view code, const Visit& visit) {
  for (std::size_t at = 0; at < code.size();) {
    const std::size_t start = at++;
    if (is_in_word(code[start])) {
      while (at < code.size() && is_in_word(code[at])) ++at;
      visit(code.substr(start, at - start));
    } else if (code[start] == '"') {
      at = std::min(code.find('"', at), code.size()) + 1;  // a quote inside a string is always written in octal
    } else if (code[start] == '/' && code.substr(at).starts_with('/')) {
      at = code.find('\n', at);
    }
  }
}

/// The primitives of one vendor.
class Library {
 public:
  explicit Library(std::initializer_list<std::string_view> files) {
    for (const std::string_view file : files)
      add(std::ranges::find(device_templates(), file, &EmbeddedFile::name)->text);
  }

  std::string select(std::string_view code) const {
    std::vector<bool> used(paragraphs_.size());
    mark(code, used);
    std::string text;
    for (std::size_t i = 0; i < used.size(); ++i) {
      if (used[i]) text += paragraphs_[i] + "\n\n";
    }
    return text;
  }

 private:
  void add(std::string_view file) {
    constexpr std::string_view opening = "\n\n/// ";
    std::string text(file);
    std::erase(text, '\r');  // of a checkout made for Windows
    for (std::size_t at = text.find(opening); at != std::string::npos; at = text.find(opening, at + 1)) {
      const std::size_t names = at + opening.size();
      for_each_word(std::string_view(text).substr(names, text.find(':', names) - names),
                    [&](std::string_view name) { by_name_.emplace(name, paragraphs_.size()); });
      paragraphs_.push_back(text.substr(at + 2, text.find("\n\n", names) - at - 2));
    }
  }

  void mark(std::string_view code, std::vector<bool>& used) const {
    for_each_word(code, [&](std::string_view word) {
      const auto found = by_name_.find(std::string(word));
      if (found == by_name_.end() || used[found->second]) return;
      used[found->second] = true;
      mark(paragraphs_[found->second], used);
    });
  }

  std::vector<std::string> paragraphs_;
  std::unordered_map<std::string, std::size_t> by_name_;
};

}  // namespace

std::string primitives_for(std::string_view code, TargetKind vendor) {
  const Library& cuda = immortal([] {
    return Library(
        {"base.h", "emulation.h", "cuda.h", "cuda_async.h", "approximations.h", "arithmetic.h", "atomics.h"});
  });
  const Library& hip = immortal(
      [] { return Library({"base.h", "emulation.h", "hip.h", "approximations.h", "arithmetic.h", "atomics.h"}); });
  return (vendor == TargetKind::Cuda ? cuda : hip).select(code);
}

}  // namespace gpu::print
}  // namespace kiln
