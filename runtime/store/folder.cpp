#include "runtime/store/folder.h"

#include <algorithm>

#include "runtime/store/digest.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/files.h"

namespace kiln::store {
namespace {

constexpr std::size_t kDigestDigits = 2 * kDigestBytes;
constexpr std::uint64_t kMaxEntryBytes = std::uint64_t{1} << 28;

bool is_digest(std::string_view text) {
  return text.size() == kDigestDigits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

/// Whether `os::write_file_atomically` makes this name on the way to an entry's.
bool is_unfinished_entry_name(std::string_view name) {
  constexpr std::size_t added = std::string_view(".XXXXXXXXXXXXXXXX.tmp").size();
  return name.size() > added && name.ends_with(".tmp") && is_entry_name(name.substr(0, name.size() - added));
}

}  // namespace

bool is_entry_name(std::string_view name) {
  if (!is_digest(name.substr(0, kDigestDigits))) return false;
  const std::string_view suffix = name.substr(kDigestDigits);
  return suffix == kImageSuffix || suffix == kChoiceSuffix || suffix == kWarmedChoiceSuffix || suffix == kTuningSuffix;
}

Folder::Folder(std::string path, std::uint64_t capacity, bool trusted)
    : path_(std::move(path)), capacity_(capacity), trusted_(trusted) {}

bool Folder::check(const std::string& path) const {
  const std::optional<os::FileStatus> status = os::status(path);
  if (status && status->others_can_write && !trusted_) {
    fail("other users can write to {}, and cache entries are code; make it yours alone, or set KILN_CACHE_TRUST=1",
         path);
  }
  return status.has_value();
}

std::optional<std::string> Folder::read(const std::string& family, const std::string& name) {
  const std::string folder = os::join(path_, family);
  const std::string file = os::join(folder, name);
  if (!check(path_) || !check(folder) || !check(file)) return std::nullopt;
  try {
    std::string bytes = os::read_file(file, kMaxEntryBytes);
    os::touch(file);
    return bytes;
  } catch (const Error&) {
    return std::nullopt;  // Another process may have pruned it just now.
  }
}

void Folder::write(const std::string& family, const std::string& name, std::string_view bytes) {
  if (bytes.size() > capacity_)
    fail("an entry of {} bytes is over the cache's cap; raise KILN_CACHE_SIZE", bytes.size());
  const std::string folder = os::join(path_, family);
  if (check(path_)) check(folder);
  make_room(bytes.size());
  for (int attempts_left = 2;; --attempts_left) {
    try {
      os::make_folders(folder);
      return os::write_file_atomically(os::join(folder, name), bytes);
    } catch (const Error&) {
      // Pruning removes empty folders and unfinished files, perhaps from under this write.
      if (attempts_left == 0) throw;
    }
  }
}

std::vector<std::string> Folder::list(const std::string& family) {
  if (!check(path_)) return {};
  return os::list_folder(os::join(path_, family));
}

// Measuring costs a `stat` for each entry, so it is done only after each 1/64 of the cap is written. The eighth that
// pruning leaves free is for what this writer and seven others add in between.
void Folder::make_room(std::uint64_t bytes) {
  if (allowance_.fetch_sub(static_cast<std::int64_t>(bytes)) >= static_cast<std::int64_t>(bytes)) return;
  const std::uint64_t level = capacity_ - capacity_ / 8;
  prune(level - std::min(level, bytes));
  allowance_ = static_cast<std::int64_t>(capacity_ / 64);
}

std::vector<Folder::File> Folder::files() const {
  std::vector<File> files;
  for (const std::string& family : os::list_folder(path_)) {
    if (!is_digest(family)) continue;
    const std::string folder = os::join(path_, family);
    for (const std::string& name : os::list_folder(folder)) {
      if (!is_entry_name(name) && !is_unfinished_entry_name(name)) continue;
      const std::string path = os::join(folder, name);
      const std::optional<os::FileStatus> status = os::status(path);
      if (status && !status->is_folder) files.push_back({path, name, status->bytes, status->modified});
    }
  }
  std::ranges::stable_sort(files, {}, &File::used);
  return files;
}

std::vector<Folder::File> Folder::prune(std::uint64_t bytes) const {
  std::vector<File> all = files();
  // A search is dear to repeat, and its record is read only when an image has to be made again.
  std::ranges::stable_partition(all, [](const File& file) { return !file.name.ends_with(kTuningSuffix); });
  std::uint64_t total = 0;
  for (const File& file : all) total += file.bytes;

  std::vector<File> removed;
  for (File& file : all) {
    if (total <= bytes && bytes > 0) break;
    if (!os::remove(file.path) && os::status(file.path)) continue;
    os::remove(os::folder_of(file.path));  // only if that was its last file
    total -= file.bytes;
    removed.push_back(std::move(file));
  }
  return removed;
}

}  // namespace kiln::store
