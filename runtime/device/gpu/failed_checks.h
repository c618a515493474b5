#pragma once

#include <atomic>
#include <map>
#include <span>
#include <string>

#include "runtime/device/gpu/driver.h"
#include "runtime/support/os/process.h"

namespace kiln::driver {

/// How the host learns, with no synchronisation, that a kernel of one context has failed a `Check`. The kernel stores
/// the check's code to a word of pinned host memory, which each later launch or wait reads. The context must be
/// current.
class FailedChecks {
 public:
  explicit FailedChecks(Driver& driver) : driver_(driver) {}

  /// Learns the messages of an image that is being loaded. The first checks bring the word.
  void add(std::span<const Check> checks);

  /// What a kernel stores to. Nothing reads the word that is given for `is_ignored`.
  std::uint64_t address(bool is_ignored) const {
    return reinterpret_cast<std::uintptr_t>(words_ + (is_ignored ? 1 : 0));
  }

  /// Throws `Error`, once, if a check has failed.
  void report(void* stream) {
    const std::atomic<Bits>* word = words_.load(std::memory_order_acquire);
    if (word != nullptr && word->load(std::memory_order_relaxed) != 0) report_failure(stream);
  }

 private:
  void report_failure(void* stream);

  Driver& driver_;
  std::atomic<std::atomic<Bits>*> words_ = nullptr;  // never freed, as the code that stores to them is never unloaded
  os::Mutex mutex_;
  std::map<Bits, std::string> messages_;
};

}  // namespace kiln::driver
