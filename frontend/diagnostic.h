#pragma once

// What the front end has to say of a program, as data.

#include <kiln/error.h>

#include <cstdint>
#include <string>
#include <vector>

namespace kiln {

/// Lines and columns count from 1, and columns count characters.
struct SourceRange {
  struct Point {
    std::uint32_t line = 0;
    std::uint32_t column = 0;

    bool operator==(const Point&) const = default;
  };
  std::string file;
  Point begin;
  Point end;  ///< just past the last character
};

struct Diagnostic {
  enum class Severity : std::uint8_t { Error, Warning, Note };
  Severity severity = Severity::Error;
  SourceRange range;
  std::string message;
  std::string excerpt;  ///< the range's first line, over a caret; empty where it would not help
  std::vector<Diagnostic> notes;
};

/// `file:line:column: severity: message` and the excerpt, and then the same for each note.
std::string to_string(const Diagnostic& diagnostic);

/// Mistakes in a program's text. The message has each of them, and then the `remark`.
class SourceError : public Error {
 public:
  explicit SourceError(std::vector<Diagnostic> found, const std::string& remark = "");

  std::vector<Diagnostic> diagnostics;
  std::string remark;
};

}  // namespace kiln
