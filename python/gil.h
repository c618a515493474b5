#pragma once

// Letting go of the GIL, in a way that survives Ctrl-C and the end of the interpreter.

#include <nanobind/nanobind.h>

#include <chrono>
#include <exception>
#include <thread>

#include "runtime/support/interrupt.h"

namespace kiln::python {

/// Calls `work`, which may run Python code or take the GIL. While it shuts down, CPython before 3.14 ends a daemon
/// thread that does so by unwinding its stack, which C++ does not survive. This puts the thread to sleep instead,
/// as 3.14 does.
template <typename Work>
auto surviving_shutdown(const Work& work) {
  try {
    return work();
  } catch (...) {
    if (std::current_exception()) throw;  // The unwinding of `pthread_exit` is no C++ exception.
    while (true) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

/// Releases the GIL while it lives.
class GilRelease {
 public:
  GilRelease() = default;
  ~GilRelease() { acquire(); }
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;

  /// Takes the GIL back for the length of `work`.
  template <typename Work>
  auto with_gil(const Work& work) {
    struct ReleaseAgain {
      ~ReleaseAgain() { PyEval_SaveThread(); }
    };
    acquire();
    const ReleaseAgain release_again;
    return surviving_shutdown(work);
  }

 private:
  void acquire() {
    surviving_shutdown([this] { PyEval_RestoreThread(state_); });
  }

  PyThreadState* state_ = PyEval_SaveThread();
};

/// Calls `work(GilRelease&)`. Meanwhile Python's signal handlers run, and one that raises, as Ctrl-C's does, stops it.
template <typename Work>
auto without_gil(const Work& work) {
  try {
    GilRelease released;
    const Interruptible interruptible([&] { return released.with_gil(PyErr_CheckSignals) != 0; });
    return work(released);
  } catch (...) {
    if (PyErr_Occurred() != nullptr) nanobind::raise_python_error();
    throw;
  }
}

}  // namespace kiln::python
