#include "runtime/support/os/transaction.h"

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <random>

#include "runtime/support/fail.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/native.h"

namespace kiln::os {
namespace {

namespace fs = std::filesystem;

fs::path fs_path(const std::string& path) { return std::u8string(path.begin(), path.end()); }

/// `canonical`, also through a link to a file that is not there yet.
std::string destination_of(const std::string& path) {
  constexpr int most_links = 40;
  std::string place = canonical(path);
  for (int links = 0; links < most_links; ++links) {
    std::error_code not_a_link;
    const fs::path target = fs::read_symlink(fs_path(place), not_a_link);
    if (not_a_link) return place;
    const std::u8string next = (fs_path(folder_of(place)) / target).u8string();
    place = canonical({next.begin(), next.end()});
  }
  fail_to("write", path, ELOOP);
}

bool is_regular_file(const std::string& path) {
  std::error_code ignored;
  return fs::is_regular_file(fs_path(path), ignored);
}

}  // namespace

FileTransaction::~FileTransaction() {
  for (const Rename& rename : renames_) remove(rename.temporary);
}

void FileTransaction::add(const std::string& path, std::string bytes) {
  const std::optional<FileStatus> old = status(path);
  if (old && old->is_folder) fail_to("write", path, EISDIR);
  if (old && !native::can_write(path)) fail_to("write", path);
  // What has no size is a pipe, a device, or a file that somebody may have opened to read the result from.
  if (!old || old->bytes != 0) {
    const std::string destination = destination_of(path);
    std::random_device random;
    const std::string temporary = join(folder_of(destination), fmt::format(".kiln-{:08x}{:08x}", random(), random()));
    renames_.push_back({temporary, destination});
    std::FILE* file = old ? native::create_like(temporary, destination) : native::open(temporary, "wb");
    if (write_and_close(file, bytes)) return;
    if (file != nullptr || !old || (errno != EACCES && errno != EPERM && errno != EROFS)) fail_to("write", path);
    renames_.pop_back();  // The folder is not ours, or the file's owner cannot be kept.
  }
  overwrites_.push_back({path, std::move(bytes)});
}

// Renames come last, since they hardly fail. Pipes and devices come first, since they cannot be put back.
void FileTransaction::commit() {
  std::ranges::stable_partition(overwrites_, [](const Overwrite& some) { return !is_regular_file(some.path); });
  std::vector<Overwrite> undo;
  const auto overwrite = [&](const std::string& path, std::string_view bytes) {
    if (is_regular_file(path)) undo.push_back({path, read_file(path)});
    write_file(path, bytes);
  };
  try {
    for (const auto& [path, bytes] : overwrites_) overwrite(path, bytes);
    for (const auto& [temporary, path] : renames_) {
      // A file that is mounted by itself, as in a container, can only be overwritten.
      if (!native::replace(temporary, path)) overwrite(path, read_file(temporary));
    }
  } catch (const Error&) {
    for (const auto& [path, bytes] : undo) write_and_close(native::open(path, "wb"), bytes);
    throw;
  }
}

bool is_same_file(const std::string& a, const std::string& b) {
  std::error_code ignored;
  return fs::equivalent(fs_path(a), fs_path(b), ignored) || destination_of(a) == destination_of(b);
}

}  // namespace kiln::os
