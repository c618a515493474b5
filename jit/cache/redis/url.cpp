#include "jit/cache/redis/url.h"

#include <algorithm>
#include <charconv>

#include "runtime/support/fail.h"

namespace kiln {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr int kMaxMilliseconds = 3'600'000;

[[noreturn]] void refuse(std::string_view part) {
  fail(
      "the cache URL has a bad {}; write "
      "redis://[[user]:password@]host[:port][/database][?readonly&timeout=MS&wait=MS]",
      part);
}

/// Removes from `text` what follows `position`, and gives it. The separator at `position` is dropped.
std::string_view split_off(std::string_view& text, std::size_t position) {
  const std::string_view after = position == kNone ? "" : text.substr(position + 1);
  text = text.substr(0, position);
  return after;
}

int parse_number(std::string_view text, int lowest, int highest, std::string_view part, int base = 10) {
  int number = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), number, base).ptr;
  if (end != text.data() + text.size() || number < lowest || number > highest) refuse(part);
  return number;
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool is_escape = text[i] == '%';
    decoded += is_escape ? static_cast<char>(parse_number(text.substr(i + 1, 2), 0, 255, "% escape", 16)) : text[i];
    if (is_escape) i += 2;
  }
  return decoded;
}

void parse_query(std::string_view query, RedisUrl& url) {
  while (!query.empty()) {
    std::string_view name = query;
    query = split_off(name, name.find('&'));
    const std::string_view value = split_off(name, name.find('='));
    if (name == "readonly") {
      url.read_only = value.empty() || value == "true" || (value != "false" && parse_number(value, 0, 1, name) == 1);
    } else if (name == "timeout" || name == "wait") {
      (name == "wait" ? url.wait : url.timeout) =
          std::chrono::milliseconds(parse_number(value, 1, kMaxMilliseconds, name));
    } else {
      refuse("option");
    }
  }
}

}  // namespace

RedisUrl parse_redis_url(std::string_view text) {
  if (!text.starts_with("redis://") && !text.starts_with("valkey://")) refuse("scheme");
  text.remove_prefix(text.find("//") + 2);

  RedisUrl url;
  if (const std::size_t at = text.rfind('@'); at != kNone) {
    std::string_view user = text.substr(0, at);
    text.remove_prefix(at + 1);
    const std::size_t colon = user.find(':');
    url.password = percent_decoded(colon == kNone ? std::exchange(user, "") : split_off(user, colon));
    url.user = percent_decoded(user);
  }

  parse_query(split_off(text, text.find('?')), url);
  const std::string_view database = split_off(text, text.find('/'));
  if (!database.empty()) url.database = parse_number(database, 0, 65535, "database");
  if (!text.ends_with(']') && text.find(':') != kNone) {
    url.port = parse_number(split_off(text, text.rfind(':')), 1, 65535, "port");
  }
  if (text.starts_with('[') && text.ends_with(']')) {
    text = text.substr(1, text.size() - 2);
  } else if (text.find(':') != kNone) {
    refuse("host");
  }
  if (text.empty()) refuse("host");
  url.host = text;
  return url;
}

}  // namespace kiln
