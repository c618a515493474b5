// Copies between views with any strides. There may be no compiler to make a kernel of one, so it is made of the
// device's own copies of rows. Where those would be too many, the host rearranges the elements.

#include "runtime/device/copy.h"

#include <algorithm>
#include <cstdlib>
#include <span>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/launch/binding.h"
#include "runtime/launch/view_ops.h"
#include "runtime/support/fail.h"
#include "runtime/support/immortal.h"

namespace kiln {
namespace {

bool is_host(Device device) { return device.kind == DeviceKind::Cpu; }

/// `copy<T>(out to: T[A, ...], from: T[A, ...]?)`, with which a copy is checked as a launch is.
Signature make_signature(int rank) {
  Signature signature{.name = "copy", .constants = {{.name = "T"}}};
  std::vector<Extent> extents;
  for (int axis = 0; axis < rank; ++axis) {
    signature.sizes.emplace_back(1, static_cast<char>('A' + axis));
    extents.push_back({.index = static_cast<std::uint32_t>(axis), .text = signature.sizes.back()});
  }
  signature.parameters = {{.name = "to", .type_constant = 0, .access = Access::Out, .extents = extents},
                          {.name = "from", .type_constant = 0, .optional = true, .extents = extents}};
  return signature;
}

CheckedCall checked_copy(const View& to, const View* from) {
  if (from != nullptr && !std::ranges::equal(to.extents, from->extents))
    fail("copy: `to` has shape {}, and `from` has shape {}", dims_text(to.extents), dims_text(from->extents));
  const std::vector<Signature>& by_rank = immortal([] {
    std::vector<Signature> all;
    for (int rank = 0; rank <= kMaxTensorRank; ++rank) all.push_back(make_signature(rank));
    return all;
  });
  const std::array<Argument, 2> arguments = {to.on({}), from != nullptr ? Argument(from->on({})) : Argument()};
  return {by_rank[to.extents.size()], arguments};
}

/// One side of a copy, with strides in elements.
using Side = BoundArgument;

/// What the two sides have alike.
struct Elements {
  int rank;
  std::int64_t bytes;  // of each
  std::uint64_t total_bytes;
};

/// The axes that are longer than 1, by the size of their strides in `side`.
std::vector<int> axes_by_stride(const Elements& elements, const Side& side) {
  std::vector<int> axes;
  for (int axis = 0; axis < elements.rank; ++axis) {
    if (side.extents[axis] > 1) axes.push_back(axis);
  }
  std::ranges::sort(axes, {}, [&](int axis) { return std::abs(side.strides[axis]); });
  return axes;
}

/// A tensor at `memory` with no gaps, whose elements lie in the order of those of `like`.
Side packed_like(const Elements& elements, Side like, void* memory) {
  like.value = reinterpret_cast<std::uintptr_t>(memory);
  std::int64_t stride = 1;
  for (const int axis : axes_by_stride(elements, like)) {
    const bool is_reversed = like.strides[axis] < 0;
    if (is_reversed) like.value += stride * (like.extents[axis] - 1) * elements.bytes;
    like.strides[axis] = is_reversed ? -stride : stride;
    stride *= like.extents[axis];
  }
  return like;
}

/// A copy as calls to `DeviceApi::copy_rows`: one for each index of the axes that a call does not cover.
class RowPlan {
 public:
  RowPlan(const Elements& elements, const Side& to, const Side& from)
      : rows_{.to = to.value, .from = from.value, .row_bytes = static_cast<std::uint64_t>(elements.bytes)} {
    for (const int axis : axes_by_stride(elements, to))
      add({to.extents[axis], to.strides[axis] * elements.bytes, from.strides[axis] * elements.bytes});

    const auto can_be_rows = [&](const Axis& axis) {
      return std::cmp_greater_equal(std::min(axis.to, axis.from), rows_.row_bytes) &&
             std::cmp_less_equal(std::max(axis.to, axis.from), RowCopy::kMaxPitch);
    };
    const auto longest =
        std::ranges::max_element(outer_, {}, [&](const Axis& axis) { return can_be_rows(axis) ? axis.extent : 0; });
    if (longest == outer_.end() || !can_be_rows(*longest)) return;
    rows_.rows = longest->extent;
    rows_.to_pitch = longest->to;
    rows_.from_pitch = longest->from;
    outer_.erase(longest);
  }

  const RowCopy& first_call() const { return rows_; }

  std::uint64_t calls() const {
    std::uint64_t count = 1;
    for (const Axis& axis : outer_) count *= axis.extent;
    return count;
  }

  void carry_out(DeviceApi& device, void* stream) const { copy_each(outer_, rows_, device, stream); }

 private:
  struct Axis {
    std::int64_t extent;
    std::int64_t to;  // steps, in bytes
    std::int64_t from;
  };

  void add(Axis axis) {
    if (axis.to < 0) {
      rows_.to += axis.to * (axis.extent - 1);
      rows_.from += axis.from * (axis.extent - 1);
      axis = {axis.extent, -axis.to, -axis.from};
    }
    if (axis.to == axis.from && std::cmp_equal(axis.to, rows_.row_bytes)) {
      rows_.row_bytes *= axis.extent;
    } else if (!outer_.empty() && axis.to == outer_.back().to * outer_.back().extent &&
               axis.from == outer_.back().from * outer_.back().extent) {
      outer_.back().extent *= axis.extent;
    } else {
      outer_.push_back(axis);
    }
  }

  static void copy_each(std::span<const Axis> axes, RowCopy rows, DeviceApi& device, void* stream) {
    if (axes.empty()) return device.copy_rows(rows, stream);
    for (std::int64_t i = 0; i < axes.back().extent; ++i, rows.to += axes.back().to, rows.from += axes.back().from)
      copy_each(axes.first(axes.size() - 1), rows, device, stream);
  }

  RowCopy rows_;
  std::vector<Axis> outer_;
};

/// The steps of one copy that one stream takes.
class Copier {
 public:
  Copier(const Elements& elements, Device device, void* stream)
      : elements_(elements), device_(open_device(device)), stream_(stream) {}

  void upload(const Side& to, const Side& from) const {
    if (!is_worth_staging(to, from)) return finish(to, from);
    const std::shared_ptr<void> memory = staging();
    const Side staged = packed_like(elements_, to, memory.get());
    RowPlan(elements_, staged, from).carry_out(open_device({}), nullptr);
    finish(to, staged);
  }

  void download(const Side& to, const Side& from) const {
    if (!is_worth_staging(from, to)) return finish(to, from);
    const std::shared_ptr<void> memory = staging();
    const Side staged = packed_like(elements_, from, memory.get());
    finish(staged, from);
    RowPlan(elements_, to, staged).carry_out(open_device({}), nullptr);
  }

  /// From `source`'s device to this one.
  void through_host(const Side& to, const Copier& source, const Side& from) const {
    const std::shared_ptr<void> memory = staging();
    const Side staged = packed_like(elements_, from, memory.get());
    source.download(staged, from);
    upload(to, staged);
  }

  void within(const Side& to, const Side& from, bool may_overlap) const {
    if (may_overlap) {
      const std::shared_ptr<void> memory = device_.borrow(elements_.total_bytes, stream_);
      const Side apart = packed_like(elements_, from, memory.get());
      within(apart, from, false);
      return within(to, apart, false);
    }
    // A call to the driver takes about as long as moving this many bytes to the host and back.
    constexpr std::uint64_t bytes_per_call = 16 << 10;
    constexpr std::uint64_t few_calls = 1024;
    const RowPlan plan(elements_, to, from);
    if (plan.calls() > std::max(few_calls, elements_.total_bytes / bytes_per_call) && can_wait())
      return through_host(to, *this, from);
    plan.carry_out(device_, stream_);
  }

  void clear(const Side& to) const {
    if (const RowCopy whole = RowPlan(elements_, to, to).first_call(); whole.row_bytes == elements_.total_bytes)
      return device_.clear(reinterpret_cast<void*>(whole.to), whole.row_bytes, stream_);
    const std::shared_ptr<void> zeros = device_.borrow(elements_.total_bytes, stream_);
    device_.clear(zeros.get(), elements_.total_bytes, stream_);
    within(to, packed_like(elements_, to, zeros.get()), false);
  }

  bool can_wait() const { return !is_host(device_.info().device) && !device_.is_capturing(stream_); }

 private:
  std::shared_ptr<void> staging() const { return open_device({}).allocate(elements_.total_bytes); }

  bool is_worth_staging(const Side& on_device, const Side& on_host) const {
    const RowPlan direct(elements_, on_device, on_host);
    const RowPlan staged(elements_, on_device, packed_like(elements_, on_device, nullptr));
    return (staged.calls() < direct.calls() || staged.first_call().row_bytes > direct.first_call().row_bytes) &&
           can_wait();
  }

  void finish(const Side& to, const Side& from) const {
    RowPlan(elements_, to, from).carry_out(device_, stream_);
    if (can_wait()) device_.synchronize(stream_);
  }

  const Elements& elements_;
  DeviceApi& device_;
  void* stream_;
};

}  // namespace

void check_copy(const View& to, const View* from) { checked_copy(to, from); }

void copy_on_stream(const View& to, const View* from, Device device, void* stream) {
  const CheckedCall checked = checked_copy(to, from);
  const Elements elements{to.extents.size(), size_of(to.type), dense_bytes(to.type, to.extents)};
  if (elements.total_bytes == 0) return;
  const Side& target = checked.call.arguments[0];
  const Side& source = checked.call.arguments[1];
  const Copier own(elements, device, stream);
  if (from == nullptr) return own.clear(target);

  if (to.device == from->device) {
    if (checked.tensors.begin()[1].same_as < 0) own.within(target, source, checked.overlapped.any());
  } else if (is_host(from->device)) {
    own.upload(target, source);
  } else if (is_host(to.device)) {
    own.download(target, source);
  } else {
    if (!own.can_wait()) fail("copy: a graph cannot hold a copy between two GPUs");
    const bool is_inward = to.device == device;
    const Copier other(elements, is_inward ? from->device : to.device, nullptr);
    (is_inward ? own : other).through_host(target, is_inward ? other : own, source);
  }
}

}  // namespace kiln
