#pragma once

// What the parts of a split loop hand on to later launches, for each kind of carried value.

#include <memory>

#include "compiler/ir/builder.h"
#include "compiler/passes/split_k.h"

namespace kiln::split {

/// A run of a loop's trips.
struct Share {
  ir::Value first{};
  ir::Value trips{};
};

/// The parts of each iteration of one `parallel`.
struct Parts {
  const ir::Op& parallel;
  ir::Value count{};
  int most = 1;
  ir::Value own{};  ///< the new index of the `parallel` that is being made

  /// The length of a table with a row for each part. An iteration's parts lie in consecutive rows.
  ir::Value rows(ir::Builder& host) const;
  ir::Value row(ir::Builder& builder, ir::Value part) const;
  /// The rows from that of part `first` to the last one, as `load_rows` takes them.
  std::vector<ir::Value> rows_from(ir::Builder& builder, ir::Value first) const;
  /// How many rows to read as one tile, if each has that many elements.
  int rows_at_once(std::int64_t elements) const;

  Share share(ir::Builder& builder, const ir::Op& loop) const;
  /// The same, for a copy of a nest of two loops. It cuts the inner one down to this part's trips.
  Share share_nest(ir::Builder& builder, ir::Op& outer) const;
};

/// Adds those trips of `loop`, and gives their results.
std::vector<ir::Value> run_share(ir::Builder& builder, const ir::Op& loop, Share share);

/// Gives one of a loop's own results its value.
void define(ir::Builder& builder, ir::Value result, ir::Value value);

/// Some of the carried values of one loop. It is made with the builder of the kernel's own body, to add its scratch.
class Partials {
 public:
  virtual ~Partials() = default;

  /// Sets the values from which this part's copy of the loop starts.
  virtual void start(ir::Builder& builder, ir::Op& loop, Share& share) = 0;
  virtual void store(ir::Builder& builder, const std::vector<ir::Value>& results) const = 0;
  /// Defines the results of the whole loop, in a later launch.
  virtual void combine(ir::Builder& builder) const = 0;
};

/// Those of recurrences, which need a launch before the loop's own.
class SeededPartials : public Partials {
 public:
  virtual void store_totals(ir::Builder& builder) const = 0;
};

std::unique_ptr<Partials> partials_of(ir::Builder& host, const Parts& parts, const ir::Op& loop, OpReduction reduction);
std::unique_ptr<Partials> partials_of(ir::Builder& host, const Parts& parts, const ir::Op& loop,
                                      const FnReduction& reduction);
std::unique_ptr<Partials> partials_of(ir::Builder& host, const Parts& parts, const ir::Op& loop,
                                      const OnlineSoftmax& softmax);
std::unique_ptr<SeededPartials> partials_of(ir::Builder& host, const Parts& parts, const ir::Op& loop,
                                            const std::vector<Recurrence>& recurrences);

/// Whether it writes or prints.
bool shows_outside(const ir::Op& op);

}  // namespace kiln::split
