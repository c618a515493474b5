#include "tools/lsp/protocol.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "frontend/syntax/encoding.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/streams.h"

namespace kiln::lsp {
namespace {

constexpr std::size_t kLongestHeader = 4096;
constexpr std::size_t kLongestMessage = std::size_t{64} << 20;
constexpr std::string_view kFileScheme = "file://";

// The units of UTF-16 that each character of a line takes.
std::vector<int> widths_in(std::string_view text, std::uint32_t line) {
  for (; line > 0 && !text.empty(); --line) text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
  std::vector<int> widths;
  while (!text.empty() && text.front() != '\n') {
    const syntax::Character character = syntax::first_character(text);
    widths.push_back(character.code > 0xFFFF ? 2 : 1);
    text.remove_prefix(character.bytes);
  }
  return widths;
}

Json position_in(std::string_view text, SourceRange::Point point) {
  std::vector<int> widths = widths_in(text, point.line - 1);
  widths.resize(point.column - 1, 1);
  return {{"line", point.line - 1}, {"character", std::ssize(widths) + std::ranges::count(widths, 2)}};
}

}  // namespace

std::optional<std::string> receive() {
  std::string header;
  while (!header.ends_with("\r\n\r\n")) {
    const std::string next = os::read_standard_input(1);
    if (next.empty()) return std::nullopt;
    header += static_cast<char>(std::tolower(static_cast<unsigned char>(next[0])));
    if (header.size() > kLongestHeader) fail("the input is not the Language Server Protocol");
  }
  constexpr std::string_view field = "content-length:";
  std::size_t bytes = kLongestMessage + 1;
  if (const std::size_t at = header.find(field); at != std::string::npos)
    std::from_chars(&header[header.find_first_not_of(' ', at + field.size())], &header.back(), bytes);
  if (bytes > kLongestMessage) fail("a message needs a Content-Length, of at most {} MiB", kLongestMessage >> 20);
  return os::read_standard_input(bytes);
}

void send(Json message) {
  message["jsonrpc"] = "2.0";
  const std::string body = message.dump(-1, ' ', false, Json::error_handler_t::replace);
  os::write_standard_output(fmt::format("Content-Length: {}\r\n\r\n{}", body.size(), body));
}

std::string path_of(const std::string& uri) {
  if (!uri.starts_with(kFileScheme)) return uri;
  std::string path = uri[kFileScheme.size()] == '/' ? "" : "//";  // before the name of a server
  for (std::size_t at = kFileScheme.size(); at < uri.size(); ++at) {
    unsigned char byte = uri[at];
    if (byte == '%' && at + 2 < uri.size()) {
      std::from_chars(&uri[at + 1], &uri[at + 3], byte, 16);
      at += 2;
    }
    path += static_cast<char>(byte);
  }
  return path.find(':') == 2 ? path.substr(1) : path;  // with a Windows drive
}

std::string uri_of(const std::string& path) {
  std::string uri = path.starts_with("//") ? "file:" : path.starts_with('/') ? "file://" : "file:///";
  for (const unsigned char byte : path) {
    const bool is_plain =
        std::isalnum(byte) != 0 || std::string_view("/:._-~").find(static_cast<char>(byte)) != std::string_view::npos;
    uri += is_plain ? std::string(1, static_cast<char>(byte)) : fmt::format("%{:02X}", byte);
  }
  return uri;
}

SourceRange::Point point_in(std::string_view text, const Json& position) {
  const auto line = position.at("line").get<std::uint32_t>();
  auto units = position.at("character").get<std::int64_t>();
  std::uint32_t column = 1;
  for (const int width : widths_in(text, line)) {
    units -= width;
    column += units >= 0 ? 1 : 0;
  }
  return {line + 1, column};
}

Json range_in(std::string_view text, const SourceRange& range) {
  return {{"start", position_in(text, range.begin)}, {"end", position_in(text, range.end)}};
}

}  // namespace kiln::lsp
