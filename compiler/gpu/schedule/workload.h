#pragma once

#include "compiler/gpu/plan/analysis.h"

namespace kiln::gpu {

/// What adds up over the ops that are run.
struct Amounts {
  double loaded_bytes = 0;
  double stored_bytes = 0;
  double rows = 0;            ///< the contiguous runs that are loaded or stored
  double operations = 0;      ///< on single elements, apart from products
  double row_reductions = 0;  ///< beside a product, as in a softmax
  double load_rounds = 0;     ///< how many times over it waits for memory, with no pipeline
};

/// Roughly what one iteration of a `parallel` does, for a class of sizes.
struct Workload : Amounts {
  std::vector<double> counts;    ///< of the `parallel`'s dimensions
  std::vector<double> products;  ///< how often each of `Demands::products` runs
  double footprint_bytes = 0;    ///< of all the tensors that the whole `parallel` reads or writes
  double most_trips = 0;         ///< of the loops that stand directly in the `parallel`

  double iterations() const;
};

/// The first `loops` loops of a `parallel` are shared out among `parts` iterations.
struct Sharing {
  int loops = 0;
  int parts = 1;
  bool is_nest = false;  ///< So are the loops in those.
};

/// A `parallel`'s workload as a function of the sizes. It needs no IR once it is made, and takes under a microsecond.
class WorkloadModel {
 public:
  WorkloadModel(const Analysis& analysis, const ir::Op& parallel);

  Workload at(const SizeClass& sizes, Sharing sharing = {}) const;

 private:
  class Builder;

  /// A region, which runs `share` times `trips` for each time that its parent does.
  struct Nest {
    std::size_t parent = 0;
    Expr trips = 0;
    double share = 1;
    bool may_be_shared = false;
    Amounts each;
  };
  struct Footprint {
    int element_bytes = 0;
    std::vector<Expr> extents;
  };

  Formula formula_;
  std::vector<Expr> counts_;
  std::vector<Nest> nests_;            // a parent before its children
  std::vector<std::size_t> products_;  // the nest of each
  std::vector<Footprint> tensors_;
};

}  // namespace kiln::gpu
