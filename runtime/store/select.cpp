#include "runtime/store/select.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <tuple>

#include "runtime/device/cpu/module.h"
#include "runtime/launch/aliasing.h"
#include "runtime/store/describe.h"
#include "runtime/target/target.h"

namespace kiln::store {
namespace {

/// An unknown size stands for a large one.
constexpr std::int64_t kLargeSize = 8192;

bool serves(const TensorFacts& built, const TensorFacts& wanted) {
  if (built.present != wanted.present) return false;
  return !built.present ||
         ((built.unit_axis < 0 || built.unit_axis == wanted.unit_axis) && built.alignment <= wanted.alignment);
}

int specificity(const Variant& variant) {
  int facts = int{variant.compact} + int{!variant.may_alias} + int{variant.tf32} + int{!variant.batch_invariant};
  for (const TensorFacts& tensor : variant.tensors) {
    facts += (tensor.unit_axis >= 0 ? 4 : 0) + static_cast<int>(tensor.alignment) + int{tensor.same_as < 0};
  }
  return facts;
}

double distance(const SizeClass& a, const SizeClass& b) {
  const auto scale = [](const SizeClass& sizes, std::size_t i) {
    return std::log2(1.0 + static_cast<double>(i < sizes.sizes.size() ? sizes.sizes[i] : kLargeSize));
  };
  double sum = a.sizes.empty() == b.sizes.empty() ? 0 : 0.01;  // so that a known size wins a tie
  for (std::size_t i = 0; i < std::max(a.sizes.size(), b.sizes.size()); ++i) sum += std::abs(scale(a, i) - scale(b, i));
  return sum;
}

DeviceKind device_kind_of(CodeFormat format) {
  if (format == CodeFormat::CpuBlob) return DeviceKind::Cpu;
  return format == CodeFormat::AmdCodeObject ? DeviceKind::Hip : DeviceKind::Cuda;
}

/// How well an image suits a device of its own kind. Throws `Error` if the device cannot run it.
int suitability(const Image& image, const DeviceInfo& device) {
  if (const std::optional<std::string> why = why_not_runnable(image, device)) throw Error(*why);
  if (image.format == CodeFormat::CpuBlob) return cpu::capability_of(image);
  const Target code = parse_target(image.arch);
  const int rank = code.version * 8 + static_cast<int>(code.forward_compatibility) * 2;
  return (rank + int{image.format != CodeFormat::Ptx}) * 64 + std::popcount(code.features);
}

}  // namespace

bool serves(const Variant& built, const Variant& wanted) {
  if (built.constants != wanted.constants || built.tensors.size() != wanted.tensors.size()) return false;
  if (wanted.batch_invariant && !built.batch_invariant) return false;
  if (built.debug != wanted.debug || (built.tf32 && !wanted.tf32) || (built.compact && !wanted.compact)) return false;
  return std::ranges::equal(built.tensors, wanted.tensors,
                            [](const TensorFacts& a, const TensorFacts& b) { return serves(a, b); });
}

std::vector<std::size_t> rank_offers(std::span<const Offer> offers, const Need& need,
                                     std::vector<std::string>& refusals) {
  const std::vector<Alias> aliases = aliases_of(need.signature, need.variant);
  // Lowest first.
  std::vector<std::tuple<bool, int, int, double, std::size_t>> ranks;
  for (std::size_t i = 0; i < offers.size(); ++i) {
    const auto& [variant, sizes, image] = offers[i];
    if (device_kind_of(image->format) != need.device.device.kind || !serves(*variant, need.variant)) continue;
    if (!is_right_with(*image, aliases)) continue;
    try {
      ranks.emplace_back(image->arch != need.preferred_arch, -suitability(*image, need.device), -specificity(*variant),
                         distance(*sizes, need.sizes), i);
    } catch (const Error& error) {
      const std::string refusal = fmt::format("{}: {}", arch_of(*image), error.what());
      if (std::ranges::count(refusals, refusal) == 0) refusals.push_back(refusal);
    }
  }
  std::ranges::sort(ranks);
  std::vector<std::size_t> order;
  for (const auto& rank : ranks) order.push_back(std::get<4>(rank));
  return order;
}

}  // namespace kiln::store
