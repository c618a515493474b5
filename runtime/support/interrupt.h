#pragma once

// Stopping long work early, for an application that handles Ctrl-C itself, as Python does.

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <future>

namespace kiln {

/// Unwinds to whoever made the `Interruptible`. It is no `Error`, so nothing on the way takes it for a failure.
struct Interrupted {};

/// While it lives, long work on this thread calls `should_stop` a few times a second.
class Interruptible {
 public:
  explicit Interruptible(std::function<bool()> should_stop);
  ~Interruptible();
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;

  /// This thread's innermost, or null.
  static const Interruptible* current();
  /// Any thread may ask.
  bool was_interrupted() const { return was_interrupted_; }

 private:
  friend void check_interrupt();

  std::function<bool()> should_stop_;
  Interruptible* outer_;
  std::chrono::steady_clock::time_point next_question_;
  std::atomic<bool> was_interrupted_ = false;
};

/// Throws `Interrupted` if this thread's work should stop. Never call it under an `os::Mutex`.
void check_interrupt();

/// `result.get()`, or `Interrupted` sooner.
template <typename T>
T get_or_interrupt(std::future<T>& result) {
  while (result.wait_for(std::chrono::milliseconds(20)) == std::future_status::timeout) check_interrupt();
  return result.get();
}

/// A mutex to hold while compiling or waiting for a server. A wait for it can be interrupted. A fork does not wait for
/// it and finds it free in the child, so its holder changes what it guards by single assignments, or under
/// `os::NoFork`.
class SlowMutex {
 public:
  void lock();
  void unlock() { holder_ = 0; }

 private:
  std::atomic<std::uint32_t> holder_ = 0;  ///< its `os::fork_generation()`
};

}  // namespace kiln
