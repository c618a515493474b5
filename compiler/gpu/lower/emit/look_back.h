#pragma once

// How the blocks of an `across` scan learn what comes before them, in one pass and with the same bits on every run.
//
// Write a tile's place in its chain in digits of one radix. Level 0 holds the total of each tile, level 1 of each
// radix tiles, and so on; the last tile of a group publishes the group's total. A tile then combines, from each level,
// as many totals as its digit there. Which totals, and in what order, depends only on its place, and no total waits
// for a prefix, so nothing is serial but the top level, which holds running totals and is seldom stepped.
//
// A published word is 32 bits of value beside a flag, in one atomic store, so no fence is needed.

#include "compiler/gpu/lower/emit/collective.h"

namespace kiln::gpu {

struct ChainLink {
  Reg table{};   ///< the address of the zeroed table of all chains
  Reg chain{};   ///< `i32`: which chain
  Reg place{};   ///< `i32`: how many tiles come before this one; their blocks have all started
  Reg length{};  ///< `i32`: the tiles in a chain
};

/// A chain of n tiles needs 2 n + `kSpareEntries` entries in the table.
inline constexpr int kSpareEntries = 8;
std::int64_t entry_bytes(const Layout& totals, const std::vector<DType>& types);

/// Publishes the totals, none of them empty, and gives the combination of the tiles before this one, which is
/// arbitrary for the first.
PartialTile look_back(const Monoid& monoid, const PartialTile& own_totals, const ChainLink& link);

}  // namespace kiln::gpu
