#include "frontend/diagnostic.h"

#include <fmt/core.h>

#include <array>
#include <utility>

namespace kiln {
namespace {

std::string message_of(const std::vector<Diagnostic>& diagnostics, const std::string& remark) {
  std::string text;
  for (const Diagnostic& diagnostic : diagnostics) text += (text.empty() ? "" : "\n") + to_string(diagnostic);
  return remark.empty() ? text : text + "\n" + remark;
}

}  // namespace

std::string to_string(const Diagnostic& diagnostic) {
  constexpr std::array<std::string_view, 3> kSeverities = {"error", "warning", "note"};
  const SourceRange& range = diagnostic.range;
  std::string text = fmt::format("{}:{}:{}: {}: {}", range.file, range.begin.line, range.begin.column,
                                 kSeverities[static_cast<std::size_t>(diagnostic.severity)], diagnostic.message);
  if (!diagnostic.excerpt.empty()) text += "\n" + diagnostic.excerpt;
  for (const Diagnostic& note : diagnostic.notes) text += "\n" + to_string(note);
  return text;
}

SourceError::SourceError(std::vector<Diagnostic> found, const std::string& remark)
    : Error(message_of(found, remark)), diagnostics(std::move(found)), remark(remark) {}

}  // namespace kiln
