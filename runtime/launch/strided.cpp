#include "runtime/launch/strided.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <numeric>
#include <utility>

namespace kiln {
namespace {

Alignment alignment_along(const Strided& tensor, int unit_axis) {
  const auto fills_vectors = [&](std::int64_t elements) {
    return elements > 0 && elements * tensor.element_bytes % kVectorBytes == 0;
  };
  if (tensor.empty() || tensor.bound->value % kVectorBytes != 0) return Alignment::Element;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (axis != unit_axis && tensor.extent(axis) > 1 && !fills_vectors(tensor.stride(axis))) return Alignment::Element;
  }
  return fills_vectors(tensor.extent(unit_axis)) ? Alignment::Whole : Alignment::Rows;
}

/// Looks for counts, each from 0 to its term's `most`, such that the sum of `step` times count is a given total.
class SumSearch {
 public:
  void add(std::int64_t step, std::int64_t most) {
    if (step == 0 || most == 0) return;
    Term* const end = terms_.data() + size_;
    Term* const place = std::find_if(terms_.data(), end, [&](const Term& term) { return term.step <= step; });
    if (place == end || place->step != step) {
      std::move_backward(place, end, end + 1);
      *place = {step, 0, 0};
      ++size_;
    }
    place->most += most;
    reach_ += step * most;
  }

  void add(const Strided& tensor) {
    for (int axis = 0; axis < tensor.rank; ++axis) {
      add(std::abs(tensor.stride(axis)) * tensor.element_bytes, tensor.extent(axis) - 1);
    }
    add(1, tensor.element_bytes - 1);
  }

  Overlap look_for(std::int64_t total) {
    for (int i = size_ - 1; i >= 0; --i)
      terms_[i].divisor = terms_[i].step == 1 ? 0 : std::gcd(terms_[i].step, i + 1 < size_ ? terms_[i + 1].divisor : 0);
    slack_ = size_ > 0 && terms_[size_ - 1].step == 1 ? terms_[size_ - 1].most : 0;
    if (finds(total, 0, reach_)) return Overlap::Certain;
    return tries_left_ < 0 ? Overlap::Unknown : Overlap::None;
  }

 private:
  struct Term {
    std::int64_t step;
    std::int64_t most;
    std::int64_t divisor;  // of this step and each later one but a step of 1
  };

  // Steps come largest first, so where axes nest, as those of slices do, each has one or two counts to try.
  bool finds(std::int64_t total, int first, std::int64_t reach) {
    if (total == 0) return true;
    if (first == size_) return false;
    const auto [step, most, divisor] = terms_[first];
    if (divisor != 0 && total % divisor > slack_) return false;  // as between the even and the odd elements
    const std::int64_t later_reach = reach - step * most;
    for (std::int64_t count = std::min(most, total / step); count >= 0 && total - count * step <= later_reach;
         --count) {
      if (--tries_left_ < 0) return false;
      if (finds(total - count * step, first + 1, later_reach)) return true;
    }
    return false;
  }

  std::array<Term, 2 * kMaxTensorRank + 1> terms_;
  int size_ = 0;
  std::int64_t reach_ = 0;
  std::int64_t slack_ = 0;  // what steps of 1 can add
  int tries_left_ = 100'000;
};

}  // namespace

TensorFacts settle_facts(const Strided& tensor) {
  TensorFacts facts;
  bool has_free_strides = false;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    const bool stride_is_free = tensor.extent(axis) == 1 || tensor.empty();
    has_free_strides |= stride_is_free;
    if (stride_is_free ? axis != tensor.rank - 1 : tensor.stride(axis) != 1) continue;
    const Alignment alignment = alignment_along(tensor, axis);
    if (facts.unit_axis >= 0 && alignment <= facts.alignment) continue;
    facts.unit_axis = static_cast<std::int8_t>(axis);
    facts.alignment = alignment;
  }

  if (!has_free_strides) return facts;

  // A free stride becomes the length of a padded row, which is what a tensor map expects.
  const std::int64_t vector = kVectorBytes >> std::countr_zero(static_cast<unsigned>(tensor.element_bytes));
  const std::int64_t row = facts.unit_axis < 0 ? 0 : (tensor.extent(facts.unit_axis) + vector - 1) & -vector;
  const std::int64_t pitch = row > 0 && row < kCompactLimit ? row : vector;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.extent(axis) == 1 || tensor.empty()) tensor.bound->strides[axis] = axis == facts.unit_axis ? 1 : pitch;
  }
  return facts;
}

bool same_view(const Strided& a, const Strided& b) {
  if (a.bound->value != b.bound->value || a.rank != b.rank || a.element_bytes != b.element_bytes) return false;
  for (int axis = 0; axis < a.rank; ++axis) {
    if (a.extent(axis) != b.extent(axis) || (a.extent(axis) > 1 && a.stride(axis) != b.stride(axis))) return false;
  }
  return true;
}

Overlap overlap(const Strided& a, const Strided& b) {
  if (a.empty() || !a.spans_part_of(b)) return Overlap::None;
  // Walk up from the first byte of one and down from the last byte of the other, and see if the walks can meet.
  SumSearch search;
  search.add(a);
  search.add(b);
  return search.look_for(static_cast<std::int64_t>(b.high - 1 - a.low));
}

// Of the axes in which two such elements differ, take the one with the largest step. Some steps along it must then be
// undone by steps either way along the lesser ones.
Overlap overlap_within(const Strided& tensor) {
  Overlap result = Overlap::None;
  const auto step = [&](int axis) { return std::abs(tensor.stride(axis)); };
  for (int axis = 0; axis < tensor.rank && !tensor.empty() && result != Overlap::Certain; ++axis) {
    if (tensor.extent(axis) == 1) continue;
    const auto is_lesser = [&](int other) { return std::pair(step(other), other) < std::pair(step(axis), axis); };
    std::int64_t reach = 0;
    for (int other = 0; other < tensor.rank; ++other)
      reach += is_lesser(other) ? step(other) * (tensor.extent(other) - 1) : 0;
    if (reach < step(axis)) continue;

    SumSearch search;
    search.add(step(axis), tensor.extent(axis) - 2);
    for (int other = 0; other < tensor.rank; ++other)
      search.add(step(other), is_lesser(other) ? 2 * (tensor.extent(other) - 1) : 0);
    if (const Overlap found = search.look_for(reach - step(axis)); found != Overlap::None) result = found;
  }
  return result;
}

}  // namespace kiln
