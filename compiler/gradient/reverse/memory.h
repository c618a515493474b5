#pragma once

// What becomes of the forward kernel's tensors. One that it writes turns into scratch, which the rerun fills. Each
// active one gets a tensor of sums: the adjoint of a load updates it, and that of a store takes its cotangent from
// there. An output that needs no updates has its given gradient as its sums. If its stores overlap, the rerun notes
// which one is the last at each element.

#include <map>
#include <set>
#include <vector>

#include "compiler/gradient/analysis/overwrites.h"
#include "compiler/gradient/emitter.h"
#include "compiler/gradient/gradient.h"

namespace kiln::gradient {

class Adjoint;

class Memory {
 public:
  Memory(Adjoint& a, const Request& request);

  /// Declares the tensors, and adds what comes before the rerun.
  void begin();
  void end();
  /// Throws if the finished kernel, which reads these tensors, needs something that it cannot have.
  void refuse_what_is_missing(const ir::Kernel& kernel, const std::set<int>& read) const;

  void copy(const Op& access);
  void reverse(const Op& access);

  bool has_active_access(const Op& op) const;
  /// Whether a trip of the loop's adjoint may read sums that another writes.
  bool orders_trips(const Op& loop) const;
  /// Whether an old value is a load that gives zeros outside a new mask.
  bool is_zero_outside(Value value, Value mask);

 private:
  struct Roles {
    std::optional<int> passed;    ///< the parameter, for a tensor that is written
    std::optional<int> gradient;  ///< the parameter
    std::optional<int> sums;
    std::optional<int> writers;  ///< of each element, the number of its last write
  };

  void adopt_arguments();
  void declare(int tensor);
  void add_sums(int tensor);
  int base_of(int tensor) const;
  bool is_reshape(int tensor) const;
  bool clears_sums(const Op& write) const;
  Value number_of(const Op& write);
  Value missing(const Op& access, const std::string& message);
  Value load(const Op& op);
  Value logged(const Op& load);
  Values inside(const Op& access);

  Adjoint& a_;
  const Request& request_;
  const Overwrites overwrites_;
  std::vector<Roles> roles_;                   // by old tensor
  std::map<const Op*, int> logs_;              // by load
  std::map<int, NotDifferentiable> refusals_;  // by tensor that must not be read
};

}  // namespace kiln::gradient
