#pragma once

// What the portable half of this folder needs from the POSIX or the Windows half.

#include <cstdio>
#include <string>

namespace kiln::os::native {

/// As `std::fopen` in mode `rb`, `wb` or `ab`, with a file that child processes do not inherit.
std::FILE* open(const std::string& path, const char* mode);
/// These set `errno` when they fail. `make_folder` also succeeds if the folder is there.
bool make_folder(const std::string& path);
bool replace(const std::string& from, const std::string& to);
/// Empty if the path does not exist.
std::string real_path(const std::string& path);
/// The folder under which this user's programs keep their caches; empty if there is none.
std::string user_cache_folder();

}  // namespace kiln::os::native
