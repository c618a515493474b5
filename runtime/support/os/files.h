#pragma once

// Files and folders, on POSIX and Windows alike. Paths are UTF-8. Failures throw `Error`, with the path and the cause.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::os {

std::string join(std::string_view folder, std::string_view name);
/// Empty for a bare name.
std::string folder_of(std::string_view path);
std::string file_name_of(std::string_view path);
/// Absolute, with links followed as far as the path exists.
std::string canonical(const std::string& path);
/// What a setting means now, for later use: `~` is the home folder, and a relative path starts at the working
/// directory. Empty stays empty.
std::string fixed_path(const std::string& setting);
std::string temporary_folder();

struct FileStatus {
  bool is_folder = false;
  std::uint64_t bytes = 0;
  std::int64_t modified = 0;      ///< nanoseconds since 1970
  bool others_can_write = false;  ///< Through its mode, or as its owner; root does not count. False on Windows.
};

/// Follows links. Nothing if the path cannot be reached.
std::optional<FileStatus> status(const std::string& path);
/// The names in a folder, sorted; none if it cannot be read.
std::vector<std::string> list_folder(const std::string& folder);

/// At most the first `limit` bytes.
std::string read_file(const std::string& path, std::uint64_t limit = UINT64_MAX);
/// Writes in place, so it also serves pipes and devices.
void write_file(const std::string& path, std::string_view bytes);
/// Writes `path` + `.XXXXXXXXXXXXXXXX.tmp` and renames it, so that a reader sees the old file or the new, whole.
void write_file_atomically(const std::string& path, std::string_view bytes);
/// Makes the folder and its parents. No other user can write to those that are new.
void make_folders(const std::string& folder);

// These say whether they succeeded, and do not throw.
bool can_write_in(const std::string& folder);
/// Removes a file or an empty folder.
bool remove(const std::string& path);
/// Sets the time of modification to now.
bool touch(const std::string& path);

/// An advisory lock on a file, which is made if need be. The system releases it if the process dies.
class FileLock {
 public:
  explicit FileLock(const std::string& path);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

  /// False if another holds it; throws if the file system has no locks.
  bool try_lock();

 private:
  std::intptr_t handle_;
};

}  // namespace kiln::os
