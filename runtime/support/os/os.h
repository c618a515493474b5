#pragma once

// The process and its machine, on POSIX and Windows alike. Text and paths are UTF-8.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::os {

#ifdef _WIN32
inline constexpr bool kWindows = true;
#else
inline constexpr bool kWindows = false;
#endif

/// An empty variable counts as unset.
std::optional<std::string> environment(const char* name);
/// The entries of a variable that is split as `PATH` is.
std::vector<std::string> environment_paths(const char* name);
/// An empty value unsets it. Not safe while other threads run.
void set_environment(const char* name, const std::string& value);

/// The program's arguments, its own name first.
std::vector<std::string> arguments(int argc, char** argv);

/// How many processors this process may run on: its affinity mask, capped by its container's quota.
int processors();
/// Changes in the child of a `fork`.
std::int64_t process_id();
bool standard_error_is_terminal();

std::string executable_path();
/// The executable or shared library that holds `address`; empty if not known.
std::string module_path(const void* address);
/// The shared libraries that the process has loaded.
std::vector<std::string> loaded_libraries();

/// `KILN_CACHE_DIR`, else `kiln` in the user's cache folder; nothing if the user has no home. It may not exist yet.
std::optional<std::string> cache_folder();

/// A shared library. It is never unloaded, since drivers and compilers do not survive that.
class Library {
 public:
  /// A bare name goes through the system's search. On failure `problem` says why, naming a missing dependency.
  static std::optional<Library> open(const std::string& path, std::string& problem);

  /// Null if there is no such symbol.
  void* find(const char* symbol) const;

  template <typename Function>
  bool find(const char* symbol, Function*& function) const {
    function = reinterpret_cast<Function*>(find(symbol));
    return function != nullptr;
  }

 private:
  explicit Library(void* handle) : handle_(handle) {}

  void* handle_;
};

/// A copy of some machine code, at the start of a page, that can be run and read but not written.
class ExecutableMemory {
 public:
  explicit ExecutableMemory(std::string_view code);
  ~ExecutableMemory();
  ExecutableMemory(const ExecutableMemory&) = delete;
  ExecutableMemory& operator=(const ExecutableMemory&) = delete;

  const std::byte* data() const { return data_; }

 private:
  std::byte* data_ = nullptr;
  std::size_t size_;
};

}  // namespace kiln::os
