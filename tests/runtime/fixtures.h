#pragma once

#include <gmock/gmock.h>
#include <kiln/runtime.h>

#include <optional>
#include <string>
#include <vector>

#include "runtime/support/os/os.h"

namespace kiln::test {

/// Sets an environment variable while it lives. An empty value unsets it.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name), before_(os::environment(name)) {
    os::set_environment(name, value);
  }
  ~ScopedVariable() { os::set_environment(name_, before_.value_or("")); }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

 private:
  const char* name_;
  std::optional<std::string> before_;
};

/// A new folder, removed with all that is in it.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  std::string operator/(std::string_view name) const;

 private:
  std::string path_;
};

/// The message of the `Error` that `action` throws.
std::string error_of(const std::function<void()>& action);

/// Matches text that holds every one of `parts`.
template <typename... Parts>
auto says(const Parts&... parts) {
  return testing::AllOf(testing::HasSubstr(parts)...);
}

}  // namespace kiln::test
