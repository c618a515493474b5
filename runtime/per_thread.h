#pragma once

#include <memory>

namespace kiln {

/// This thread's own `T`, or null once the thread is ending. It is on the heap, so that threads that never ask for it
/// do not carry it.
template <typename T>
T* per_thread() {
  thread_local T* own = nullptr;
  thread_local bool was_made = false;
  if (own != nullptr || was_made) return own;
  struct Holder {
    std::unique_ptr<T> value = std::make_unique_for_overwrite<T>();
    ~Holder() { own = nullptr; }
  };
  thread_local const Holder holder;
  was_made = true;
  return own = holder.value.get();
}

}  // namespace kiln
