#include "runtime/support/interrupt.h"

#include <thread>
#include <utility>

#include "runtime/support/os/process.h"

namespace kiln {
namespace {

constexpr std::chrono::milliseconds kBetweenQuestions(50);

thread_local Interruptible* innermost = nullptr;

}  // namespace

Interruptible::Interruptible(std::function<bool()> should_stop)
    : should_stop_(std::move(should_stop)), outer_(std::exchange(innermost, this)) {}

Interruptible::~Interruptible() { innermost = outer_; }

const Interruptible* Interruptible::current() { return innermost; }

void check_interrupt() {
  Interruptible* const scope = innermost;
  if (scope == nullptr) return;
  if (!scope->was_interrupted_ && std::chrono::steady_clock::now() >= scope->next_question_) {
    scope->was_interrupted_ = scope->should_stop_();
    scope->next_question_ = std::chrono::steady_clock::now() + kBetweenQuestions;
  }
  if (scope->was_interrupted_) throw Interrupted();
}

void SlowMutex::lock() {
  while (holder_.exchange(os::fork_generation()) == os::fork_generation()) {
    check_interrupt();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace kiln
