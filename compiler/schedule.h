#pragma once

#include <kiln/error.h>

#include <limits>
#include <string>
#include <vector>

#include "runtime/abi/variant.h"

namespace kiln {

inline constexpr int kMaxSplits = 2048;

/// How one `parallel` is carried out, apart from what it means. Every schedule gives the same answer, up to
/// rounding. The CPU reads only `splits` and `carry_across`.
struct ParallelSchedule {
  int warps = 4;              ///< that compute; a producer is extra
  int stages = 0;             ///< of each pipelined loop; 0 loads in place, and 1 brings the next trip's tiles into L2
  int cluster = 1;            ///< blocks that share the tiles they load
  int group = 1;              ///< rows of iterations that are walked together, so that they meet in the cache
  int scan_lanes = 0;         ///< lanes along a scan's axis; 0 leaves it to the compiler
  int resident = 1;           ///< blocks that must fit on one multiprocessor, which caps registers
  int splits = 1;             ///< split-K: blocks that share a loop's trips, whose results a later launch combines
  int wave = 0;               ///< stream-K: if not 0, only the tiles past whole waves of this many blocks are split
  int packed = 1;             ///< iterations that share a block, with a warp or a thread for each
  bool producer = false;      ///< warp specialisation: persistent blocks, each with a warp that only loads
  bool carry_across = false;  ///< One block runs a whole `across` chain, as a loop.
  bool lookahead = false;     ///< A trip's first product starts before the last one of the trip before.
  bool sliced = false;        ///< Large products pass through shared memory in slices along k.

  bool operator==(const ParallelSchedule&) const = default;
};

/// One entry for each `parallel`.
using Schedule = std::vector<ParallelSchedule>;

/// Short, and different for different schedules.
std::string to_string(const ParallelSchedule& schedule);
std::string to_string(const Schedule& schedule);

struct Proposal {
  ParallelSchedule schedule;
  double cost = 0;  ///< estimated seconds, comparable among the candidates of one kernel
};

/// For each `parallel`, the schedules worth trying, cheapest first. There is always one, but any may not fit.
using Proposals = std::vector<std::vector<Proposal>>;

/// One candidate's schedules, with all that their costs depend on but the sizes. One thread at a time may use it.
class PriceList {
 public:
  virtual ~PriceList() = default;

  /// It may leave out those that cost more than `most` seconds, even if that is all of them.
  virtual Proposals propose(const SizeClass& sizes, double most) const = 0;
  Proposals propose(const SizeClass& sizes) const { return propose(sizes, std::numeric_limits<double>::infinity()); }
};

/// This candidate, under this schedule, needs more than the target has. Another may fit.
class DoesNotFit : public Error {
 public:
  explicit DoesNotFit(const std::string& why, int parallel = 0) : Error(why), parallel(parallel) {}

  int parallel;  ///< the index of the one that does not
};

}  // namespace kiln
