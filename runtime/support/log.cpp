#include "runtime/support/log.h"

#include <atomic>
#include <cstdio>
#include <mutex>
#include <set>
#include <string>

#include "runtime/support/immortal.h"
#include "runtime/support/os/os.h"
#include "runtime/support/os/process.h"
#include "runtime/support/target_words.h"

namespace kiln {
namespace {

std::atomic<WarningHandler> warning_handler = nullptr;

struct Listener {
  os::Mutex mutex;
  LogHandler handler;
  std::atomic<int> most_wanted = -1;  ///< a `LogLevel`
};

Listener& listener() {
  return immortal([] { return Listener(); });
}

/// False if the application has no handler.
bool tell_listener(LogLevel level, std::string_view message) {
  if (listener().most_wanted < 0) return false;
  const std::scoped_lock lock(listener().mutex);
  if (!listener().handler) return false;
  try {
    listener().handler(level, message);
  } catch (...) {
    // A message must not fail the work that it is about.
  }
  return true;
}

}  // namespace

void set_log_handler(LogHandler handler, LogLevel level) {
  const std::scoped_lock lock(listener().mutex);
  listener().most_wanted = handler ? static_cast<int>(level) : -1;
  listener().handler.swap(handler);
}

bool logs(LogLevel level) {
  if (static_cast<int>(level) <= listener().most_wanted) return true;
  const std::string setting = lower_case(os::environment("KILN_LOG").value_or("warning"));
  if (setting == "off" || setting == "0") return false;
  if (setting == "debug" || setting == "2") return true;
  return level <= (setting == "info" || setting == "1" ? LogLevel::Info : LogLevel::Warning);
}

void write_log(LogLevel level, std::string_view message) {
  if (message.ends_with('\n')) message.remove_suffix(1);
  if (tell_listener(level, message)) return;
  if (const WarningHandler handler = warning_handler; handler != nullptr && level == LogLevel::Warning)
    return handler(message);
  // A diagnostic of the checker's has this label already, after its position.
  const bool needs_label = level == LogLevel::Warning && message.find(": warning: ") == std::string_view::npos;
  const std::string line = fmt::format("kiln: {}{}\n", needs_label ? "warning: " : "", message);
  static_cast<void>(std::fwrite(line.data(), 1, line.size(), stderr));
}

void warn_once(std::string_view topic, std::string_view message) {
  struct Topics {
    os::Mutex mutex;
    std::set<std::string> seen;
  };
  Topics& topics = immortal([] { return Topics(); });
  const std::scoped_lock lock(topics.mutex);
  if (topics.seen.emplace(topic).second) log_at(LogLevel::Warning, "{}", message);
}

WarningHandler redirect_warnings(WarningHandler handler) { return warning_handler.exchange(handler); }

void KernelWarnings::warn(std::string_view message) {
  const std::scoped_lock lock(mutex_);
  if (!seen_.emplace(message).second) return;
  if (warning_handler == nullptr) return warn_once(message, message);
  log_at(LogLevel::Warning, "{}", message);
}

}  // namespace kiln
