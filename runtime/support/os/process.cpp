#include "runtime/support/os/process.h"

#ifndef _WIN32
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

namespace kiln::os {
namespace {

using Clock = std::chrono::steady_clock;

// Nothing here has a constructor, a destructor or a lock to be caught by a fork or an exit, so every wait polls.
template <typename Condition>
void sleep_while(const Condition& holds) {
  while (holds()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

/// A readers-writer lock: any number of threads may be inside, unless one has closed it. A thread may enter again
/// while it is inside.
template <typename Tag>
class Gate {
 public:
  static bool is_inside() { return depth > 0; }

  static void enter() {
    if (depth++ > 0) return;
    for (++threads_inside; closers > 0; ++threads_inside) {
      --threads_inside;
      sleep_while([] { return closers > 0; });
    }
  }

  static void leave() {
    if (--depth == 0) --threads_inside;
  }

  /// A thread that is inside does not wait for the others, which may be waiting for it.
  static void close() {
    ++closers;
    sleep_while([] { return !is_inside() && threads_inside > 0; });
  }

  static void open() { --closers; }

  static void open_in_child() {
    closers = 0;
    threads_inside = is_inside() ? 1 : 0;
  }

 private:
  static inline thread_local int depth = 0;
  static inline std::atomic<int> threads_inside = 0;
  static inline std::atomic<int> closers = 0;
};

// There are two, so that launches go on while a fork waits for a compile.
using Compilers = Gate<CompilerCall>;
using Locks = Gate<NoFork>;

std::atomic<std::uint32_t> generation = 1;
std::atomic<Clock::rep> end_of_patience = 0;  // for `wait_out_exit`; 0 until the process begins to exit
thread_local bool is_exiting = false;

// Windows has no fork, and stops the other threads before it runs a DLL's destructors.
#ifndef _WIN32

void before_fork() {
  Compilers::close();
  Locks::close();
}

void after_fork_in_parent() {
  Locks::open();
  Compilers::open();
}

void after_fork_in_child() {
  Locks::open_in_child();
  Compilers::open_in_child();
  end_of_patience = 0;
  ++generation;
}

void before_exit() {
  constexpr std::chrono::seconds patience(5);
  is_exiting = true;
  end_of_patience = Clock::time_point::max().time_since_epoch().count();
  Compilers::close();
  Compilers::open();
  end_of_patience = (Clock::now() + patience).time_since_epoch().count();
}

[[maybe_unused]] const bool kHasHooks = [] {
#ifdef __linux__
  // A compile that is under way registers destructors later than any `atexit` of Kiln's, and so they run earlier.
  // Only the exiting thread's own destructors come before them all.
  struct MainThread {
    ~MainThread() { before_exit(); }
  };
  if (syscall(SYS_gettid) == getpid()) {  // glibc 2.28, which the wheel is for, has no `gettid`.
    [[maybe_unused]] thread_local const MainThread main_thread;
  }
#endif
  return pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) == 0;
}();

#endif

bool must_wait_out_exit() { return !is_exiting && Clock::now().time_since_epoch().count() < end_of_patience; }

}  // namespace

NoFork::NoFork() { Locks::enter(); }

NoFork::~NoFork() { Locks::leave(); }

void Mutex::lock() {
  Locks::enter();
  mutex_.lock();
}

void Mutex::unlock() {
  mutex_.unlock();
  Locks::leave();
}

CompilerCall::CompilerCall() {
  const bool is_outermost = !Compilers::is_inside();
  for (Compilers::enter(); is_outermost && must_wait_out_exit(); Compilers::enter()) {
    Compilers::leave();
    wait_out_exit();
  }
#ifndef _WIN32
  // For an exit on another thread than the main one. Each time, so as to precede the destructors registered since.
  static_cast<void>(std::atexit(before_exit));
#endif
}

CompilerCall::~CompilerCall() { Compilers::leave(); }

void wait_out_exit() {
  if (!Compilers::is_inside()) sleep_while(must_wait_out_exit);
}

std::uint32_t fork_generation() { return generation; }

}  // namespace kiln::os
