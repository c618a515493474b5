#pragma once

// What an editor asks about a file as it is being typed, mistakes and all.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "frontend/diagnostic.h"
#include "frontend/syntax/scopes.h"

namespace kiln::editor {

struct Completion {
  enum class Kind : std::uint8_t { Local, Function, Constant, Type, Keyword, Field };
  std::string text;
  Kind kind = Kind::Local;
  std::string detail;
};

class Document {
 public:
  using Point = SourceRange::Point;

  /// Checks it as `kiln check` would. Imports are read from beside `path`.
  Document(const std::string& path, std::string_view text);

  /// Each lies in this file: one in an import stands at the line that led there.
  const std::vector<Diagnostic>& diagnostics() const { return diagnostics_; }
  /// In Markdown.
  std::optional<std::string> hover(Point point) const;
  std::optional<SourceRange> definition(Point point) const;
  std::vector<Completion> completions(Point point) const;

 private:
  void check(const syntax::KernelDeclaration& kernel);
  void add(const std::vector<Diagnostic>& found);
  void for_each_mention(const syntax::MentionVisitor& visit) const;
  /// The name at `point`, and its local declaration if it has one.
  std::pair<const syntax::Expression*, const syntax::Expression*> name_at(Point point) const;
  const syntax::Definition* global(std::string_view name) const;
  SourceRange range_of(const syntax::Expression& name) const;

  std::shared_ptr<const syntax::Sources> sources_;
  std::vector<Diagnostic> diagnostics_;
  std::vector<std::pair<ir::Position, std::string>> types_;  // of the names, as the checker found them
};

}  // namespace kiln::editor
