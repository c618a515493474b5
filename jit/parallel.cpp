#include "jit/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <optional>
#include <system_error>
#include <vector>

#include "runtime/support/os/os.h"

namespace kiln {

void in_parallel(std::size_t count, int threads, const std::function<void(std::size_t)>& work) {
  std::vector<std::exception_ptr> failures(count);
  std::atomic<std::size_t> next = 0;
  const auto take_turns = [&] {
    for (std::size_t i = next++; i < count; i = next++) {
      try {
        check_interrupt();
        work(i);
      } catch (...) {
        failures[i] = std::current_exception();
        next = count;
      }
    }
  };
  const auto help = [&, caller = Interruptible::current()] {
    std::optional<Interruptible> with_caller;
    if (caller != nullptr) with_caller.emplace([caller] { return caller->was_interrupted(); });
    take_turns();
  };
  std::vector<std::future<void>> helpers;  // Each one's destructor waits for its thread.
  const std::size_t wanted = std::min<std::size_t>(threads > 0 ? threads : os::processors(), count);
  try {
    while (helpers.size() + 1 < wanted) helpers.push_back(std::async(std::launch::async, help));
  } catch (const std::system_error&) {
    // The process may be at its limit of threads, and this one can do all the work.
  }
  take_turns();
  for (std::future<void>& helper : helpers) get_or_interrupt(helper);
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace kiln
