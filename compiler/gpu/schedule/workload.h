#pragma once

#include "compiler/gpu/plan/analysis.h"

namespace kiln::gpu {

/// Roughly what one iteration of a `parallel` does, for a class of sizes.
struct Workload {
  std::vector<double> counts;  ///< of the `parallel`'s dimensions
  double loaded_bytes = 0;
  double stored_bytes = 0;
  double footprint_bytes = 0;      ///< of all the tensors that the whole `parallel` reads or writes
  double rows = 0;                 ///< the contiguous runs that are loaded or stored
  double operations = 0;           ///< on single elements, apart from products
  double load_rounds = 0;          ///< how many times over it waits for memory, with no pipeline
  std::int64_t largest_words = 0;  ///< the most 32-bit words that one op makes, apart from products and their operands
  bool is_aligned = true;          ///< Every large load can be done in vectors.
  bool moves_lone_elements = false;    ///< Some large tile is loaded or stored an element at a time.
  std::int64_t peak_words = 0;         ///< of all the tiles that are in use at once
  std::int64_t constant_words = 0;     ///< of the tiles that wait in registers throughout a loop of products
  std::int64_t strip_mined_bytes = 0;  ///< of the tiles that wait in shared memory for one strip-mined loop, at most
  std::int64_t exchanged_bytes = 0;  ///< of the largest tile that is likely to change its layout through shared memory
  std::int64_t chain_words = 0;      ///< of the totals that each tile passes on along its chains
  bool has_strip_mined_loop = false;
  double most_trips = 0;                                   ///< of the loops that stand directly in the `parallel`
  int split_reductions = 0;                                ///< each of which takes another launch
  std::vector<std::pair<const ir::Op*, double>> products;  ///< and how often each runs

  double iterations() const;
};

/// The first `loops` loops of a `parallel` are shared out among `parts` iterations.
struct Sharing {
  int loops = 0;
  int parts = 1;
};

Workload estimate_workload(const Analysis& analysis, const ir::Op& parallel, const SizeClass& sizes,
                           Sharing sharing = {});

}  // namespace kiln::gpu
