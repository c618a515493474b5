#pragma once

#include <optional>

#include "compiler/cpu/emit/frame.h"

namespace kiln::cpu {

/// The combiner of a reduction or a scan, applied lane by lane. An element is a `Vecs`, with one entry for each of the
/// op's results, and all entries have one count of lanes.
class Combiner {
 public:
  Combiner(Frame& frame, const ir::Op& fold);

  /// Whether it commutes and has an identity.
  bool is_monoid() const { return identity_.has_value(); }
  int weight() const;
  /// The identity of a monoid, and otherwise zeros.
  Vecs blank(int lanes) const;

  Vecs operator()(const Vecs& earlier, const Vecs& later) const;
  /// Gives `later` alone in the lanes where `has_earlier` is false.
  Vecs where(const Vec& has_earlier, const Vecs& earlier, const Vecs& later) const;

  /// The inclusive scan of the lanes of `x`. If `live` exists, the lanes from it on add nothing to those below.
  Vecs scan_lanes(Vecs x, bool reverse, const Vec& live = {}) const;
  Vecs reduce_lanes(Vecs x) const;

 private:
  Frame* frame_;
  const ir::Region* region_;
  std::optional<std::vector<Bits>> identity_;
};

/// Applies `change` to each entry of an element.
Vecs each_of(Vecs element, const std::function<Vec(const Vec&)>& change);
Vecs select(const Vec& condition, Vecs a, const Vecs& b);
/// Lane `lane` of each entry, repeated `lanes` times.
Vecs spread(const Vecs& element, int lane, int lanes);

}  // namespace kiln::cpu
