#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/launch/variant_source.h"
#include "runtime/support/interrupt.h"
#include "runtime/support/os/process.h"

namespace kiln {

/// Code by key, for one kernel. Finding a key that is there takes no lock and writes nothing, so threads that launch
/// at once do not slow each other. Nothing is ever removed.
class VariantTable {
 public:
  using Key = std::span<const std::uint64_t>;

  /// Calls `make` if the key has no code yet. Threads that want the same key wait for it; others do not.
  template <typename Make>
  const Runnable& get(Key key, const Make& make) {
    Entry* entry = find(key);
    if (entry == nullptr) entry = &insert(key);
    if (!entry->is_ready.load(std::memory_order_acquire)) {
      const std::scoped_lock lock(entry->making);
      if (!entry->is_ready.load(std::memory_order_relaxed)) entry->code = make();
      entry->is_ready.store(true, std::memory_order_release);
    }
    return *entry->code;
  }

 private:
  struct Entry {
    std::vector<std::uint64_t> key;
    SlowMutex making;
    std::atomic<bool> is_ready = false;
    std::shared_ptr<const Runnable> code;
  };
  /// Open addressing, a power of two long and at most half full.
  using Slots = std::vector<std::atomic<Entry*>>;

  static std::atomic<Entry*>& slot_for(Slots& slots, Key key, Entry*& found);
  Entry* find(Key key) const;
  Entry& insert(Key key);

  std::atomic<Slots*> slots_ = nullptr;
  os::Mutex inserting_;
  std::vector<std::unique_ptr<Entry>> entries_;
  std::vector<std::unique_ptr<Slots>> generations_;  ///< Outgrown ones are kept, as a reader may still be in them.
};

}  // namespace kiln
