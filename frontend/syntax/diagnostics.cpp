#include "frontend/syntax/diagnostics.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "frontend/limits.h"
#include "frontend/syntax/encoding.h"
#include "runtime/support/fail.h"

namespace kiln::syntax {
namespace {

constexpr std::uint32_t kColumnsAround = 120;  // of a long line, on each side of the caret
constexpr std::size_t kLongestQuote = 60;
constexpr std::size_t kNamesCompared = 2000;

std::string_view from_line(std::string_view text, std::uint32_t line) {
  for (; line > 1; --line) text.remove_prefix(text.find('\n') + 1);
  return text;
}

std::string excerpt(std::string_view text, std::uint32_t caret) {
  std::string shown;
  std::string margin;
  std::uint32_t column = 0;
  for (const char byte : text.substr(0, text.find('\n'))) {
    const bool starts_character = !is_continuation_byte(byte);
    if (starts_character) ++column;
    if (column + kColumnsAround < caret) continue;
    if (column > caret + kColumnsAround) break;
    const bool is_control = static_cast<unsigned char>(byte) < ' ' && byte != '\t';
    shown += is_control ? '?' : byte;
    if (starts_character && column < caret) margin += byte == '\t' ? '\t' : ' ';
  }
  return fmt::format("{}\n{}^", shown, margin);
}

SourceRange range_of(const SourceFile& file, Position position) {
  SourceRange range{file.name, {position.line, position.column}, {position.line, position.column}};
  std::string_view rest = from_line(file.text, position.line);
  for (std::uint32_t column = 1; column < position.column && !rest.empty(); ++column)
    rest.remove_prefix(first_character(rest).bytes);
  for (const char byte : rest.substr(0, position.bytes)) {
    if (byte == '\n') range.end = {range.end.line + 1, 0};
    if (!is_continuation_byte(byte)) ++range.end.column;
  }
  return range;
}

char lower(char letter) { return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter; }

// Edits that turn one into the other, where a swap of neighbours is one and letter case is free.
std::size_t distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<std::size_t>> cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  std::iota(cost[0].begin(), cost[0].end(), std::size_t{0});
  for (std::size_t i = 1; i <= a.size(); ++i) {
    cost[i][0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = cost[i - 1][j - 1] + (lower(a[i - 1]) == lower(b[j - 1]) ? 0 : 1);
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, replaced});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

}  // namespace

Diagnostic diagnose(const Sources& sources, Severity severity, Position position, std::string_view message,
                    const std::vector<Note>& notes) {
  const auto at = [&](Severity kind, Position place, std::string_view text) {
    const SourceFile& file = sources.files[place.file];
    return Diagnostic{kind, range_of(file, place), std::string(text),
                      excerpt(from_line(file.text, place.line), place.column)};
  };
  Diagnostic diagnostic = at(severity, position, message);
  for (const Note& note : notes) diagnostic.notes.push_back(at(Severity::Note, note.position, note.message));
  for (std::uint32_t file = position.file; const auto& import = sources.imported_at[file]; file = import->file) {
    diagnostic.notes.push_back({Severity::Note, range_of(sources.files[import->file], *import),
                                sources.files[file].name + " is imported here"});
  }
  return diagnostic;
}

void Diagnostics::add(Position position, std::string_view message, const std::vector<Note>& notes) {
  const auto is_here = [&](const Diagnostic& other) {
    return other.range.begin == SourceRange::Point{position.line, position.column} &&
           other.range.file == sources_->files[position.file].name;
  };
  if (std::ranges::any_of(errors_, is_here)) return;
  if (std::ssize(errors_) == limits::kErrors)
    throw SourceError(errors_, fmt::format("stopped after {} errors", limits::kErrors));
  errors_.push_back(diagnose(*sources_, Severity::Error, position, message, notes));
}

void Diagnostics::stop(Position position, std::string_view message, const std::vector<Note>& notes) {
  add(position, message, notes);
  throw SourceError(errors_);
}

void Diagnostics::throw_if_any() const {
  if (!errors_.empty()) throw SourceError(errors_);
}

std::string suggest(std::string_view name, const std::vector<std::string_view>& known) {
  if (name.size() > kLongestQuote) return {};
  std::string_view best;
  std::size_t least = name.size() / 3 + 1;
  for (const std::string_view other : std::span(known).first(std::min(known.size(), kNamesCompared))) {
    if (other == name || other.size() > name.size() + least) continue;
    const std::size_t edits = distance(name, other);
    if (edits < least || (edits == least && other < best)) {
      best = other;
      least = edits;
    }
  }
  return best.empty() ? "" : fmt::format("; did you mean `{}`?", best);
}

std::string quoted(std::string_view text) {
  std::size_t length = std::min({text.size(), text.find('\n'), kLongestQuote});
  while (length > 0 && length < text.size() && is_continuation_byte(text[length])) --length;
  return fmt::format("`{}{}`", text.substr(0, length), length < text.size() ? "..." : "");
}

}  // namespace kiln::syntax
