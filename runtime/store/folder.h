#pragma once

#include <atomic>
#include <cstdint>

#include "runtime/store/tier.h"

namespace kiln::store {

/// The cache on disk: a folder for each family and a file for each entry, written by rename. It takes no locks, so any
/// number of processes may share it and any of them may die.
class Folder : public Tier {
 public:
  struct File {
    std::string path;
    std::string name;
    std::uint64_t bytes = 0;
    std::int64_t used = 0;  ///< nanoseconds since 1970
  };

  /// Unless `trusted`, what other users can write is refused.
  Folder(std::string path, std::uint64_t capacity, bool trusted);

  std::optional<std::string> read(const std::string& family, const std::string& name) override;
  void write(const std::string& family, const std::string& name, std::string_view bytes) override;
  std::vector<std::string> list(const std::string& family) override;

  const std::string& path() const { return path_; }
  std::uint64_t capacity() const { return capacity_; }

  /// Every file that Kiln wrote here, those left unfinished too, least recently used first.
  std::vector<File> files() const;
  /// Removes the least recently used files, tuning entries last, until at most `bytes` are left, and gives those that
  /// it removed.
  std::vector<File> prune(std::uint64_t bytes) const;

 private:
  /// Whether `path` exists. Throws if it cannot be trusted.
  bool check(const std::string& path) const;
  void make_room(std::uint64_t bytes);

  std::string path_;
  std::uint64_t capacity_;
  bool trusted_;
  std::atomic<std::int64_t> allowance_ = 0;  ///< what may be written before the folder is measured again
};

/// Whether `name` is that of a finished entry.
bool is_entry_name(std::string_view name);

}  // namespace kiln::store
