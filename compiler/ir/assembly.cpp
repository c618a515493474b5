#include "compiler/ir/assembly.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <vector>

namespace kiln::ir {
namespace {

using Flaw = std::optional<std::string>;

constexpr std::string_view kBlanks = " \t\n";
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kWord = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

// The instructions of PTX that work on one thread's registers alone.
constexpr std::string_view kPtxArithmetic =
    " abs add addc and bfe bfi bfind bmsk brev clz cnot copysign cos cvt div dp2a dp4a ex2 fma fns lg2 lop3 mad mad24 "
    "madc max min mov mul mul24 neg not or popc prmt rcp rem rsqrt sad selp set setp shf shl shr sin slct sqrt sub "
    "subc "
    "szext tanh testp vabsdiff vadd vmad vmax vmin vset vshl vshr vsub xor ";

// What reaches other lanes, or registers that the operands do not name.
constexpr auto kAmdIntrusions = std::to_array<std::string_view>({"cmpx", "lane", "dpp", "movrel", "swap", "interp"});

bool is_amd(std::string_view name) { return name == "hip" || name.starts_with("gfx"); }

std::string_view without_leading(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

std::string_view first_word(std::string_view text) { return text.substr(0, text.find_first_not_of(kWord)); }

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t start = 0; start < text.size(); start += parts.back().size() + 1)
    parts.push_back(text.substr(start, text.find(separator, start) - start));
  return parts;
}

Flaw flaw_in_characters(std::string_view text, std::string_view symbols, int operands) {
  int depth = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    const auto is_among = [&](std::string_view set) { return set.find(c) != std::string_view::npos; };
    if (!is_among(kWord) && !is_among(kBlanks) && !is_among(symbols))
      return c > ' ' && c <= '~' ? fmt::format("`{}` has no place in it", c) : "it must be ASCII";
    depth += c == '{' ? 1 : c == '}' ? -1 : 0;
    if (depth < 0) return "a `}` closes nothing";
    int operand = -1;
    if (c == '$') std::from_chars(text.data() + at + 1, text.data() + text.size(), operand);
    if (c == '$' && (operand < 0 || operand >= operands))
      return fmt::format("its operands are $0 to ${}", operands - 1);
  }
  return depth == 0 ? Flaw() : "a `{` is not closed";
}

Flaw flaw_in_ptx(std::string_view text) {
  const std::vector<std::string_view> statements = split(text, ';');
  for (std::string_view statement : statements) {
    const bool is_ended = statement.data() + statement.size() != text.data() + text.size();
    statement = without_leading(statement, " \t\n{}");
    if (statement.empty()) continue;
    if (!is_ended) return "each instruction ends with `;`";
    if (statement.starts_with('@')) statement = without_leading(without_leading(statement, "@!"), kWord);
    statement = without_leading(statement, kBlanks);
    const std::string_view word = statement.starts_with(".reg") ? "mov" : first_word(statement);
    if (kPtxArithmetic.find(fmt::format(" {} ", word)) == std::string_view::npos)
      return fmt::format("it takes arithmetic and `.reg`, and not `{}`", statement.substr(0, statement.find(' ')));
  }
  return std::nullopt;
}

bool is_amd_register(std::string_view word) {
  const std::string_view file = word.substr(0, word.find_first_of(kDigits));
  const bool is_numbered = file != word && without_leading(word.substr(file.size()), kDigits).empty();
  return word.starts_with("exec") ||
         (is_numbered && (file == "v" || file == "s" || file == "a" || file == "m" || file == "ttmp"));
}

Flaw flaw_in_amd(std::string_view text) {
  for (std::string_view line : split(text, '\n')) {
    line = without_leading(line, kBlanks);
    if (line.empty()) continue;
    const std::string_view word = first_word(line);
    const auto is_in_word = [&](std::string_view part) { return word.find(part) != std::string_view::npos; };
    if ((!word.starts_with("v_") && word != "s_nop") || std::ranges::any_of(kAmdIntrusions, is_in_word) ||
        without_leading(line.substr(word.size()), kBlanks).starts_with(':')) {
      return fmt::format("it takes one lane's `v_` instructions and `s_nop`, and not `{}`",
                         line.substr(0, line.find(' ')));
    }
    for (std::size_t at = 0; at < line.size(); at += first_word(line.substr(at)).size() + 1) {
      const std::string_view name = first_word(line.substr(at));
      const bool opens_range =
          !name.empty() && without_leading(line.substr(at + name.size()), kBlanks).starts_with('[');
      if (is_amd_register(name) || opens_range) return fmt::format("it cannot name the register `{}`", name);
    }
  }
  return std::nullopt;
}

}  // namespace

bool is_for(std::string_view name, const Target& target) {
  if (target.kind != (is_amd(name) ? TargetKind::Hip : TargetKind::Cuda)) return false;
  if (name == "cuda" || name == "hip" || name == target.arch) return true;
  if (is_amd(name)) return name == fmt::format("gfx{:x}", target.version >> 8);
  int version = 0;
  const char* end = name.data() + name.size();
  return name.starts_with("sm_") && std::from_chars(name.data() + 3, end, version).ptr == end && version > 0 &&
         version <= target.version;
}

std::optional<std::string> flaw_in_assembly(std::string_view name, std::string_view text, int operands) {
  if (std::ranges::none_of(known_targets(), [&](const Target& target) { return is_for(name, target); }))
    return fmt::format(R"("{}" is no target; name one such as "sm_80", "sm_90a", "gfx942", "gfx11" or "cuda")", name);
  if (without_leading(text, kBlanks).empty()) return "it has no instruction";
  if (const Flaw flaw = flaw_in_characters(text, is_amd(name) ? "$.,:+-()[]" : "$.,;+-!@(){}<>", operands)) return flaw;
  return is_amd(name) ? flaw_in_amd(text) : flaw_in_ptx(text);
}

}  // namespace kiln::ir
