#pragma once

// What the portable half of this folder needs from the POSIX or the Windows half.

#include <cerrno>
#include <cstdio>
#include <string>
#include <string_view>

namespace kiln::os {

// These two are the portable half's own.
[[noreturn]] void fail_to(std::string_view action, const std::string& path, int error = errno);
/// False, with `errno` set, if it fails or `file` is null.
bool write_and_close(std::FILE* file, std::string_view bytes);

}  // namespace kiln::os

namespace kiln::os::native {

/// As `std::fopen` in mode `rb`, `wb` or `ab`, with a file that child processes do not inherit.
std::FILE* open(const std::string& path, const char* mode);
/// These set `errno` when they fail. `make_folder` also succeeds if the folder is there.
bool make_folder(const std::string& path);
bool can_write(const std::string& path);
/// A new file, open for writing, with the owner and permissions of `model`. At no time does it let in more than they
/// do.
std::FILE* create_like(const std::string& path, const std::string& model);
bool replace(const std::string& from, const std::string& to);
/// Empty if the path does not exist.
std::string real_path(const std::string& path);
/// The folder under which this user's programs keep their caches; empty if there is none.
std::string user_cache_folder();

}  // namespace kiln::os::native
