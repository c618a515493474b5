#include "compiler/cpu/emit/combiner.h"

#include <algorithm>

#include "compiler/analysis/combiner.h"
#include "compiler/cpu/emit/emit.h"
#include "compiler/cpu/plan/op_facts.h"

namespace kiln::cpu {

Vecs each_of(Vecs element, const std::function<Vec(const Vec&)>& change) {
  std::ranges::transform(element, element.begin(), change);
  return element;
}

Vecs select(const Vec& condition, Vecs a, const Vecs& b) {
  for (std::size_t i = 0; i < a.size(); ++i) a[i] = select(condition, a[i], b[i]);
  return a;
}

Vecs spread(const Vecs& element, int lane, int lanes) {
  return each_of(element, [&](const Vec& x) { return shuffle(x, lanes, [&](int) { return lane; }); });
}

Combiner::Combiner(Frame& frame, const ir::Op& fold)
    : frame_(&frame), region_(fold.regions.data()), identity_(identity_of(frame.plan.kernel, *region_)) {}

int Combiner::weight() const { return weight_of(*region_); }

Vecs Combiner::blank(int lanes) const {
  Vecs element;
  for (const ir::Value yielded : region_->yields) {
    const DType type = frame_->type_of(yielded).dtype;
    element.push_back(splat(frame_->builder.constant(type, identity_ ? (*identity_)[element.size()] : 0), lanes));
  }
  return element;
}

Vecs Combiner::operator()(const Vecs& earlier, const Vecs& later) const {
  const int lanes = later[0].lanes;
  for (std::size_t i = 0; i < later.size(); ++i) {
    frame_->bind(region_->parameters[i], earlier[i]);
    frame_->bind(region_->parameters[later.size() + i], later[i]);
  }
  emit_ops(*frame_, *region_);
  Vecs combined;
  for (const ir::Value yielded : region_->yields) combined.push_back(splat(frame_->scalar(yielded), lanes));
  return combined;
}

Vecs Combiner::where(const Vec& has_earlier, const Vecs& earlier, const Vecs& later) const {
  return select(has_earlier, (*this)(earlier, later), later);
}

// Sklansky's scan: each round joins blocks of `half` lanes in pairs, so that only the last rounds cross the 16-byte
// boundaries that shuffles find slow.
Vecs Combiner::scan_lanes(Vecs x, bool reverse, const Vec& live) const {
  Builder& builder = frame_->builder;
  const int lanes = x[0].lanes;
  for (int half = 1; half < lanes; half *= 2) {
    const auto source = [&](int lane) { return lane / (2 * half) * (2 * half) + (reverse ? half : half - 1); };
    const auto takes = [&](int lane) {
      return reverse ? lane < source(lane) && source(lane) < lanes : lane > source(lane);
    };
    const Vecs earlier = each_of(x, [&](const Vec& entry) {
      const Vec moved = shuffle(entry, lanes, [&](int lane) { return std::min(source(lane), lanes - 1); });
      // LLVM fills an unused half from any register, and the wait for that one can chain each vector to the last.
      return half * size_of(entry.type) >= 16 && builder.machine().vector_bytes() > 16 ? in_full(moved) : moved;
    });
    Vec mask = builder.constant_lanes(DType::Bool, lanes, takes);
    if (live.exists()) mask = mask & (builder.constant_lanes(DType::I32, lanes, source) < cast(live, DType::I32));
    x = is_monoid() ? (*this)(select(mask, earlier, blank(lanes)), x) : where(mask, earlier, x);
  }
  return x;
}

Vecs Combiner::reduce_lanes(Vecs x) const {
  while (x[0].lanes % 2 == 0) {
    const int half = x[0].lanes / 2;
    // Halves are the cheaper shuffle, but only neighbours keep the order.
    const auto part = [&](int which) {
      const auto source = [&](int lane) { return is_monoid() ? which * half + lane : 2 * lane + which; };
      return each_of(x, [&](const Vec& entry) { return shuffle(entry, half, source); });
    };
    const Vecs earlier = part(0);
    x = (*this)(earlier, part(1));
  }
  return spread(scan_lanes(x, false), x[0].lanes - 1, 1);
}

}  // namespace kiln::cpu
