#pragma once

#include <atomic>
#include <memory>
#include <type_traits>

namespace kiln {

/// What the lambda `make` gives, made on first use and kept for good. Use it in place of a function's `static`, which
/// is destroyed at exit while other threads may still read it, and whose guard a `fork` can leave locked. Threads that
/// come first together each call `make`, and all get one of the results.
template <typename Make>
auto& immortal(const Make& make) {
  static_assert(std::is_empty_v<Make>, "the lambda's type is all that tells one value from another");
  using Value = decltype(make());
  static std::atomic<Value*> kept = nullptr;
  Value* value = kept.load();
  if (value != nullptr) return *value;
  std::unique_ptr<Value> made(new Value(make()));  // NOLINT(modernize-make-unique): the value need not be movable
  return kept.compare_exchange_strong(value, made.get()) ? *made.release() : *value;
}

}  // namespace kiln
