#include "tools/selftest/examine.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "runtime/target/switches.h"

namespace kiln::selftest {
namespace {

// The sizes leave ragged tiles, and take the interpreter a moment.
constexpr auto kChecks = std::to_array<Check>({
    {"basics", "gemm T=f32 M=150 N=200 K=136"},
    {"basics", "cumsum R=70 L=300"},
    {"basics", "recurrence R=3 L=20000", "carry_across=1"},
    {"dpp", "cumsum R=70 L=300"},
    {"dpp", "norm N=1000 M=70"},
    {"buffers", "gemm T=f32 M=150 N=200 K=136"},
    {"buffers", "cumsum T=f16 R=5 L=3001"},
    {"lookback", "cumsum R=1 L=1000003", "carry_across=0"},
    {"lookback", "segmented_cumsum REVERSE=true R=2 L=100000", "carry_across=0"},
    {"lookback", "recurrence R=2 L=100000", "carry_across=0"},
    {"dot4", "gemm T=i8 M=150 N=200 K=160"},
    {"mma", "gemm T=f16 BM=128 BN=128 M=150 N=200 K=136"},
    {"mma", "gemm T=bf16 BM=16 M=20 N=200 K=136"},
    {"mma", "gemm T=i8 M=150 N=200 K=160"},
    {"mma", "gemm T=f32 --tf32 M=150 N=200 K=136"},
    {"f8", "gemm T=f8e4m3 BK=64 M=150 N=208 K=160"},
    {"f8", "gemm T=f8e5m2fnuz BK=64 M=150 N=208 K=160"},
    {"f64", "gemm T=f64 M=150 N=200 K=136"},
    {"cpasync", "gemm T=f16 BM=64 BN=64 M=150 N=200 K=520", "stages=3"},
    {"wgmma", "gemm T=bf16 BM=128 BN=128 M=150 N=200 K=136", "warps=8"},
    {"wgmma", "gemm T=f8e4m3 BM=128 BN=128 BK=64 M=150 N=208 K=160", "warps=4"},
    {"wgmma", "gemm T=i8 BM=128 BN=128 BK=64 M=150 N=208 K=160", "warps=4"},
    {"tma", "gemm T=f16 BM=128 BN=128 M=150 N=200 K=520", "producer=1 cluster=1"},
    {"clusters", "gemm T=f16 BM=128 BN=128 M=300 N=200 K=520", "producer=1 cluster=2"},
    {"clusters", "gemm T=f16 BM=64 BN=64 M=60 N=56 K=2056", "splits=4"},
    {"tcgen05", "gemm T=bf16 BM=128 BN=256 BK=64 M=300 N=264 K=520", "warps=8 producer=1"},
    {"tcgen05", "gemm T=f16 BM=256 BN=64 BK=32 M=300 N=104 K=136", "warps=4 producer=0"},
    {"tcgen05", "gemm T=f8e4m3 BM=128 BN=128 BK=64 M=150 N=208 K=160", "warps=4"},
    {"tcgen05", "gemm T=f32 --tf32 BM=128 BN=128 BK=32 M=150 N=200 K=136", "warps=4"},
    {"tcgen05", "attention BM=128 BN=64 D=64 B=1 H=2 G=1 M=150 N=200", "warps=4"},
    {"blockscale", "scaled_gemm T=f8e4m3 BM=128 BN=128 BK=128 M=150 N=200 K=352"},
    {"blockscale", "scaled_gemm T=f4e2m1 BM=128 BN=128 BK=128 M=150 N=200 K=352"},
    {"library", "attention T=f16 CAUSAL=true D=64 B=1 H=2 G=1 M=150 N=200"},
    {"library", "quantized_gemm T=f16 M=5 N=200 K=512"},
    {"library", "selective_scan BATCH=1 DIM=40 L=300 N=16 GB=1 GC=1"},
    {"library", "chunked_scan T=f16 P=64 N=32 BATCH=1 L=200 HEADS=2 GROUPS=1"},
    {"library", "causal_conv1d BATCH=2 DIM=40 L=300"},
});

constexpr auto kTimedCases = std::to_array<std::string_view>({
    "gemm T=f16 M=4096 N=4096 K=4096",
    "gemm T=f16 M=2048 N=2048 K=2048",
    "gemm T=f16 M=1024 N=1024 K=1024",
    "gemm T=f16 M=512 N=512 K=512",
    "gemm T=f16 M=3000 N=3000 K=3000",
    "gemm T=f16 M=1536 N=6144 K=768",
    "gemm T=f16 M=8192 N=8192 K=256",
    "gemm T=f16 M=256 N=256 K=16384",
    "gemm T=f16 M=128 N=4096 K=4096",
    "gemm T=f16 M=16 N=8192 K=4096",
    "gemm T=f16 M=1001 N=1003 K=1005",
    "gemm T=f32 M=2048 N=2048 K=2048",
    "gemm T=f32 M=512 N=512 K=512",
    "batched_gemm T=f16 G=32 M=512 N=512 K=512",
    "batched_gemm T=f16 G=256 M=128 N=128 K=64",
    "linear T=f16 M=2048 N=4096 K=1024",
    "quantized_gemm T=f16 M=16 N=8192 K=8192",
    "quantized_gemm T=f16 M=128 N=4096 K=4096",
    "attention T=f16 B=4 H=16 G=16 M=2048 N=2048 D=128",
    "attention T=f16 B=8 H=16 G=16 M=1024 N=1024 D=64",
    "attention T=f16 B=2 H=16 G=16 M=4096 N=4096 D=128 CAUSAL=true",
    "cumsum R=1 L=33554432",
    "cumsum R=1 L=1048576",
    "cumsum R=16 L=65536",
    "cumsum R=128 L=262144",
    "cumsum R=4096 L=8192",
    "cumsum R=262144 L=128",
    "segmented_cumsum R=1 L=33554432",
    "segmented_cumsum R=2048 L=16384",
    "causal_conv1d T=f16 BATCH=8 DIM=2048 L=2048",
    "gemm T=f16 M=129 N=10376 K=6104",
    "gemm T=f16 M=328 N=3960 K=4688",
    "gemm T=f16 M=222 N=2824 K=9208",
    "attention T=f16 B=16 H=16 G=16 M=512 N=512 D=128",
});

// An unproven part needs the card's exact target, which is otherwise not used.
Target with_suffixes(const Target& own, const std::set<std::string>& suffixes) {
  std::string name = unproven_features(own) != 0 ? fmt::format("sm_{}", own.version) : own.arch;
  const auto is_on = [&](const Switch& one) { return one.is_unproven && suffixes.contains(one.suffix()); };
  if (std::ranges::any_of(switches(), is_on)) name += 'a';
  if (own.name.find(":notensor") != std::string::npos) name += ":notensor";
  for (const std::string& suffix : suffixes) name += suffix;
  return parse_target(name);
}

}  // namespace

Verdict examine(const Target& own, const std::function<bool(const Target&, const Check&)>& passes) {
  Verdict verdict;
  const auto all_pass = [&](const Target& target, std::string_view part) {
    const int before = verdict.failures;
    for (const Check& check : kChecks) verdict.failures += int{check.part == part && !passes(target, check)};
    return verdict.failures == before;
  };
  std::set<std::string> suffixes;
  for (const Switch& one : switches()) {
    if (!one.is_unproven) suffixes.insert(one.suffix());
  }
  verdict.target = with_suffixes(own, suffixes);
  verdict.can_run = all_pass(verdict.target, "basics");
  if (!verdict.can_run) return verdict;

  for (const Switch& one : switches()) {
    // Where there is tcgen05, it takes the block scales too.
    const Features needed = one.features == set_of(Feature::BlockScales) ? unproven_features(own) & ~one.features : 0;
    if (one.is_unproven && ((unproven_features(own) & one.features) == 0 || (needed & ~verdict.target.features) != 0))
      continue;
    std::set<std::string> tried = suffixes;
    if (tried.erase(one.suffix()) == 0) tried.insert(one.suffix());
    const Target target = with_suffixes(own, tried);
    const bool is_new = (target.features & one.features) != (verdict.target.features & one.features);
    if (is_new ? !all_pass(target, one.name) : one.is_unproven) continue;
    suffixes = tried;
    verdict.target = target;
  }
  all_pass(verdict.target, "library");
  return verdict;
}

std::span<const std::string_view> timed_cases() { return kTimedCases; }

}  // namespace kiln::selftest
