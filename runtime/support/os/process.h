#pragma once

// Keeps Kiln sound when one thread calls `fork` or `exit` while others are inside it.
//
// A forked child has only the thread that forked, so a lock that another held would stay locked, over half-changed
// data. `exit` destroys static objects, the compilers' among them, while other threads run on.

#include <cstdint>
#include <mutex>

namespace kiln::os {

/// While one lives, another thread's `fork` waits. Its thread must not compile, wait for a thread that has none, or
/// call the application.
class NoFork {
 public:
  NoFork();
  ~NoFork();
  NoFork(const NoFork&) = delete;
  NoFork& operator=(const NoFork&) = delete;
};

/// A mutex that is free in every forked child, since its holder acts as a `NoFork`.
class Mutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

/// Put around each call to LLVM, NVRTC or hiprtc, whose locks and static objects Kiln cannot reach. Another thread's
/// `fork` or `exit` waits for the call to end.
class CompilerCall {
 public:
  CompilerCall();
  ~CompilerCall();
  CompilerCall(const CompilerCall&) = delete;
  CompilerCall& operator=(const CompilerCall&) = delete;
};

/// If another thread is in `exit`, sleeps until the process has ended. It returns after a few seconds all the same,
/// since a static destructor may be waiting for this thread.
void wait_out_exit();

/// 1 at first, and greater in each forked child than in its parent.
std::uint32_t fork_generation();

}  // namespace kiln::os
