#include "compiler/gpu/sim/races.h"

#include <algorithm>

namespace kiln::gpu::sim {

void Clock::learn(Actor actor, Time time) {
  if (actor >= times_.size()) times_.resize(actor + 1);
  times_[actor] = std::max(times_[actor], time);
}

void Clock::learn(const Clock& other) {
  if (other.actors() > actors()) times_.resize(other.actors());
  std::ranges::transform(other.times_, times_, times_.begin(), [](Time a, Time b) { return std::max(a, b); });
}

void SparseCells::find_page(std::uint64_t index) {
  latest_ = &pages_[index];
  latest_index_ = index;
}

}  // namespace kiln::gpu::sim
