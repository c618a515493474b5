#pragma once

// Finds races by vector clocks, so that one run speaks for every order in which the hardware might have done the work.
//
// An *actor* is a thread or a stream of asynchronous work, and stamps each access with its own time. A warp's clock
// holds, for each actor, the latest time that is known to come before the warp's next instruction. Asynchronous work is
// known of only through the wait that completes it, so to every other access it seems to end as late as it may.

#include <array>
#include <cstdint>
#include <unordered_map>
#include <vector>

namespace kiln::gpu::sim {

using Actor = std::uint32_t;
using Time = std::int32_t;

class Clock {
 public:
  void reset(std::size_t actors) { times_.assign(actors, 0); }
  void add_actor() { times_.push_back(0); }
  std::size_t actors() const { return times_.size(); }
  Time operator[](Actor actor) const { return times_[actor]; }

  void learn(Actor actor, Time time);
  void learn(const Clock& other);

 private:
  std::vector<Time> times_;
};

/// One access. A time of 0 means none.
class Stamp {
 public:
  /// The time of an access that has not ended, which nothing comes after.
  static constexpr Time kNever = (1 << 27) - 1;
  static constexpr std::uint32_t kMostSteps = 1 << 22;

  Stamp() = default;
  Stamp(Actor actor, Time time, std::uint32_t step)
      : bits_(std::uint64_t{actor} << 49 | std::uint64_t{step} << 27 | static_cast<std::uint64_t>(time)) {}

  Actor actor() const { return static_cast<Actor>(bits_ >> 49); }
  std::uint32_t step() const { return static_cast<std::uint32_t>(bits_ >> 27) % kMostSteps; }
  Time time() const { return static_cast<Time>(bits_ & kNever); }
  bool exists() const { return time() != 0; }

 private:
  std::uint64_t bits_ = 0;
};

/// What a thread knows.
struct Viewpoint {
  const Clock& clock;
  Actor thread;

  bool follows(Stamp stamp) const {
    return stamp.time() <= clock[stamp.actor()] || (stamp.actor() == thread && stamp.time() != Stamp::kNever);
  }
};

/// The accesses to one granule of memory that a later one might race with.
struct Cell {
  Stamp writer;
  /// Two that are unordered, of different warps where there are such, are enough: no writer is in both their warps.
  std::array<Stamp, 2> readers;

  void add_reader(Stamp stamp, const Viewpoint& viewpoint, Actor wave_width) {
    const auto is_superseded = [&](Stamp old) { return old.actor() == stamp.actor() || viewpoint.follows(old); };
    if (is_superseded(readers[0])) {
      readers[0] = stamp;
    } else if ((readers[0].actor() ^ stamp.actor()) >= wave_width || is_superseded(readers[1])) {
      readers[1] = stamp;
    }
  }
};

/// Cells for the few granules of a large memory that are touched.
class SparseCells {
 public:
  Cell& operator[](std::uint64_t granule) {
    if (latest_ == nullptr || granule / kPageCells != latest_index_) find_page(granule / kPageCells);
    return (*latest_)[granule % kPageCells];
  }

 private:
  static constexpr std::size_t kPageCells = 16;
  using Page = std::array<Cell, kPageCells>;

  void find_page(std::uint64_t index);

  std::unordered_map<std::uint64_t, Page> pages_;
  Page* latest_ = nullptr;
  std::uint64_t latest_index_ = 0;
};

}  // namespace kiln::gpu::sim
