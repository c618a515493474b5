#pragma once

// Messages, on standard error or to the application's `LogHandler`. `KILN_LOG` says how many: `off`, `warning` (the
// default), `info` or `debug`.

#include <fmt/core.h>
#include <kiln/log.h>

#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "runtime/support/os/process.h"

namespace kiln {

bool logs(LogLevel level);
void write_log(LogLevel level, std::string_view message);

template <typename... Args>
void log_at(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  if (logs(level)) write_log(level, fmt::format(format, std::forward<Args>(args)...));
}

/// Logs a warning, unless this process has already logged one on `topic`.
void warn_once(std::string_view topic, std::string_view message);

/// Sends the process's warnings to `handler` in place of standard error, and gives the one before. Null undoes that.
/// Any thread may call the handler, and under a lock.
using WarningHandler = void (*)(std::string_view message);
WarningHandler redirect_warnings(WarningHandler handler);

/// The warnings about one loaded kernel, whose variants and calls come upon the same ones again and again.
class KernelWarnings {
 public:
  /// Logs `message` the first time. Standard error gets it once, however often the kernel is loaded.
  void warn(std::string_view message);

 private:
  os::Mutex mutex_;
  std::set<std::string> seen_;
};

}  // namespace kiln
