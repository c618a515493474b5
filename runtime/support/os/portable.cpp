// The parts of this folder's interface that are the same on every system.

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <random>
#include <system_error>

#include "runtime/support/fail.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/native.h"
#include "runtime/support/os/os.h"

namespace kiln::os {
namespace {

constexpr std::string_view kSeparators = kWindows ? "/\\" : "/";

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};

}  // namespace

void fail_to(std::string_view action, const std::string& path, int error) {
  fail("cannot {} {}: {}", action, path, std::generic_category().message(error));
}

bool write_and_close(std::FILE* file, std::string_view bytes) {
  if (file == nullptr) return false;
  const bool written = bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size();
  return std::fclose(file) == 0 && written;
}

namespace {

/// A shell leaves `~` as it is in quotes, and so do Dockerfiles and `.env` files.
bool starts_at_home(std::string_view path) { return path.substr(0, path.find_first_of(kSeparators)) == "~"; }

std::string with_home(const std::string& path) {
  const std::optional<std::string> home = environment(kWindows ? "USERPROFILE" : "HOME");
  return home && starts_at_home(path) ? *home + path.substr(1) : path;
}

}  // namespace

std::string fixed_path(const std::string& setting) {
  const std::string path = with_home(setting);
  if (starts_at_home(path)) fail("{} is in the home folder, and this process has none; give the whole path", path);
  const bool is_absolute = path.find_first_of(kSeparators) == 0 || (kWindows && path.find(':') == 1);
  return path.empty() || is_absolute ? path : join(canonical("."), path);
}

std::vector<std::string> environment_paths(const char* name) {
  const std::string value = environment(name).value_or("");
  std::vector<std::string> paths;
  for (std::size_t start = 0; start < value.size();) {
    const std::size_t end = std::min(value.find(kWindows ? ';' : ':', start), value.size());
    if (end > start) paths.push_back(with_home(value.substr(start, end - start)));
    start = end + 1;
  }
  return paths;
}

std::optional<std::string> cache_folder() {
  if (auto chosen = environment("KILN_CACHE_DIR")) return fixed_path(*chosen);
  const std::string parent = native::user_cache_folder();
  if (parent.empty()) return std::nullopt;
  return join(parent, "kiln");
}

std::string join(std::string_view folder, std::string_view name) {
  const bool needs_separator = !folder.empty() && kSeparators.find(folder.back()) == std::string_view::npos;
  return fmt::format("{}{}{}", folder, needs_separator ? "/" : "", name);
}

std::string folder_of(std::string_view path) {
  const std::size_t last = path.find_last_of(kSeparators);
  if (last == std::string_view::npos) return {};
  const bool is_root = last == 0 || (kWindows && path[last - 1] == ':');
  return std::string(path.substr(0, is_root ? last + 1 : last));
}

std::string file_name_of(std::string_view path) { return std::string(path.substr(path.find_last_of(kSeparators) + 1)); }

std::string canonical(const std::string& path) {
  if (std::string real = native::real_path(path.empty() ? "." : path); !real.empty()) return real;
  const std::string folder = folder_of(path);
  return folder == path ? path : join(canonical(folder), file_name_of(path));
}

std::string read_file(const std::string& path, std::uint64_t limit) {
  const std::unique_ptr<std::FILE, CloseFile> file(native::open(path, "rb"));
  if (!file) fail_to("read", path);
  std::string bytes;
  std::array<char, 16384> chunk = {};
  while (bytes.size() < limit && std::feof(file.get()) == 0) {
    const auto wanted = static_cast<std::size_t>(std::min<std::uint64_t>(chunk.size(), limit - bytes.size()));
    bytes.append(chunk.data(), std::fread(chunk.data(), 1, wanted, file.get()));
    if (std::ferror(file.get()) != 0) fail_to("read", path);
  }
  return bytes;
}

void write_file(const std::string& path, std::string_view bytes) {
  if (!write_and_close(native::open(path, "wb"), bytes)) fail_to("write", path);
}

void write_file_atomically(const std::string& path, std::string_view bytes) {
  std::random_device random;  // a process id would not do: machines and containers share folders
  const std::string temporary = fmt::format("{}.{:08x}{:08x}.tmp", path, random(), random());
  if (write_and_close(native::open(temporary, "wb"), bytes) && native::replace(temporary, path)) return;
  const int error = errno;
  remove(temporary);
  fail_to("write", path, error);
}

void make_folders(const std::string& folder) {
  if (folder.empty() || native::make_folder(folder)) return;
  const std::string parent = folder_of(folder);
  if (errno == ENOENT && parent != folder) {
    make_folders(parent);
    if (native::make_folder(folder)) return;
  }
  fail_to("make the folder", folder);
}

}  // namespace kiln::os
