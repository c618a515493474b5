#pragma once

#include "compiler/gpu/plan/analysis.h"

namespace kiln::gpu {

/// What one iteration of a `parallel` must hold, whatever the sizes.
struct Demands {
  std::int64_t largest_words = 0;  ///< the most 32-bit words that one op makes, apart from products and their operands
  bool is_aligned = true;          ///< Every large load can be done in vectors.
  bool moves_lone_elements = false;    ///< Some large tile is loaded or stored an element at a time.
  std::int64_t peak_words = 0;         ///< of all the tiles that are in use at once
  std::int64_t constant_words = 0;     ///< of the tiles that wait in registers throughout a loop of products
  std::int64_t strip_mined_bytes = 0;  ///< of the tiles that wait in shared memory for one strip-mined loop, at most
  std::int64_t exchanged_bytes = 0;  ///< of the largest tile that is likely to change its layout through shared memory
  std::int64_t chain_words = 0;      ///< of the totals that each tile passes on along its chains
  bool has_strip_mined_loop = false;
  bool multiplies_in_loop = false;
  bool folds_in_loop = false;  ///< One of the `parallel`'s own loops scans or reduces a tile in each trip.
  std::vector<const ir::Op*> products;
};

Demands estimate_demands(const Analysis& analysis, const ir::Op& parallel);

/// The 32-bit words that an op works on in registers, unless it is a product, a loop or a branch.
std::int64_t words_worked_on(const Analysis& analysis, const ir::Op& op);

}  // namespace kiln::gpu
