#pragma once

#include "compiler/gpu/schedule/cost.h"

namespace kiln::gpu {

inline constexpr int kMaxResident = 8;

/// The sizes at which a schedule is worth trying.
enum class Suits : std::uint8_t {
  Any,
  KnownSizes,      ///< With few chains a loop along each would leave the card idle.
  FewChains,       ///< With many, other blocks hide the wait for memory.
  LongChains,      ///< A ring along a chain has the trips to fill.
  FewIterations,   ///< With many, other blocks hide it, and so do the parts of a split loop.
  OneWave,         ///< Each iteration can have a multiprocessor to itself.
  SeveralWaves,    ///< There is a later block to prefetch for.
  ManyIterations,  ///< Blocks that share them still fill the card.
};

/// A schedule before its loops are split.
struct Option {
  ParallelSchedule schedule;
  CostModel cost;
  Suits suits = Suits::Any;
  int group_if_split = 1;  ///< The parts are one more dimension.
};

/// Those that differ only in their stages lie together, the deepest first. They refer to `machine` alone.
std::vector<Option> search_space(const Analysis& analysis, const ir::Op& parallel, const Target& target,
                                 const Machine& machine);

}  // namespace kiln::gpu
