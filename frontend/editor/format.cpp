// The formatter. It keeps the author's line breaks, and decides the white space around each token from its neighbours
// and the brackets that are open. A block is indented by 2, and the rest of a statement by 4 or up to its bracket.

#include "frontend/editor/format.h"

#include <algorithm>
#include <initializer_list>
#include <memory>

#include "frontend/limits.h"
#include "frontend/syntax/encoding.h"
#include "frontend/syntax/parser.h"
#include "runtime/support/fail.h"

namespace kiln::editor {
namespace {

using syntax::Token;

constexpr std::size_t kBlockIndent = 2;
constexpr std::size_t kContinuationIndent = 4;
constexpr std::string_view kBom = "\xEF\xBB\xBF";

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::ranges::count(choices, text) != 0;
}

class Formatter {
 public:
  Formatter(std::string_view text, const std::vector<Token>& tokens, const std::vector<bool>& is_keyword)
      : text_(text), tokens_(tokens), is_keyword_(is_keyword) {}

  std::string run() && {
    for (at_ = 0; at_ < tokens_.size(); ++at_) {
      const Token& token = tokens_[at_];
      const auto gap = at_ == 0 ? text_.begin() : previous().end();
      const Role role = role_of_token();
      if (!break_lines({std::to_address(gap), std::to_address(token.text.begin())}, role) && wants_space(role))
        out_ += ' ';
      out_ += token.text;
      follow_brackets(role);
      last_ = role;
    }
    return std::move(out_);
  }

 private:
  enum class Role : std::uint8_t { Operand, Keyword, Prefix, Infix, Separator, Opener, Closer, End };

  struct Bracket {
    std::string_view opener;
    std::size_t inner = 0;  // the indent of the lines inside it
    std::size_t outer = 0;  // and of one that starts with its closer
  };

  std::string_view current() const { return tokens_[at_].text; }
  std::string_view previous() const { return at_ > 0 ? tokens_[at_ - 1].text : ""; }
  bool follows_operand() const { return last_ == Role::Operand || (last_ == Role::Closer && previous() != "}"); }
  bool is_in_block() const { return open_.back().opener == "{"; }

  Role role_of_token() const {
    const Token& token = tokens_[at_];
    if (token.kind == Token::Kind::End) return Role::End;
    if (token.kind != Token::Kind::Symbol) return is_keyword_[at_] ? Role::Keyword : Role::Operand;
    const bool follows_kernel = at_ >= 2 && is_keyword_[at_ - 2] && tokens_[at_ - 2].text == "kernel";
    if (is_one_of(token.text, {"(", "[", "{"}) || (token.text == "<" && follows_kernel)) return Role::Opener;
    if (is_one_of(token.text, {")", "]", "}"}) || (token.text == ">" && open_.back().opener == "<"))
      return Role::Closer;
    if (is_one_of(token.text, {"!", "~"}) || (token.text == "-" && !follows_operand())) return Role::Prefix;
    if (token.text == ":" && !follows_operand()) return Role::Operand;
    return is_one_of(token.text, {",", ";", ":", "?"}) ? Role::Separator : Role::Infix;
  }

  bool wants_space(Role role) const {
    if (at_ == 0 || role == Role::End || role == Role::Separator) return false;
    if (current() == "}" || previous() == "{") return current() != "}" || previous() != "{";
    if (role == Role::Closer || last_ == Role::Opener || last_ == Role::Prefix) return false;
    // A number may begin or end with a point of its own.
    const bool touches_real = tokens_[at_].kind == Token::Kind::Real || tokens_[at_ - 1].kind == Token::Kind::Real;
    if (is_one_of(current(), {".", ".."}) || is_one_of(previous(), {".", ".."}))
      return touches_real || previous() == "," || (current() == "." && tokens_[at_ - 1].kind == Token::Kind::Integer);
    return role != Role::Opener || current() == "{" || !follows_operand();
  }

  std::size_t indent_for(Role role) const {
    if (role == Role::Closer) return open_.back().outer;
    const bool goes_on = last_ == Role::Infix || last_ == Role::Prefix || is_one_of(previous(), {",", "in"});
    return open_.back().inner + (is_in_block() && goes_on ? kContinuationIndent : 0);
  }

  void start_line(std::size_t indent, bool leaves_blank) {
    if (!out_.empty()) out_.append(leaves_blank && !out_.ends_with('{') ? 2 : 1, '\n');
    line_start_ = out_.size();
    line_indent_ = indent;
    out_.append(indent, ' ');
  }

  // Writes the comments that come before the token, and gives whether it starts a line.
  bool break_lines(std::string_view gap, Role role) {
    std::size_t breaks = 0;
    for (std::size_t at = 0; at < gap.size(); ++at) {
      if (gap[at] == '\n') ++breaks;
      if (gap[at] != '/') continue;
      const std::string_view comment = gap.substr(at, gap.find('\n', at) - at);
      if (breaks > 0 || out_.empty()) {
        start_line(indent_for(Role::Operand), breaks > 1);
      } else {
        out_ += "  ";
      }
      out_ += comment.substr(0, comment.find_last_not_of(" \t") + 1);
      at += comment.size() - 1;
      breaks = 0;
    }
    if (role == Role::End) start_line(0, false);
    if (role != Role::End && breaks > 0) start_line(indent_for(role), breaks > 1 && role != Role::Closer);
    return breaks > 0;
  }

  void follow_brackets(Role role) {
    if (role == Role::Closer) open_.pop_back();
    if (role != Role::Opener) return;
    const bool is_block = current() == "{";
    const std::size_t outer = is_in_block() && (is_block || open_.size() == 1) ? open_.back().inner : line_indent_;
    const std::size_t inner = is_block                       ? outer + kBlockIndent
                              : tokens_[at_ + 1].starts_line ? outer + kContinuationIndent
                                                             : out_.size() - line_start_;
    open_.push_back({current(), inner, outer});
  }

  std::string_view text_;
  const std::vector<Token>& tokens_;
  const std::vector<bool>& is_keyword_;
  std::size_t at_ = 0;
  Role last_ = Role::End;
  std::vector<Bracket> open_ = {{"{"}};
  std::string out_;
  std::size_t line_start_ = 0;
  std::size_t line_indent_ = 0;
};

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

}  // namespace

std::string format(std::string_view bytes, const std::string& name) {
  if (std::ssize(bytes) > limits::kSourceBytes)
    fail("{} is too large: a program may have {} MiB of text", name, limits::kSourceBytes >> 20);
  const syntax::Sources sources{.files = {{name, syntax::decode_source(bytes, name)}}, .imported_at = {std::nullopt}};
  syntax::Diagnostics diagnostics(sources);
  const std::vector<Token> decoded = syntax::tokenize(sources.files[0].text, 0, diagnostics);
  diagnostics.throw_if_any();
  std::vector<bool> is_keyword(decoded.size());
  syntax::parse_module(decoded, diagnostics, &is_keyword);
  diagnostics.throw_if_any();

  // Decoding would lose the bytes of another encoding in a comment, so the same tokens are taken from the file itself.
  const std::string_view bom = bytes.starts_with(kBom) ? kBom : "";
  const bool is_utf16 = bytes.find('\0') != std::string_view::npos;
  const std::string text =
      is_utf16 ? sources.files[0].text : replaced(replaced(bytes.substr(bom.size()), "\r\n", "\n"), "\r", "\n");
  const std::vector<Token> tokens = syntax::tokenize(text, 0, diagnostics);
  if (tokens.size() != decoded.size()) fail("{} has characters that formatting could lose; save it as UTF-8", name);
  const std::string formatted = Formatter(text, tokens, is_keyword).run();
  return std::string(bom) +
         (bytes.find("\r\n") != std::string_view::npos ? replaced(formatted, "\n", "\r\n") : formatted);
}

}  // namespace kiln::editor
