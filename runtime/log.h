#pragma once

// Messages on standard error, as many as `KILN_LOG` asks for: `off`, `warning` (the default), `info` or `debug`.

#include <fmt/core.h>

#include <cstdint>
#include <string_view>
#include <utility>

namespace kiln {

enum class LogLevel : std::uint8_t { Warning, Info, Debug };

bool logs(LogLevel level);
void write_log(LogLevel level, std::string_view message);

template <typename... Args>
void log_at(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  if (logs(level)) write_log(level, fmt::format(format, std::forward<Args>(args)...));
}

/// Logs a warning, unless this process has already logged one on `topic`.
void warn_once(std::string_view topic, std::string_view message);

}  // namespace kiln
