#include "frontend/syntax/lexer.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

#include "frontend/limits.h"
#include "frontend/syntax/encoding.h"

namespace kiln::syntax {
namespace {

// A longer symbol comes before its prefixes.
constexpr std::array<std::string_view, 43> kSymbols = {
    "<<=", ">>=", "..", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "+=", "-=", "*=", "/=",
    "%=",  "&=",  "|=", "^=", "+",  "-",  "*",  "/",  "%",  "&",  "|",  "^",  "~",  "!",  "<",
    ">",   "=",   "(",  ")",  "[",  "]",  "{",  "}",  ",",  ";",  ":",  ".",  "?"};

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

std::string complaint_about(char32_t code) {
  const std::string number = fmt::format("U+{:04X}", static_cast<std::uint32_t>(code));
  if (code == 0xA0 || code == 0x202F) return "a non-breaking space (" + number + "); type a plain space in its place";
  if ((code >= 0x2000 && code <= 0x200F) || code == 0x2060 || code == 0x3000) {
    return "an unusual or invisible space (" + number + "); delete it, or type a plain space";
  }
  if (code >= 0x2018 && code <= 0x201F) return "a curly quote (" + number + "); type a straight `\"` in its place";
  if ((code >= 0x2010 && code <= 0x2015) || code == 0x2212) return "a dash (" + number + "); type `-` in its place";
  if (code == 0xFFFD)
    return "a character that is not UTF-8, such as a curly quote; retype it, or save the file as UTF-8";
  if (code == '\'') return "a string goes between double quotes";
  if (code == '#') return "unexpected `#`; a comment starts with `//`";
  if (code == '@') return "unexpected `@`; a matrix product is `dot(a, b)`";
  if (code > ' ' && code < 0x7F) return fmt::format("unexpected `{}`", static_cast<char>(code));
  return "unexpected character " + number + "; outside comments and strings a program is ASCII";
}

class Lexer {
 public:
  Lexer(std::string_view text, std::uint32_t file, Diagnostics& diagnostics)
      : rest_(text), position_{file, 1, 1}, diagnostics_(diagnostics) {}

  std::vector<Token> run() {
    while (!rest_.empty()) next();
    // The end is shown after the last token, where something may be missing.
    tokens_.push_back({Token::Kind::End, true, after_last_token_.value_or(position_), rest_});
    return std::move(tokens_);
  }

 private:
  char at(std::size_t offset) const { return offset < rest_.size() ? rest_[offset] : '\0'; }

  Position covering(std::size_t bytes) const {
    return {position_.file, position_.line, position_.column,
            static_cast<std::uint32_t>(std::min(bytes, rest_.size()))};
  }

  void advance(std::size_t bytes) {
    for (const char byte : rest_.substr(0, bytes)) {
      if (byte == '\n') {
        position_ = {position_.file, position_.line + 1, 1};
        starts_line_ = true;
      } else if (!is_continuation_byte(byte)) {
        ++position_.column;
      }
    }
    rest_.remove_prefix(std::min(bytes, rest_.size()));
  }

  void take(Token::Kind kind, std::size_t bytes, std::uint64_t bits = 0) {
    if (bytes > limits::kTokenBytes) {
      return reject(bytes, fmt::format("a name, a number or a string has at most {} bytes", limits::kTokenBytes));
    }
    tokens_.push_back({kind, starts_line_, covering(bytes), rest_.substr(0, bytes), bits});
    starts_line_ = false;
    advance(bytes);
    after_last_token_ = position_;
  }

  void reject(std::size_t bytes, std::string_view message) {
    diagnostics_.add(covering(bytes), message);
    advance(bytes);
  }

  std::size_t end_of_word(std::size_t from) const {
    while (is_letter(at(from)) || is_digit(at(from))) ++from;
    return from;
  }

  void next() {
    const char first = at(0);
    if (first == ' ' || first == '\t' || first == '\n' || first == '\f') return advance(1);
    if (rest_.starts_with("//")) return advance(rest_.find('\n'));
    if (rest_.starts_with("/*")) diagnostics_.stop(position_, "a comment starts with `//` and ends with its line");
    if (is_letter(first)) return take(Token::Kind::Word, end_of_word(0));
    if (is_digit(first) || (first == '.' && is_digit(at(1)))) return number();
    if (first == '"') return string();
    if (first == '\0') diagnostics_.stop(position_, "a zero byte; this is not a text file");
    for (const std::string_view symbol : kSymbols) {
      if (symbol[0] == first && rest_.starts_with(symbol)) return take(Token::Kind::Symbol, symbol.size());
    }
    const Character character = first_character(rest_);
    reject(first == '#' ? rest_.find('\n') : character.bytes, complaint_about(character.code));
  }

  void number() {
    const bool is_hex = rest_.starts_with("0x") || rest_.starts_with("0X");
    std::size_t end = end_of_word(0);
    if (!is_hex && at(end) == '.' && at(end + 1) != '.') end = end_of_word(end + 1);
    const bool in_exponent = !is_hex && (at(end - 1) == 'e' || at(end - 1) == 'E');
    if (in_exponent && (at(end) == '+' || at(end) == '-')) end = end_of_word(end + 1);

    const std::string_view written = rest_.substr(0, end);
    std::string digits(written.substr(is_hex ? 2 : 0));
    std::erase(digits, '_');
    const char* last = digits.data() + digits.size();
    const bool is_real = !is_hex && digits.find_first_of(".eE") != std::string::npos;
    double real = 0;
    std::uint64_t integer = 0;
    const auto [stop, error] = is_real ? std::from_chars(digits.data(), last, real)
                                       : std::from_chars(digits.data(), last, integer, is_hex ? 16 : 10);
    if (error == std::errc::result_out_of_range) return reject(end, quoted(written) + " does not fit in 64 bits");
    if (error != std::errc() || stop != last) {
      return reject(end, quoted(written) + " is not a number; literals are decimal or hex, with no suffix");
    }
    take(is_real ? Token::Kind::Real : Token::Kind::Integer, end,
         is_real ? std::bit_cast<std::uint64_t>(real) : integer);
  }

  void string() {
    std::size_t end = 1;
    for (; at(end) != '"'; ++end) {
      if (at(end) == '\n' || at(end) == '\0') {
        const bool is_curly = rest_.substr(0, end).find("\xE2\x80\x9D") != std::string_view::npos;
        return reject(end, is_curly ? "this string is closed by a curly quote; type a straight `\"` in its place"
                                    : "this string has no closing `\"` on its line");
      }
      if (at(end) != '\\') continue;
      if (std::string_view("\"\\nt").find(at(end + 1)) == std::string_view::npos) {
        return reject(rest_.find('\n'), R"(a string's escapes are `\"`, `\\`, `\n` and `\t`)");
      }
      ++end;
    }
    take(Token::Kind::String, end + 1);
  }

  std::string_view rest_;
  Position position_;
  std::optional<Position> after_last_token_;
  bool starts_line_ = true;
  Diagnostics& diagnostics_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view text, std::uint32_t file, Diagnostics& diagnostics) {
  return Lexer(text, file, diagnostics).run();
}

std::string unquote(std::string_view literal) {
  std::string text;
  for (std::size_t i = 1; i + 1 < literal.size(); ++i) {
    const bool escaped = literal[i] == '\\';
    const char c = literal[escaped ? ++i : i];
    text += escaped && c == 'n' ? '\n' : escaped && c == 't' ? '\t' : c;
  }
  return text;
}

}  // namespace kiln::syntax
