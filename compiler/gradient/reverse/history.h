#pragma once

// The values that a loop carried into each trip, kept in scratch for its adjoint, with checkpoints where all of them
// would outgrow the inputs.
//
// With checkpoints, a trip's number is written in a radix, and its row is its last digit that is not 0, together with
// that digit's level. Later trips overwrite the rows of the lower levels. So before the adjoint enters a segment of
// `radix` trips, the loop is replayed from the nearest row that is still good. Each level costs one more forward pass.

#include <functional>
#include <optional>
#include <vector>

#include "compiler/gradient/emitter.h"

namespace kiln::gradient {

class Adjoint;

class History {
 public:
  /// Copies the loop, with whatever its adjoint needs.
  History(Adjoint& a, const Op& loop);

  /// The values with which a trip began.
  Values carried_into(Value trip) const;
  /// A loop over the trips, from the last unless `in_any_order`. `body` takes a trip's number.
  Values walk_back(const Values& inits, bool in_any_order, const Emitter::Trip& body) const;

 private:
  void add_tables();
  std::int64_t bytes_moved() const;
  /// Runs the trips from `first` to `end`, and keeps what they begin with.
  Values advance(Value first, Value end, const Values& carried) const;
  void keep(Value row, const Values& carried) const;
  /// `of_level` for the highest level whose lower digits are all 0 in `trip`.
  Value at_level_of(Value trip, const std::function<Value(int level)>& of_level) const;
  Value row_of(Value trip) const;
  std::int64_t radix() const { return std::int64_t{1} << digit_bits_; }

  Adjoint& a_;
  const Op& loop_;
  int levels_ = 0;  // none if the adjoint reads no carried value
  int digit_bits_ = 0;
  std::vector<int> tables_;
  Value trips_{};
};

}  // namespace kiln::gradient
