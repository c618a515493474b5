#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace kiln {

enum class LogLevel : std::uint8_t { Warning, Info, Debug };

using LogHandler = std::function<void(LogLevel level, std::string_view message)>;

/// Sends the process's messages to `handler` in place of standard error: those up to `level`, and any others that
/// `KILN_LOG` asks for. An empty handler undoes that. Once this returns, the handler before is not called again.
///
/// Any thread may call the handler, but one at a time. It must not call Kiln, and what it throws is dropped.
void set_log_handler(LogHandler handler, LogLevel level = LogLevel::Warning);

}  // namespace kiln
