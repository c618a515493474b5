#include "frontend/editor/document.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "compiler/ir/print.h"
#include "frontend/check/builtins.h"
#include "frontend/check/names.h"
#include "frontend/check/trial.h"
#include "frontend/syntax/encoding.h"
#include "frontend/syntax/loader.h"
#include "frontend/syntax/prelude.h"

namespace kiln::editor {
namespace {

using check::StaticValue;
using syntax::Definition;
using syntax::Expression;
using Point = Document::Point;

constexpr std::size_t kMostTypesShown = 4;  // of a name in a `fn` that is called in many ways
constexpr auto kKeywords = std::to_array<std::string_view>(
    {"assert", "break", "const", "continue", "else",    "fn",     "for",     "if",     "import", "in",   "inout",
     "kernel", "let",   "out",   "parallel", "require", "return", "scratch", "unroll", "var",    "while"});

// Empty for a function, which its declaration describes better.
std::string type_of(const StaticValue& value) {
  if (const auto* tile = value.as<check::Tile>()) {
    const std::string type = tile->is_literal ? "literal" : ir::to_string(tile->type);
    return tile->is_known() ? fmt::format("{} = {}", type, check::to_string(*check::constant_of(value))) : type;
  }
  if (const auto* tensor = value.as<check::Tensor>()) {
    const auto extent = [](const check::Tile& one) { return one.is_known() ? std::to_string(one.bits) : "_"; };
    return fmt::format("tensor {}[{}]", name_of(tensor->dtype), ir::join(tensor->extents, extent));
  }
  if (const auto* tuple = value.as<check::Tuple>()) {
    const auto item = [](const StaticValue& one) {
      return fmt::format("{}{}{}", one.field, one.field.empty() ? "" : ": ",
                         one.is<check::Function>() ? "fn" : type_of(one));
    };
    return fmt::format("({})", ir::join(*tuple, item));
  }
  if (const auto* span = value.as<check::Span>()) return fmt::format("span of {}", span->extent);
  if (const auto* type = value.as<DType>()) return fmt::format("type = {}", name_of(*type));
  return value.is<check::Function>() ? "" : check::describe(value);
}

std::string heading_of(const Definition& definition) {
  if (definition.is_const) return fmt::format("const {} = {}", definition.name.text, definition.body[0].values[0].text);
  std::vector<std::string> parameters;
  const std::size_t required = definition.parameters.size() - definition.defaults.size();
  for (const Expression& parameter : definition.parameters) {
    const std::size_t i = parameters.size();
    parameters.push_back(i < required ? std::string(parameter.text)
                                      : fmt::format("{} = {}", parameter.text, definition.defaults[i - required].text));
  }
  return fmt::format("fn {}({})", definition.name.text, ir::join(parameters, std::identity()));
}

// Of a name that every program has. Empty unless it is a function.
std::string heading_of_built_in(std::string_view name) {
  if (const auto entry = syntax::prelude().find(name); entry != syntax::prelude().end())
    return heading_of(*entry->second);
  const std::optional<StaticValue> builtin = check::find_builtin(name);
  if (!builtin || !builtin->is<check::Function>()) return "";
  const auto text = [](std::string_view parameter) { return std::string(parameter); };
  return fmt::format("fn {}({})", name, ir::join(builtin->as<check::Function>()->builtin->parameters, text));
}

// The lines of comment straight above a declaration.
std::string comment_above(std::string_view text, const Expression& name) {
  std::string comment;
  std::string_view before = text.substr(0, name.text.data() - text.data());
  while (before.find('\n') != std::string_view::npos) {
    before = before.substr(0, before.rfind('\n'));
    const std::string_view line = before.substr(before.rfind('\n') + 1);
    if (!line.starts_with("//")) break;
    comment.insert(0, fmt::format("{}\n", line.substr(std::min(line.find_first_not_of("/ "), line.size()))));
  }
  return comment;
}

bool covers(ir::Position name, Point point) {
  return name.line == point.line && name.column <= point.column && point.column <= name.column + name.bytes;
}

bool is_before(ir::Position position, Point point) {
  return std::pair(position.line, position.column) <= std::pair(point.line, point.column);
}

// What stands on the line before `point`.
std::string_view line_up_to(std::string_view text, Point point) {
  for (std::uint32_t line = 1; line < point.line && text.find('\n') != std::string_view::npos; ++line)
    text.remove_prefix(text.find('\n') + 1);
  text = text.substr(0, text.find('\n'));
  std::size_t end = 0;
  for (std::uint32_t column = 1; column < point.column && end < text.size(); ++column)
    end += syntax::first_character(text.substr(end)).bytes;
  return text.substr(0, end);
}

}  // namespace

Document::Document(const std::string& path, std::string_view text) {
  std::vector<Diagnostic> errors;
  sources_ = syntax::load_sources(path, text, errors);
  add(errors);
  if (!errors.empty()) return;
  for (const syntax::KernelDeclaration& kernel : sources_->modules[0].kernels) check(kernel);
  try {
    check::check_names(*sources_);
  } catch (const SourceError& error) {
    add(error.diagnostics);
  }
}

void Document::check(const syntax::KernelDeclaration& kernel) {
  check::KernelChecker::Sightings sightings;
  try {
    check::KernelChecker checker(*sources_, kernel);
    checker.sightings = &sightings;
    add(check::try_out(*sources_, checker, {}, /*for_any_size=*/true));
  } catch (const SourceError& error) {
    add(error.diagnostics);
  }
  for (const auto& [position, value] : sightings.all) types_.emplace_back(position, type_of(value));
}

void Document::add(const std::vector<Diagnostic>& found) {
  const std::string& own = sources_->files[0].name;
  for (Diagnostic diagnostic : found) {
    if (diagnostic.range.file != own) {
      const auto here =
          std::ranges::find(diagnostic.notes, own, [](const Diagnostic& note) { return note.range.file; });
      diagnostic.message =
          fmt::format("{}:{}: {}", diagnostic.range.file, diagnostic.range.begin.line, diagnostic.message);
      diagnostic.range = here != diagnostic.notes.end() ? here->range : SourceRange{own, {1, 1}, {1, 1}};
    }
    const auto is_same = [&](const Diagnostic& other) { return other.range.begin == diagnostic.range.begin; };
    if (std::ranges::none_of(diagnostics_, is_same)) diagnostics_.push_back(std::move(diagnostic));
  }
}

void Document::for_each_mention(const syntax::MentionVisitor& visit) const {
  for (const Definition& definition : sources_->modules[0].definitions) {
    visit({definition.name, nullptr, {}});
    syntax::for_each_mention(definition, visit);
  }
  for (const auto& kernel : sources_->modules[0].kernels) syntax::for_each_mention(*sources_, kernel, visit);
}

std::pair<const Expression*, const Expression*> Document::name_at(Point point) const {
  std::pair<const Expression*, const Expression*> found;
  for_each_mention([&](const syntax::Mention& mention) {
    if (covers(mention.name.position, point)) found = {&mention.name, mention.local};
  });
  return found;
}

const Definition* Document::global(std::string_view name) const { return sources_->find(0, name).definition; }

SourceRange Document::range_of(const Expression& name) const {
  const auto [file, line, column, bytes] = name.position;
  return {sources_->files[file].name, {line, column}, {line, column + bytes}};
}

std::optional<std::string> Document::hover(Point point) const {
  const auto [name, local] = name_at(point);
  if (name == nullptr) return std::nullopt;
  const Definition* definition = local == nullptr ? global(name->text) : nullptr;
  std::vector<std::string> lines;
  if (local == nullptr)
    lines.push_back(definition != nullptr ? heading_of(*definition) : heading_of_built_in(name->text));
  std::erase(lines, "");
  for (const auto& [position, type] : types_) {
    if (position.line != name->position.line || position.column != name->position.column || type.empty()) continue;
    const std::string line = fmt::format("{}: {}", name->text, type);
    if (lines.size() < kMostTypesShown && std::ranges::count(lines, line) == 0) lines.push_back(line);
  }
  if (lines.empty()) return std::nullopt;
  std::string text = "```kiln\n";
  for (const std::string& line : lines) text += line + "\n";
  text += "```\n";
  if (definition != nullptr)
    text += comment_above(sources_->files[definition->name.position.file].text, definition->name);
  return text;
}

std::optional<SourceRange> Document::definition(Point point) const {
  const std::vector<Expression>& imports = sources_->modules[0].imports;
  const std::vector<std::uint32_t>& imported = sources_->imports[0];
  // The library is in no file that an editor could open.
  const auto is_on_disk = [&](std::uint32_t file) { return !sources_->files[file].name.starts_with("lib:"); };
  for (std::size_t i = 0; i < imports.size() && imports.size() == imported.size(); ++i) {
    if (covers(imports[i].position, point) && is_on_disk(imported[i]))
      return SourceRange{sources_->files[imported[i]].name, {1, 1}, {1, 1}};
  }
  const auto [name, local] = name_at(point);
  if (local != nullptr) return range_of(*local);
  const Definition* found = name != nullptr ? global(name->text) : nullptr;
  if (found == nullptr) return std::nullopt;
  Expression place = found->name;
  while (!is_on_disk(place.position.file)) place.position = *sources_->imported_at[place.position.file];
  return range_of(place);
}

std::vector<Completion> Document::completions(Point point) const {
  using enum Completion::Kind;
  std::string_view line = line_up_to(sources_->files[0].text, point);
  while (!line.empty() && (std::isalnum(static_cast<unsigned char>(line.back())) != 0 || line.back() == '_'))
    line.remove_suffix(1);
  if (line.ends_with('.') && !line.ends_with("..")) return {{"dtype", Field}, {"shape", Field}, {"start", Field}};

  std::map<std::string_view, Completion> all;  // A later entry hides an earlier one.
  const auto offer = [&](std::string_view name, Completion::Kind kind, std::string detail = {}) {
    all[name] = {std::string(name), kind, std::move(detail)};
  };
  std::vector<std::string_view> built_in = check::builtin_names();
  for (const auto& entry : syntax::prelude()) built_in.push_back(entry.first);
  std::erase_if(built_in, syntax::is_private);
  for (const std::string_view name : built_in) {
    const std::string heading = heading_of_built_in(name);
    offer(name, parse_dtype(name) ? Type : heading.empty() ? Constant : Function, heading);
  }
  for (const std::string_view keyword : kKeywords) offer(keyword, Keyword);
  for (const auto& defined : sources_->defined) {
    for (const auto& [name, definition] : defined) {
      if (global(name) == definition) offer(name, definition->is_const ? Constant : Function, heading_of(*definition));
    }
  }
  // What is being typed may not parse, so the locals are those in scope at the last name before it.
  ir::Position latest;
  const auto is_latest = [&](const syntax::Mention& mention) {
    return is_before(mention.name.position, point) &&
           is_before(latest, {mention.name.position.line, mention.name.position.column});
  };
  const Expression* anchor = nullptr;
  for_each_mention([&](const syntax::Mention& mention) {
    // A `let` declares its names after its value, which stands further along the line.
    const bool is_declared_later =
        mention.local == &mention.name && mention.name.position.line == latest.line && latest.line != point.line;
    if (is_latest(mention)) latest = mention.name.position;
    if (is_latest(mention) || is_declared_later) anchor = &mention.name;
  });
  for_each_mention([&](const syntax::Mention& mention) {
    for (std::size_t i = 0; &mention.name == anchor && i < mention.locals.size(); ++i)
      offer(mention.locals[i]->text, Local);
  });
  std::vector<Completion> list;
  for (auto& [name, completion] : all) list.push_back(std::move(completion));
  return list;
}

}  // namespace kiln::editor
