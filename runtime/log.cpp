#include "runtime/log.h"

#include <cstdio>
#include <mutex>
#include <set>
#include <string>

#include "runtime/immortal.h"
#include "runtime/os/os.h"
#include "runtime/os/process.h"
#include "runtime/target_words.h"

namespace kiln {

bool logs(LogLevel level) {
  const std::string setting = lower_case(os::environment("KILN_LOG").value_or("warning"));
  if (setting == "off" || setting == "0") return false;
  if (setting == "debug" || setting == "2") return true;
  return level <= (setting == "info" || setting == "1" ? LogLevel::Info : LogLevel::Warning);
}

void write_log(LogLevel level, std::string_view message) {
  const std::string line = fmt::format("kiln: {}{}\n", level == LogLevel::Warning ? "warning: " : "", message);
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

}  // namespace kiln
