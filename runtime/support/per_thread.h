#pragma once

#include <memory>

#ifdef __MINGW32__
#include <cxxabi.h>
extern "C" void* __dso_handle;
#endif

namespace kiln {

/// This thread's own `T`, or null once the thread is ending: a static object's destructor may still call a kernel.
/// It is on the heap, so that threads that never ask for it do not carry it.
template <typename T>
T* per_thread() {
  thread_local T* own = nullptr;
  thread_local bool was_made = false;
  if (own != nullptr || was_made) return own;
  own = std::make_unique_for_overwrite<T>().release();
  was_made = true;
  static constexpr auto destroy = [](void* value) {
    own = nullptr;
    was_made = true;
    delete static_cast<T*>(value);
  };
#ifdef __MINGW32__
  // MinGW frees a thread's variables before it runs their destructors, so the pointer must be kept elsewhere.
  abi::__cxa_thread_atexit(destroy, own, &__dso_handle);
#else
  thread_local const std::unique_ptr<void, void (*)(void*)> holder(own, destroy);
#endif
  return own;
}

}  // namespace kiln
