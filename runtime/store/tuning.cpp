#include "runtime/store/tuning.h"

#include <algorithm>
#include <charconv>

#include "runtime/store/codec.h"
#include "runtime/store/describe.h"

namespace kiln::store {
namespace {

template <typename Number>
std::optional<Constant> parse_number(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional<Constant>(number) : std::nullopt;
}

Setting parse_setting(std::string_view word) {
  const std::size_t equals = word.find('=');
  const std::string name(word.substr(0, equals));
  const std::string_view text = equals == std::string_view::npos ? "true" : word.substr(equals + 1);
  if (text == "true" || text == "false") return {name, text == "true"};
  if (const std::optional<DType> type = parse_dtype(text)) return {name, *type};
  if (const std::optional<Constant> integer = parse_number<std::int64_t>(text)) return {name, *integer};
  if (const std::optional<Constant> real = parse_number<double>(text)) return {name, *real};
  damaged("a tuned value is neither a type nor a number");
}

}  // namespace

std::string to_string(const Tuning& tuning) {
  const auto word_of = [](const Setting& setting) { return setting.name + "=" + to_string(setting.value); };
  std::vector<std::string> blocks;
  for (const std::vector<Setting>& block : tuning.schedule) {
    std::vector<std::string> words;
    for (const Setting& field : block) {
      const bool* flag = std::get_if<bool>(&field.value);
      words.push_back(flag == nullptr ? word_of(field) : *flag ? field.name : "");
    }
    blocks.push_back(join(words));
  }
  std::vector<std::string> words;
  for (const Setting& constant : tuning.candidate) words.push_back(word_of(constant));
  return join({join(words), join(blocks, "; ")});
}

Tuning tuning_of_version_one(std::string_view text, std::size_t constants) {
  Tuning tuning;
  for (bool starts_block = true; !text.empty();) {
    const std::string_view word = text.substr(0, text.find(' '));
    text.remove_prefix(std::min(word.size() + 1, text.size()));
    const Setting setting = parse_setting(word.substr(0, word.find(';')));
    if (tuning.candidate.size() < constants) {
      tuning.candidate.push_back(setting);
      continue;
    }
    if (starts_block) tuning.schedule.emplace_back();
    tuning.schedule.back().push_back(setting);
    starts_block = word.ends_with(';');
  }
  // The text left out the flags that were off.
  for (std::vector<Setting>& block : tuning.schedule) {
    for (const char* flag : {"producer", "carry_across", "sliced"}) {
      if (std::ranges::count(block, flag, &Setting::name) == 0) block.push_back({flag, false});
    }
  }
  return tuning;
}

}  // namespace kiln::store
