#include "compiler/gpu/sim/global_memory.h"

#include <algorithm>
#include <cstdlib>

#include "compiler/gpu/sim/fault.h"
#include "runtime/support/fail.h"

namespace kiln::gpu::sim {

GlobalMemory::GlobalMemory(const Signature& signature, const Variant& variant, const Call& call) {
  for (std::size_t i = 0; i < signature.parameters.size(); ++i) {
    const Parameter& parameter = signature.parameters[i];
    if (!parameter.is_tensor || !variant.tensors[i].present) continue;
    DType type = parameter.type;
    if (parameter.type_constant) {
      const std::optional<Constant>& constant = variant.constants[*parameter.type_constant];
      if (!constant) bug("the variant does not give the type of '{}'", parameter.name);
      type = std::get<DType>(*constant);
    }
    add_tensor(parameter, type, call.arguments[i]);
  }
  for (Region& region : regions_) {
    region.may_change = std::ranges::any_of(regions_, [&](const Region& other) {
      return other.writable && other.lowest < region.lowest + region.span && region.lowest < other.lowest + other.span;
    });
  }
}

void GlobalMemory::add_tensor(const Parameter& parameter, DType type, const BoundArgument& argument) {
  Region region = {.name = "'" + parameter.name + "'",
                   .origin = argument.value,
                   .lowest = argument.value,
                   .span = static_cast<std::uint64_t>(size_of(type)),
                   .writable = parameter.access != Access::In};
  std::vector<Axis> axes;
  for (std::size_t i = 0; i < parameter.extents.size(); ++i) {
    const auto extent = static_cast<std::uint64_t>(argument.extents[i]);
    if (extent == 0) return;
    if (extent == 1) continue;
    const auto stride = static_cast<std::uint64_t>(std::abs(argument.strides[i]) * size_of(type));
    if (argument.strides[i] < 0) region.lowest -= stride * (extent - 1);
    axes.push_back({stride, extent});
  }
  std::ranges::sort(axes, {}, &Axis::stride);
  for (const Axis& axis : axes) {
    const bool extends_run = region.axes.empty() && axis.stride <= region.span;
    if (!extends_run) region.axes.push_back({axis.stride, axis.extent, region.span});
    region.span += axis.stride * (axis.extent - 1);
  }
  regions_.push_back(std::move(region));
}

std::uint64_t GlobalMemory::add_workspace(std::uint64_t bytes) {
  constexpr std::uint64_t alignment = 256;
  workspace_.assign(bytes + alignment, std::byte{0xFF});
  const std::uint64_t address = (reinterpret_cast<std::uint64_t>(workspace_.data()) + alignment - 1) & ~(alignment - 1);
  regions_.push_back({"the workspace", address, address, bytes, {}, true, true});
  return address;
}

void GlobalMemory::add_failure_word(Bits& word) {
  const auto address = reinterpret_cast<std::uint64_t>(&word);
  regions_.push_back({"the failure word", address, address, sizeof word, {}, true, true});
}

/// Expects the bytes to lie within the span of the first `axis_count` axes.
bool GlobalMemory::Region::holds(std::uint64_t offset, std::uint64_t bytes, std::size_t axis_count) const {
  if (axis_count == 0) return true;
  const Axis& axis = axes[axis_count - 1];
  // More than one index can fit only where the tensor overlaps itself.
  for (std::uint64_t index = std::min(offset / axis.stride, axis.extent - 1);; --index) {
    const std::uint64_t inside = offset - index * axis.stride;
    if (inside + bytes > axis.span_inside) return false;
    if (holds(inside, bytes, axis_count - 1)) return true;
    if (index == 0) return false;
  }
}

bool GlobalMemory::check(std::uint64_t address, std::uint64_t bytes, bool writes) {
  for (std::size_t tried = 0; tried < regions_.size(); ++tried) {
    const Region& region = regions_[latest_];
    const std::uint64_t offset = address - region.lowest;
    if (offset < region.span && bytes <= region.span - offset && (region.writable || !writes) &&
        region.holds(offset, bytes, region.axes.size())) {
      return region.may_change;
    }
    if (++latest_ == regions_.size()) latest_ = 0;
  }
  fault("out of bounds: a {} of {} bytes at {} is outside the elements of every {}tensor", writes ? "write" : "read",
        bytes, describe(address), writes ? "writable " : "");
}

std::string GlobalMemory::describe(std::uint64_t address) const {
  if (regions_.empty()) return fmt::format("address {:#x}", address);
  const Region& nearest = *std::ranges::min_element(regions_, {}, [&](const Region& region) -> std::uint64_t {
    if (address < region.lowest) return region.lowest - address;
    return address - region.lowest < region.span ? 0 : address - region.lowest - region.span + 1;
  });
  return fmt::format("byte {} of {}", static_cast<std::int64_t>(address - nearest.origin), nearest.name);
}

}  // namespace kiln::gpu::sim
