// There may be no compiler to make a kernel that copies, so a copy is made of the device's own copies of rows. A row
// holds the axes of the least strides, gaps and all. The other axes are packed, so that a narrow slice of a large
// tensor costs what it holds.

#include "runtime/launch/input_copies.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <span>
#include <vector>

#include "runtime/support/log.h"

namespace kiln {
namespace {

constexpr Bits kScratchAlignment = 256;

Bits round_up(Bits bytes, Bits unit) { return (bytes + unit - 1) / unit * unit; }

struct CopiedInput {
  std::size_t parameter;
  int rank;
  Bits element_bytes;
  Bits row_alignment;
};

/// What starting a row and calling the driver cost, as bytes that could be copied in that time.
struct Overheads {
  double row = 0;
  double call = 0;
};
constexpr Overheads kGpuOverheads = {.row = 64, .call = 1 << 20};

/// How one tensor is copied.
class CopyPlan {
 public:
  CopyPlan(const CopiedInput& input, const BoundArgument& view, const Overheads& overheads) : input_(input) {
    for (int axis = 0; axis < input.rank; ++axis) {
      const Bits step = static_cast<Bits>(std::abs(view.strides[axis])) * input.element_bytes;
      if (view.extents[axis] > 1 && step != 0)
        axes_.push_back({axis, static_cast<Bits>(view.extents[axis]), step, step});
    }
    std::ranges::sort(axes_, {}, &Axis::step);

    CopyPlan trial = *this;
    double least_cost = INFINITY;
    for (trial.row_bytes_ = input.element_bytes;; ++trial.inner_) {
      if (trial.pack() && trial.cost(overheads) <= least_cost) {
        least_cost = trial.cost(overheads);
        *this = trial;
      }
      if (trial.inner_ == axes_.size()) break;
      Axis& axis = trial.axes_[trial.inner_];
      axis.new_step = axis.step;
      trial.row_bytes_ += axis.step * (axis.extent - 1);
    }
  }

  Bits bytes() const { return round_up(bytes_, kScratchAlignment); }

  /// Copies `view` to `address`, and makes it a view of the copy.
  void carry_out(BoundArgument& view, Bits address, DeviceApi& device, void* stream) const {
    RowCopy rows{.to = address, .from = view.value, .row_bytes = row_bytes_};
    view.value = address;
    for (const Axis& axis : axes_) {
      std::int64_t& stride = view.strides[axis.index];
      if (stride < 0) {
        rows.from -= axis.step * (axis.extent - 1);
        view.value += axis.new_step * (axis.extent - 1);
      }
      stride = static_cast<std::int64_t>(axis.new_step / input_.element_bytes) * (stride < 0 ? -1 : 1);
    }
    if (const Axis* axis = row_axis()) {
      rows.rows = axis->extent;
      rows.to_pitch = axis->new_step;
      rows.from_pitch = axis->step;
    }
    copy_each(outer(), rows, device, stream);
  }

 private:
  struct Axis {
    int index;
    Bits extent;
    Bits step;  // in bytes
    Bits new_step;
  };

  std::span<const Axis> outer() const { return std::span(axes_).subspan(inner_); }

  // The variant's facts stay true if a stride of 1 stays, rows stay aligned and no stride grows.
  bool pack() {
    bytes_ = round_up(row_bytes_, input_.row_alignment);
    for (Axis& axis : std::span(axes_).subspan(inner_)) {
      if (axis.step == input_.element_bytes || bytes_ > axis.step) return false;
      axis.new_step = bytes_;
      bytes_ *= axis.extent;
    }
    return true;
  }

  /// The longest that one call can cover, or null.
  const Axis* row_axis() const {
    const Axis* longest = nullptr;
    for (const Axis& axis : outer()) {
      if (axis.step <= RowCopy::kMaxPitch && (longest == nullptr || axis.extent > longest->extent)) longest = &axis;
    }
    return longest;
  }

  double cost(const Overheads& overheads) const {
    double rows = 1;
    for (const Axis& axis : outer()) rows *= static_cast<double>(axis.extent);
    const double calls = row_axis() != nullptr ? rows / static_cast<double>(row_axis()->extent) : rows;
    return rows * (static_cast<double>(row_bytes_) + overheads.row) + calls * overheads.call;
  }

  void copy_each(std::span<const Axis> axes, RowCopy rows, DeviceApi& device, void* stream) const {
    if (axes.empty()) return device.copy_rows(rows, stream);
    const Axis& axis = axes.back();
    for (Bits left = &axis == row_axis() ? 1 : axis.extent; left > 0; --left) {
      copy_each(axes.first(axes.size() - 1), rows, device, stream);
      rows.to += axis.new_step;
      rows.from += axis.step;
    }
  }

  CopiedInput input_;
  std::vector<Axis> axes_;  // those that move, by rising step
  std::size_t inner_ = 0;   // how many of them a row holds
  Bits row_bytes_ = 0;
  Bits bytes_ = 0;
};

class FromCopies final : public Runnable {
 public:
  FromCopies(std::shared_ptr<const Runnable> code, std::vector<CopiedInput> inputs, DeviceApi& device)
      : code_(std::move(code)), inputs_(std::move(inputs)), device_(device) {}

  void run(const Call& call, const LaunchOptions& options) const override {
    const auto [plans, bytes] = plan(call);
    LaunchOptions rest = options;
    std::shared_ptr<void> borrowed;
    Bits address = 0;
    if (options.scratch != nullptr) {
      address = callers_scratch(options, bytes + code_->prepare(call, options));
      rest.scratch = static_cast<std::byte*>(options.scratch) + bytes;
      rest.scratch_bytes -= bytes;
    } else {
      borrowed = device_.borrow(bytes, options.stream);
      address = reinterpret_cast<std::uintptr_t>(borrowed.get());
    }

    Call apart = call;
    for (std::size_t i = 0; i < plans.size(); ++i) {
      plans[i].carry_out(apart.arguments[inputs_[i].parameter], address, device_, options.stream);
      address += plans[i].bytes();
    }
    code_->run(apart, rest);
  }

  std::uint64_t prepare(const Call& call, const LaunchOptions& options) const override {
    const Bits bytes = plan(call).second;
    // It is held while the code sets its own aside, since a launch needs both at once.
    const bool sets_aside = options.scratch == nullptr && !device_.is_capturing(options.stream);
    const std::shared_ptr<void> held = sets_aside ? device_.borrow(bytes, options.stream) : nullptr;
    return bytes + code_->prepare(call, options);
  }

 private:
  std::pair<std::vector<CopyPlan>, Bits> plan(const Call& call) const {
    // With no overheads, the host reads no gap that it can avoid: another thread may be writing there.
    const Overheads overheads = device_.info().device.kind == DeviceKind::Cpu ? Overheads{} : kGpuOverheads;
    std::vector<CopyPlan> plans;
    Bits bytes = 0;
    for (const CopiedInput& input : inputs_)
      bytes += plans.emplace_back(input, call.arguments[input.parameter], overheads).bytes();
    return {std::move(plans), bytes};
  }

  std::shared_ptr<const Runnable> code_;
  std::vector<CopiedInput> inputs_;
  DeviceApi& device_;
};

}  // namespace

std::shared_ptr<const Runnable> from_copies(std::shared_ptr<const Runnable> code, ParameterSet inputs,
                                            const Signature& signature, const Variant& variant, DeviceApi& device) {
  std::vector<CopiedInput> copied;
  for (std::size_t i = 0; i < signature.parameters.size(); ++i) {
    if (!inputs[i]) continue;
    const Parameter& parameter = signature.parameters[i];
    const auto element_bytes = static_cast<Bits>(size_of(*type_of(parameter, variant)));
    copied.push_back({i, static_cast<int>(parameter.extents.size()), element_bytes,
                      variant.tensors[i].alignment == Alignment::Element ? element_bytes : kVectorBytes});
    log_at(LogLevel::Info, "{}: `{}` may share memory with an output, so it is copied", signature.name, parameter.name);
  }
  return std::make_shared<FromCopies>(std::move(code), std::move(copied), device);
}

}  // namespace kiln
