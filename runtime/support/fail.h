#pragma once

#include <fmt/core.h>
#include <kiln/error.h>

#include <utility>

namespace kiln {

/// Reports a mistake of the user's or a limit of the machine.
template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

/// Reports a broken invariant of Kiln's own.
template <typename... Args>
[[noreturn]] void bug(fmt::format_string<Args...> format, Args&&... args) {
  throw InternalError("internal error in Kiln: " + fmt::format(format, std::forward<Args>(args)...));
}

/// Checks an invariant, in every kind of build.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) bug("expected that {}", invariant);
}

}  // namespace kiln
