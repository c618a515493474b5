#pragma once

// Run-time control flow in SSA form: the variables and the exits of a block become the results of its op.

#include <functional>
#include <span>
#include <unordered_set>

#include "frontend/check/context.h"

namespace kiln::check {

/// The variables that some statements may assign.
class Assigned {
 public:
  Assigned(Context& context, std::span<const syntax::Statement> statements);
  Assigned(Context& context, const syntax::Statement& statement) : Assigned(context, {&statement, 1}) {}

  std::vector<ir::Value> values() const;
  std::vector<ir::Type> types() const;
  /// From the first of `values`.
  void set(const std::vector<ir::Value>& values) const;
  /// `before` is the values with which the trip began.
  void end_trip(const StaticValue& item, const std::vector<ir::Value>& before) const;

 private:
  void visit(const syntax::Statement& statement);
  void visit(const syntax::Expression& target);

  Context& context_;
  std::unordered_set<const Binding*> seen_;
  std::vector<Tile*> tiles_;
};

/// Runs both, for a run-time `condition` to choose between. Gives whether each is certain to take an exit.
std::pair<bool, bool> branch(Context& context, const Assigned& assigned, const Tile& condition,
                             const std::function<void()>& then, const std::function<void()>& otherwise);

/// Runs `rest`, which executes `statements`, where `stays` says that no exit from `first` on is taken.
void unless_left(Context& context, std::size_t first, const Tile& stays, std::span<const syntax::Statement> statements,
                 const std::function<void()>& rest);

/// Emits a `For` of at most `count` trips. `trip` takes the index and the values with which the trip begins.
void loop(Context& context, const Assigned& carried, const Tile& count,
          const std::function<void(const Tile&, const std::vector<ir::Value>&)>& trip);

}  // namespace kiln::check
