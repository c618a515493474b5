#include "runtime/target/architectures.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace kiln {
namespace {

using enum Feature;

// Each of these NVIDIA sets is also true of every later card.
constexpr Features kSm60 = set_of(AtomicAddF64);
constexpr Features kSm61 = kSm60 | set_of(Dot4, Dot4MixedSigns);
constexpr Features kSm70 = kSm61 | set_of(AtomicAddF16, Sleep);
constexpr Features kSm75 = kSm70 | set_of(MmaTuring, LoadMatrix);
constexpr Features kSm80 = kSm75 | set_of(MmaAmpere, Prefetch, AsyncCopy, ConvertBF16, MinMaxNaN);
constexpr Features kSm89 = kSm80 | set_of(MmaF8, ConvertF8);
constexpr Features kSm90 = kSm89 | set_of(StoreMatrix, Mbarriers, TensorCopy, Clusters, AtomicAddBF16, AtomicAddVector);

constexpr Features kAda = kSm89 | set_of(MmaF8Native);
constexpr Features kHopper = kSm90 | set_of(MmaF64, MmaF64Wide);
constexpr Features kSm120 = kSm90 | set_of(MmaF8Native);
constexpr Features kCdna1 = set_of(Dot4, Mfma, MfmaI8K16, MfmaKeepsSubnormals);
constexpr Features kCdna2 = set_of(Dot4, Mfma, MfmaI8K16, MfmaBF16);
constexpr Features kSinceCdna3 = set_of(Dot4, Mfma, MfmaBF16, MfmaI8K32, MfmaKeepsSubnormals);
constexpr Features kCdna3 = kSinceCdna3 | set_of(MfmaF8Fnuz);
constexpr Features kCdna4 = kSinceCdna3 | set_of(MfmaF8, MfmaDoubleK);
constexpr Features kRdna3 = set_of(Dot4, Dot4MixedSigns, WmmaRdna3);
constexpr Features kRdna4 = set_of(Dot4, Dot4MixedSigns, WmmaRdna4, WmmaF8);

struct Row {
  int version;
  Features features;
  int block_shared_kib;
  int processor_shared_kib;
  int processor_kilo_registers;
  int thread_registers;
  int processor_threads;
  int processor_blocks;
  int typical_processors;
};

// clang-format off
// A block on sm_53 and sm_62 can have only half of a multiprocessor's 64 Ki registers.
constexpr auto kNvidia = std::to_array<Row>({
    { 50, 0,                         48,  64, 64, 255, 2048, 32,   5},
    { 52, 0,                         48,  96, 64, 255, 2048, 32,  24},
    { 53, 0,                         48,  64, 32, 255, 2048, 32,   2},
    { 60, kSm60,                     48,  64, 64, 255, 2048, 32,  56},
    { 61, kSm61,                     48,  96, 64, 255, 2048, 32,  28},
    { 62, kSm61,                     48,  64, 32, 255, 2048, 32,   2},
    { 70, kSm70 | set_of(MmaVolta),  96,  96, 64, 255, 2048, 32,  80},
    { 72, kSm70 | set_of(MmaVolta),  96,  96, 64, 255, 2048, 32,   8},
    { 75, kSm75,                     64,  64, 64, 255, 1024, 16,  40},
    { 80, kSm80 | set_of(MmaF64),   163, 164, 64, 255, 2048, 32, 108},
    { 86, kSm80,                     99, 100, 64, 255, 1536, 16,  82},
    { 87, kSm80,                    163, 164, 64, 255, 1536, 16,  16},
    { 88, kSm80,                     99, 100, 64, 255, 1536, 16,  12},
    { 89, kAda,                      99, 100, 64, 255, 1536, 24, 128},
    { 90, kHopper,                  227, 228, 64, 255, 2048, 32, 132},
    {100, kSm90 | set_of(MmaF64),   227, 228, 64, 255, 2048, 32, 148},
    {101, kSm90,                    227, 228, 64, 255, 1536, 24,  20},
    {103, kSm90,                    227, 228, 64, 255, 2048, 32, 160},
    {110, kSm90,                    227, 228, 64, 255, 1536, 24,  20},
    {120, kSm120,                    99, 100, 64, 255, 1536, 24, 170},
    {121, kSm120,                    99, 100, 64, 255, 1536, 24,  48},
});

// From gfx10 on, a processor is a work-group processor, which is two compute units.
constexpr auto kAmd = std::to_array<Row>({
    { 0x900, 0,             64,  64,  64, 256, 2560, 16,  64},
    { 0x906, set_of(Dot4),  64,  64,  64, 256, 2560, 16,  60},
    { 0x908, kCdna1,        64,  64,  64, 256, 2560, 16, 120},
    { 0x90a, kCdna2,        64,  64, 128, 512, 2048, 16, 104},
    { 0x942, kCdna3,        64,  64, 128, 512, 2048, 16, 304},
    { 0x950, kCdna4,       160, 160, 128, 512, 2048, 16, 256},
    {0x1010, 0,             64, 128, 128, 256, 2560, 32,  20},
    {0x1011, set_of(Dot4),  64, 128, 128, 256, 2560, 32,  18},
    {0x1030, set_of(Dot4),  64, 128, 128, 256, 2048, 32,  40},
    {0x1100, kRdna3,        64, 128, 192, 256, 2048, 32,  48},
    {0x1102, kRdna3,        64, 128, 128, 256, 2048, 32,  16},
    {0x1150, kRdna3,        64, 128, 128, 256, 2048, 32,   8},
    {0x1151, kRdna3,        64, 128, 192, 256, 2048, 32,  20},
    {0x1200, kRdna4,        64, 128, 192, 256, 2048, 32,  16},
    {0x1201, kRdna4,        64, 128, 192, 256, 2048, 32,  32},
});
// clang-format on

// AMD's instructions do not carry over from one generation to the next, so one newer than the table is given none.
constexpr Row kLaterAmd = {0, 0, 64, 64, 128, 256, 2048, 32, 32};

/// The chips from `first` to `last` are served by the row of `row`.
struct ArchAlias {
  int first;
  int last;
  int row;
};
constexpr auto kAmdAliases = std::to_array<ArchAlias>({{0x902, 0x902, 0x900},
                                                       {0x904, 0x904, 0x900},
                                                       {0x909, 0x909, 0x900},
                                                       {0x90c, 0x90c, 0x900},
                                                       {0x940, 0x941, 0x942},
                                                       {0x1012, 0x1012, 0x1011},
                                                       {0x1013, 0x101f, 0x1010},
                                                       {0x1031, 0x103f, 0x1030},
                                                       {0x1101, 0x1101, 0x1100},
                                                       {0x1103, 0x110f, 0x1102},
                                                       {0x1152, 0x115f, 0x1150},
                                                       {0x1202, 0x120f, 0x1200}});

Target target_from(const Row& row, TargetKind kind, int version, int wave_width) {
  return {.kind = kind,
          .version = version,
          .features = row.features | set_of(LookBack),
          .wave_width = wave_width,
          .shared_bytes = row.block_shared_kib * 1024,
          .shared_bytes_per_processor = row.processor_shared_kib * 1024,
          .registers_per_processor = row.processor_kilo_registers * 1024,
          .registers_per_thread = row.thread_registers,
          .threads_per_processor = row.processor_threads,
          .blocks_per_processor = row.processor_blocks,
          .reserved_shared_bytes = kind == TargetKind::Cuda && version >= 80 ? 1024 : 0,
          .typical_processors = row.typical_processors};
}

/// `+`, `-`, or 0 if the name leaves the feature open.
char amd_setting(const Target& target, std::string_view feature) {
  const std::size_t position = target.arch.find(feature);
  return position == std::string::npos ? '\0' : target.arch[position + feature.size()];
}

bool amd_setting_matches(const Target& code, const Target& device, std::string_view feature) {
  const char wanted = amd_setting(code, feature);
  const char actual = amd_setting(device, feature);
  return wanted == 0 || actual == 0 || wanted == actual;
}

bool is_later_minor(const Target& code, const Target& device) {
  return code.version / 10 == device.version / 10 && code.version <= device.version;
}

}  // namespace

std::optional<Target> nvidia_architecture(int version, ForwardCompatibility forward_compatibility) {
  constexpr int first_open_generation = 100;
  constexpr int beyond_belief = 200;
  if (version < kNvidia.front().version || version >= beyond_belief) return std::nullopt;
  const Row& row = *(std::ranges::upper_bound(kNvidia, version, {}, &Row::version) - 1);
  if (row.version != version && version < first_open_generation) return std::nullopt;
  if ((forward_compatibility == ForwardCompatibility::Exact && version < 90) ||
      (forward_compatibility == ForwardCompatibility::Family && version < 100))
    return std::nullopt;

  Target target = target_from(row, TargetKind::Cuda, version, 32);
  target.forward_compatibility = forward_compatibility;
  if (version == 90 && forward_compatibility == ForwardCompatibility::Exact) target.features |= set_of(Wgmma);
  if (forward_compatibility != ForwardCompatibility::Later) target.features |= set_of(SetRegisters);
  return target;
}

std::optional<Target> amd_architecture(int version) {
  const auto alias =
      std::ranges::find_if(kAmdAliases, [&](ArchAlias k) { return k.first <= version && version <= k.last; });
  const auto row = std::ranges::find(kAmd, alias == kAmdAliases.end() ? version : alias->row, &Row::version);
  const int wave_width = version < 0x1000 ? 64 : 32;
  if (row != kAmd.end()) {
    Target target = target_from(*row, TargetKind::Hip, version, wave_width);
    target.features |= set_of(BufferLoads, Dpp);
    return target;
  }
  if (version >= 0x1160 && version < 0x2000) return target_from(kLaterAmd, TargetKind::Hip, version, wave_width);
  return std::nullopt;
}

bool amd_has_xnack(int version) { return version < 0x1030 || version >= 0x1250; }

bool amd_has_sramecc(int version) {
  return version == 0x906 || version == 0x908 || version == 0x90a || (version >= 0x940 && version < 0x1000) ||
         version >= 0x1250;
}

std::vector<Target> known_targets() {
  std::vector<Target> targets;
  for (const Row& row : kNvidia) {
    targets.push_back(parse_target(fmt::format("sm_{}", row.version)));
    for (const auto& [forward_compatibility, letter] :
         {std::pair(ForwardCompatibility::Exact, 'a'), {ForwardCompatibility::Family, 'f'}}) {
      if (nvidia_architecture(row.version, forward_compatibility))
        targets.push_back(parse_target(fmt::format("sm_{}{}", row.version, letter)));
    }
  }
  for (const Row& row : kAmd) targets.push_back(parse_target(fmt::format("gfx{:x}", row.version)));
  return targets;
}

bool binary_runs_on(const Target& code, const Target& device) {
  if (code.kind != device.kind || code.kind == TargetKind::Cpu) return false;
  if (code.kind == TargetKind::Hip) {
    return code.version == device.version && amd_setting_matches(code, device, "xnack") &&
           amd_setting_matches(code, device, "sramecc");
  }
  // NVIDIA promises nothing of one chip's machine code on a Tegra, or of a Tegra's on another chip.
  constexpr std::array tegras = {53, 62, 72, 87, 88, 101, 110};
  const auto is_tegra = [&](const Target& target) { return std::ranges::count(tegras, target.version) != 0; };
  if (code.forward_compatibility == ForwardCompatibility::Exact || is_tegra(code) || is_tegra(device))
    return code.version == device.version;
  return is_later_minor(code, device);
}

bool ptx_runs_on(const Target& code, const Target& device) {
  if (code.kind != TargetKind::Cuda || device.kind != TargetKind::Cuda) return false;
  return code.forward_compatibility == ForwardCompatibility::Later ? code.version <= device.version
                                                                   : binary_runs_on(code, device);
}

}  // namespace kiln
