#pragma once

#include <kiln/error.h>

#include <string>
#include <vector>

namespace kiln {

/// How one `parallel` block is carried out, apart from what it means. Every schedule gives the same answer, up to
/// rounding. The CPU reads only `carry_across`.
struct BlockSchedule {
  int warps = 4;              ///< that compute; a producer is extra
  int stages = 0;             ///< of each pipelined loop; 0 loads in place, and 1 brings the next trip's tiles into L2
  int cluster = 1;            ///< blocks that share the tiles they load
  int group = 1;              ///< rows of iterations that are walked together, so that they meet in the cache
  int scan_lanes = 0;         ///< lanes along a scan's axis; 0 leaves it to the compiler
  int resident = 1;           ///< blocks that must fit on one multiprocessor, which caps registers
  int splits = 1;             ///< Blocks that share a loop's sum, which a second launch adds up in order.
  bool producer = false;      ///< Persistent blocks, each with a warp that only loads.
  bool carry_across = false;  ///< One iteration runs a whole `across` chain, as a loop.
  bool sliced = false;        ///< Large products pass through shared memory in slices of their depth.

  bool operator==(const BlockSchedule&) const = default;
};

/// One entry for each `parallel` block.
using Schedule = std::vector<BlockSchedule>;

/// Short, and different for different schedules.
std::string to_string(const BlockSchedule& schedule);
std::string to_string(const Schedule& schedule);

struct Proposal {
  Schedule schedule;
  double cost = 0;  ///< estimated seconds, comparable among the candidates of one kernel
};

/// This candidate, under this schedule, needs more than the target has. Another may fit.
class DoesNotFit : public Error {
 public:
  using Error::Error;
};

}  // namespace kiln
