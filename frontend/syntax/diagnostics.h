#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "frontend/diagnostic.h"
#include "frontend/syntax/tree.h"

namespace kiln::syntax {

using Severity = Diagnostic::Severity;

struct Note {
  Position position;
  std::string message;
};

/// After the `notes` come the imports that led to the file.
Diagnostic diagnose(const Sources& sources, Severity severity, Position position, std::string_view message,
                    const std::vector<Note>& notes = {});

/// Gathers the errors of one run.
class Diagnostics {
 public:
  explicit Diagnostics(const Sources& sources) : sources_(&sources) {}

  /// Keeps only the first error at a position. Throws `SourceError` once there are too many.
  void add(Position position, std::string_view message, const std::vector<Note>& notes = {});
  /// Adds an error after which there is no going on.
  [[noreturn]] void stop(Position position, std::string_view message, const std::vector<Note>& notes = {});
  void throw_if_any() const;

 private:
  const Sources* sources_;
  std::vector<Diagnostic> errors_;
};

/// "; did you mean `x`?" for the nearest of `known`, or nothing if none is near.
std::string suggest(std::string_view name, const std::vector<std::string_view>& known);

/// `text` in backquotes, cut short if it is long or spans lines.
std::string quoted(std::string_view text);

}  // namespace kiln::syntax
