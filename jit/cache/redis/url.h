#pragma once

#include <chrono>
#include <string>
#include <string_view>

namespace kiln {

struct RedisUrl {
  std::string host;
  int port = 6379;
  std::string user;
  std::string password;
  int database = 0;
  bool read_only = false;
  std::chrono::milliseconds timeout{1000};  ///< for connecting, and for each command
  std::chrono::milliseconds wait{30000};    ///< for another machine's compile
};

/// Throws `Error`, quoting none of `text`, since any part of a mistyped URL may be the password.
RedisUrl parse_redis_url(std::string_view text);

}  // namespace kiln
