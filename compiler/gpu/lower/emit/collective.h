#pragma once

// Reductions and scans over a tile in any layout. Both go through the axis's bits from the lowest up, so the order of
// the elements is kept and the operator need not commute.

#include <functional>
#include <optional>

#include "compiler/gpu/lower/emit/tile.h"

namespace kiln::gpu {

/// What some run of elements combines to. An operator may have no identity, so a run says whether it holds any.
struct Partial {
  Regs values;
  Reg present{};
};

struct PartialTile {
  Layout layout;
  std::vector<Partial> partials;

  const Partial& at(Element element) const { return partials[layout.register_of(element)]; }
};

/// Those of each partial, one after another.
Regs values_of(const PartialTile& tile);

class Monoid {
 public:
  using Operator = std::function<Regs(const Regs& earlier, const Regs& later)>;

  /// `identity`, if it is known, saves keeping track of which runs are empty.
  Monoid(Emitter& e, Operator apply, std::optional<Regs> identity, bool commutes)
      : e_(e), apply_(std::move(apply)), identity_(std::move(identity)), commutes_(commutes) {}

  Emitter& emitter() const { return e_; }
  bool commutes() const { return commutes_; }
  bool has_identity() const { return identity_.has_value(); }
  Partial of(Regs values) const { return {std::move(values), e_.boolean(true)}; }
  Partial combine(const Partial& earlier, const Partial& later) const;
  Partial select(Reg condition, const Partial& a, const Partial& b) const;
  /// Empty where the condition is false. If there is an identity, it then holds that.
  Partial keep_if(Reg condition, const Partial& partial) const;
  Partial empty_like(const Partial& partial) const { return {partial.values, e_.boolean(false)}; }

 private:
  Emitter& e_;
  Operator apply_;
  std::optional<Regs> identity_;
  bool commutes_;
};

/// Moves each component to another layout with `move`, which is `convert` or `exchange`.
PartialTile move_partials(Emitter& e, const PartialTile& tile, const Layout& to,
                          RegisterTile (*move)(Emitter&, const RegisterTile&, const Layout&));

/// Combines along the element bits `axis`. If no warp bit is among them, every thread that held a part of a result has
/// all of it. No partial may be empty before one that is not.
PartialTile reduce(const Monoid& monoid, PartialTile tile, Element axis);

/// From each chain's total, in the layout that `reduce` would give, finds what comes before that chain.
using Seed = std::function<PartialTile(const PartialTile& totals)>;

/// For each element, the combination of the seed and of the elements before it along the bits `axis`.
PartialTile exclusive_scan(const Monoid& monoid, const PartialTile& tile, Element axis, bool reverse, const Seed& seed);

}  // namespace kiln::gpu
