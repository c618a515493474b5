#pragma once

// The reverse sweep. The adjoint of a region runs the region again, without its stores, and then applies a rule to each
// op from the last to the first. The rules are in rules.cpp, folds.cpp, scans.cpp, control.cpp and memory.cpp.

#include <map>
#include <unordered_map>
#include <vector>

#include "compiler/gradient/analysis/activity.h"
#include "compiler/gradient/analysis/places.h"
#include "compiler/gradient/passes.h"
#include "compiler/gradient/reverse/cotangent.h"
#include "compiler/gradient/reverse/history.h"
#include "compiler/gradient/reverse/memory.h"
#include "compiler/gradient/reverse/saved_outputs.h"

namespace kiln::gradient {

/// Of each loop whose adjoint reads values that it carried: those values.
using HistoryNeeds = std::map<const Op*, std::set<Value>>;

class Adjoint : public Copier {
 public:
  /// Why an op of the forward kernel is being copied.
  enum class Purpose : std::uint8_t {
    Rerun,   ///< to fill the forward kernel's scratch again
    Replay,  ///< for its results
    Record,  ///< for its results and whatever its own adjoint needs
  };

  Adjoint(const Places& places, const Activity& activity, const Request& request, const HistoryNeeds& needs);

  const Places& places;
  const Activity& activity;
  const HistoryNeeds& needs;
  Derivation derivation;  ///< all but its kernel
  Memory memory;
  SavedOutputs saved_outputs{*this};

  Purpose purpose = Purpose::Rerun;
  Value iteration{};   ///< the number of the running one
  Value iterations{};  ///< of its `parallel`
  std::map<const Op*, History> histories;
  /// For loops that `needs` lacks: tables that nothing fills, each for a carried value. A live load of one shows a
  /// need.
  std::map<int, Value> unfilled_tables;
  std::map<const Op*, Values> prefixes;  ///< of a scan: what comes before each position
  /// Of a scan with `across`: the tables in which the rerun leaves what comes before each tile.
  std::map<const Op*, std::vector<int>> first_prefixes;

  void copy(const Op& op) override;
  Values copy_for(Purpose why, const Region& region, const Values& arguments);
  /// Applies the rules, once the region has been recorded and the cotangents of its yields added.
  void reverse(const Region& region);
  ir::Kernel derive();

  /// Of an old value: whether it takes a cotangent.
  bool wants(Value value) const { return activity.is_active(value) && is_float(old.type_of(value).dtype); }
  void add(Value value, Cotangent g);
  /// Nothing stands for zeros.
  std::optional<Cotangent> take(Value value);
  ir::Type cotangent_type(Value value) const { return {widened(old.type_of(value).dtype), e.shape_of((*this)[value])}; }
  /// Scratch with rows of that type, of which each iteration has its own.
  int add_private_table(std::string_view name, const Values& rows, const ir::Type& tile);

 private:
  void for_each_iteration(const Op& parallel, const std::function<void(const Values&)>& body);

  std::unordered_map<Value, Cotangent> cotangents_;
};

void reverse_pure(Adjoint& a, const Op& op, const Cotangent& g);
void record_scan(Adjoint& a, const Op& scan);
void reverse_fold(Adjoint& a, const Op& fold);
void record_loop(Adjoint& a, const Op& loop);
void reverse_loop(Adjoint& a, const Op& loop);
void reverse_branch(Adjoint& a, const Op& branch);

}  // namespace kiln::gradient
