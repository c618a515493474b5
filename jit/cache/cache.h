#pragma once

#include <kiln/kiln.h>

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <set>

#include "jit/cache/shared_tier.h"
#include "runtime/store/records.h"

namespace kiln {

/// The disk and then the shared server. It can only help: a bad entry is a miss, and a tier's fault is one warning.
class Cache {
 public:
  /// If `faults_throw`, a tier's fault is an `Error` instead, for those whose whole job is to fill the cache.
  Cache(const JitOptions& options, bool faults_throw);

  /// For each of the three kinds of entry. What it gives is valid for its own signature.
  template <typename Entry>
  std::optional<Entry> read(const std::string& family, const std::string& name);

  /// Every entry of a family whose name has this suffix.
  template <typename Entry>
  std::vector<Entry> read_all(const std::string& family, std::string_view suffix) {
    std::vector<Entry> entries;
    for (const std::string& name : list(family, suffix)) {
      if (auto entry = read<Entry>(family, name)) entries.push_back(std::move(*entry));
    }
    return entries;
  }

  void write(const std::string& family, const std::string& name, std::string_view bytes);

  /// Calls `work`. If another machine is at work on `name`, it first waits for that one, for a bounded time.
  void with_lease(const std::string& name, const std::function<void()>& work);

 private:
  /// `accept` throws `Error` for bytes that will not do. Gives whether it accepted any.
  bool fetch(const std::string& family, const std::string& name, const std::function<void(std::string_view)>& accept);
  std::set<std::string> list(const std::string& family, std::string_view suffix);
  void on_disk(const std::function<void(store::Tier&)>& action);
  void on_server(const std::function<void(SharedTier&)>& action);

  bool faults_throw_;
  std::unique_ptr<store::Tier> disk_;
  std::unique_ptr<SharedTier> server_;
  std::atomic<bool> server_failed_ = false;  ///< It is then left alone, so that it costs one wait.
};

}  // namespace kiln
