#include "runtime/target/target.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

#include "runtime/support/fail.h"
#include "runtime/support/target_words.h"
#include "runtime/target/architectures.h"
#include "runtime/target/switches.h"

namespace kiln {
namespace {

struct Generation {
  std::string_view name;
  std::string_view targets;
};
constexpr auto kGenerations = std::to_array<Generation>({
    {"maxwell", "50 52"},
    {"maxwell+tegra", "53"},
    {"pascal", "60 61"},
    {"volta", "70"},
    {"turing", "75"},
    {"ampere", "80 86"},
    {"ampere+tegra", "87"},
    {"ada", "89"},
    {"hopper", "90a"},
    {"blackwell", "100 120"},
    {"blackwell+tegra", "110"},
    {"all", "50 52 60 61 70 75 80 86 89 90a 100 120+ptx"},
    {"all-major", "50 60 70 80 90a 100 120+ptx"},
    {"vega", "gfx900 gfx906"},
    {"cdna1", "gfx908"},
    {"cdna2", "gfx90a"},
    {"cdna3", "gfx942"},
    {"cdna4", "gfx950"},
    {"rdna1", "gfx1010 gfx1012"},
    {"rdna2", "gfx1030 gfx1031 gfx1032"},
    {"rdna3", "gfx1100 gfx1101 gfx1102"},
    {"rdna4", "gfx1200 gfx1201"},
});

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool take_suffix(std::string_view& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

std::optional<int> number(std::string_view digits, int base = 10) {
  int value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
  if (error != std::errc() || end != digits.data() + digits.size() || digits.front() == '-') return std::nullopt;
  return value;
}

[[noreturn]] void refuse(std::string_view word) {
  fail("unknown target `{}`: expected a name such as sm_86, 8.6, Ampere, gfx942 or cpu", word);
}

Target parse_cpu(std::string_view word, std::string_view text) {
  if (text == "-windows") text = ":x86-64-windows";
  if (text.empty() || text == ":native" || text == ":host") return {};
  if (!take_prefix(text, ":") || text.empty()) refuse(word);
  if (text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") != std::string_view::npos) refuse(word);
  const std::string name = fmt::format("cpu:{}", text);
  return {.name = name, .arch = name};
}

Target parse_nvidia(std::string_view word, std::string_view text) {
  const ForwardCompatibility forward_compatibility = take_suffix(text, "a")   ? ForwardCompatibility::Exact
                                                     : take_suffix(text, "f") ? ForwardCompatibility::Family
                                                                              : ForwardCompatibility::Later;
  std::string digits(text);
  if (digits.size() >= 3 && digits[digits.size() - 2] == '.') digits.erase(digits.size() - 2, 1);
  const std::optional<int> version = number(digits);
  if (!version) refuse(word);
  std::optional<Target> target = nvidia_architecture(*version, forward_compatibility);
  if (!target && *version >= 20 && *version < 50) fail("target `{}` is too old: Kiln starts at sm_50 (Maxwell)", word);
  if (!target) fail("unknown target `{}`: NVIDIA has no such architecture", word);
  target->arch = fmt::format("sm_{}{}", *version,
                             forward_compatibility == ForwardCompatibility::Exact    ? "a"
                             : forward_compatibility == ForwardCompatibility::Family ? "f"
                                                                                     : "");
  return *target;
}

Target parse_amd(std::string_view word, std::string_view digits) {
  const std::optional<int> version = number(digits, 16);
  if (!version) refuse(word);
  std::optional<Target> target = amd_architecture(*version);
  if (!target && *version >= 0x600 && *version < 0x900) {
    fail("target `{}` is too old: Kiln starts at gfx900 (Vega)", word);
  }
  if (!target) fail("unknown target `{}`: AMD has no such architecture", word);
  target->arch = fmt::format("gfx{:x}", *version);
  return *target;
}

// Settings follow the architecture in any order, each after a colon. The canonical order is the one below.
void apply_settings(Target& target, std::string_view word, std::string_view text) {
  const bool is_amd = target.kind == TargetKind::Hip;
  std::string sramecc;
  std::string xnack;
  std::string matrix_units;
  std::string shared;
  std::set<std::string> switched;
  while (take_prefix(text, ":")) {
    std::string_view setting = text.substr(0, text.find(':'));
    text.remove_prefix(setting.size());
    const auto set = [&, whole = fmt::format(":{}", setting)](std::string& slot) {
      if (!slot.empty() && slot != whole) fail("target `{}` has both `{}` and `{}`", word, slot, whole);
      slot = whole;
    };
    if ((setting == "sramecc+" || setting == "sramecc-") && is_amd && amd_has_sramecc(target.version)) {
      set(sramecc);
    } else if ((setting == "xnack+" || setting == "xnack-") && is_amd && amd_has_xnack(target.version)) {
      set(xnack);
    } else if (setting == "notensor") {
      set(matrix_units);
      target.features &= ~kMatrixUnits;
    } else if (std::ranges::count(switches(), fmt::format(":{}", setting), &Switch::suffix) != 0) {
      switched.insert(fmt::format(":{}", setting));
    } else if (const int kib = setting.starts_with("smem") ? number(setting.substr(4)).value_or(0) : 0; kib > 0) {
      if (kib >= target.shared_bytes / 1024) continue;
      shared = fmt::format(":smem{}", kib);
      target.shared_bytes = kib * 1024;
    } else {
      fail("target `{}`: {} has no setting `{}`", word, target.arch, setting);
    }
  }
  target.arch += sramecc + xnack;
  target.name = target.arch + matrix_units + apply_switches(target, switched) + shared;
}

TargetRequest parse_word(std::string_view word) {
  const std::string lower = lower_case(word);
  std::string_view text = lower;
  if (take_prefix(text, "cpu")) return {parse_cpu(word, text)};
  if (text == "cuda" || text == "hip" || text == "native") {
    fail("target `{}` means a device of this machine, and an architecture is needed here, such as {}", word,
         text == "hip" ? "gfx942" : "sm_86");
  }

  TargetRequest request;
  const bool is_amd = take_prefix(text, "gfx");
  if (!is_amd) {
    take_suffix(text, "-real");
    request.ptx = take_suffix(text, "+ptx");
    if (take_suffix(text, "-virtual") || text.starts_with("compute")) request = {.binary = false, .ptx = true};
    if (take_prefix(text, "compute") || take_prefix(text, "sm")) take_prefix(text, "_");
  }
  const std::string_view arch = text.substr(0, text.find(':'));
  request.target = is_amd ? parse_amd(word, arch) : parse_nvidia(word, arch);
  apply_settings(request.target, word, text.substr(arch.size()));
  return request;
}

std::vector<TargetRequest> parse_word_or_generation(std::string_view word) {
  const std::string lower = lower_case(word);
  std::string_view name = lower;
  const bool ptx = take_suffix(name, "+ptx");
  const auto generation = std::ranges::find(kGenerations, name, &Generation::name);
  if (generation == kGenerations.end()) return {parse_word(word)};
  std::vector<TargetRequest> requests = parse_targets(generation->targets);
  if (ptx && requests.back().target.kind != TargetKind::Cuda) refuse(word);
  requests.back().ptx |= ptx;
  return requests;
}

}  // namespace

std::string_view name_of(TargetKind kind) {
  return kind == TargetKind::Cuda ? "cuda" : kind == TargetKind::Hip ? "hip" : "cpu";
}

Target parse_target(std::string_view text) {
  const std::vector<std::string> words = target_words(text);
  if (words.size() > 1) fail("`{}` names {} targets, and one is needed here", text, words.size());
  if (words.empty()) refuse(text);
  return parse_word_or_generation(words.front()).front().target;
}

std::vector<TargetRequest> parse_targets(std::string_view text) {
  std::vector<TargetRequest> requests;
  for (const std::string& word : target_words(text)) {
    for (const TargetRequest& request : parse_word_or_generation(word)) {
      const auto same = std::ranges::find(requests, request.target.name, [](auto& r) { return r.target.name; });
      TargetRequest& merged = same != requests.end() ? *same : requests.emplace_back(request);
      merged.binary |= request.binary;
      merged.ptx |= request.ptx;
    }
  }
  return requests;
}

std::string to_string(const TargetRequest& request) {
  if (!request.binary) return "compute" + request.target.name.substr(2);
  return request.target.name + (request.ptx ? "+PTX" : "");
}

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

}  // namespace kiln
