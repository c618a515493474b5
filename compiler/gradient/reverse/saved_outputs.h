#pragma once

// Outputs of the forward call that the backward kernel is given. What they hold is loaded, and not worked out again.

#include <map>
#include <optional>

#include "compiler/gradient/emitter.h"

namespace kiln::gradient {

class Adjoint;

class SavedOutputs {
 public:
  explicit SavedOutputs(Adjoint& a) : a_(a) {}

  /// `write` is the only one of a tensor, whose final state is the new tensor `output`.
  void offer(const Op& write, int output);

  /// Where an output holds a result of the op, loads it from there.
  void reload_results(const Op& op);
  /// The same for what comes before each position of a scan along a whole tensor, which is `first` at its start.
  std::optional<Value> reload_prefix(const Op& scan, std::size_t item, Value first);

 private:
  struct Saved {
    const Op* store = nullptr;
    int output = 0;
  };

  bool is_used_only_there(Value value, const Op& store) const;
  bool is_zero_elsewhere(Value value, const Op& store) const;
  Place place_from_indices(const Op& store);

  Adjoint& a_;
  std::map<Value, Saved> saved_;
};

}  // namespace kiln::gradient
