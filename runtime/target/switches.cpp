#include "runtime/target/switches.h"

#include <array>

#include "runtime/support/fail.h"

namespace kiln {
namespace {

using enum Feature;

constexpr auto kSwitches = std::to_array<Switch>({
    {"dpp", set_of(Dpp)},
    {"buffers", set_of(BufferLoads)},
    {"lookback", set_of(LookBack)},
    {"dot4", set_of(Dot4, Dot4MixedSigns)},
    {"mma", kMatrixUnits},
    {"f8", set_of(MmaF8, MmaF8Native, MfmaF8Fnuz, MfmaF8, WmmaF8)},
    {"f64", set_of(MmaF64, MmaF64Wide)},
    {"cpasync", set_of(AsyncCopy)},
    {"wgmma", set_of(Wgmma)},
    {"tma", set_of(TensorCopy)},
    {"clusters", set_of(Clusters)},
    {"tcgen05", set_of(Tcgen05), true},
    {"blockscale", set_of(BlockScales), true},
});

}  // namespace

std::span<const Switch> switches() { return kSwitches; }

Features unproven_features(const Target& target) {
  if (target.kind != TargetKind::Cuda || target.version < 100 || target.version > 121) return 0;
  return target.version < 120 ? set_of(Tcgen05, BlockScales) : set_of(BlockScales);
}

std::string apply_switches(Target& target, const std::set<std::string>& suffixes) {
  std::string applied;
  for (const Switch& one : kSwitches) {
    if (!suffixes.contains(one.suffix())) continue;
    const Features before = target.features;
    if (one.is_unproven) {
      if ((unproven_features(target) & one.features) == 0) fail("{} has no `{}`", target.arch, one.name);
      if (target.forward_compatibility == ForwardCompatibility::Later)
        fail("`{}` needs the target {}a", one.name, target.arch);
      if ((target.features & kMatrixUnits) != 0) target.features |= one.features;
    } else if ((target.features & one.features) != 0) {
      target.features &= ~one.features;
      target.forbidden |= one.features;
    }
    if (target.features != before) applied += one.suffix();
  }
  return applied;
}

std::string forbidding_suffixes(const Target& target) {
  std::string suffixes;
  for (const Switch& one : kSwitches) {
    if (!one.is_unproven && (one.features & ~target.forbidden) == 0) suffixes += one.suffix();
  }
  return suffixes;
}

std::string switch_against(const Target& code, const Target& own) {
  for (const Switch& one : kSwitches) {
    if (one.is_unproven && (code.features & one.features & ~own.features) != 0)
      return fmt::format("it may use `{}`, which is off until `kiln selftest` has passed on this device", one.name);
    if ((one.features & ~own.forbidden) == 0 && (code.features & one.features) != 0)
      return fmt::format("it may use `{}`, which failed `kiln selftest` on this device", one.name);
  }
  return {};
}

}  // namespace kiln
