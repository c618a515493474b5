#include "compiler/gpu/schedule/machine.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <string>

namespace kiln::gpu {
namespace {

// Fitted to benchmarks/machine/timings/hopper.tsv, and to sweeps of the plain kernels and of random GEMM shapes.
constexpr Fit kHopper{
    .sustained_clock_share = 0.86,
    .memory_share = 0.87,
    .warp_mma_share = 0.5,
    .cache_bytes_per_clock = 80,
    .processor_bytes_per_clock = 13,
    .cache_bytes = 250000,
    .row_start_bytes = 32,
    .busy_cache_bytes_per_clock = 40,
    .memory_latency_clocks = 1200,
    .ring_refill_clocks = 1800,
    .stages_held_by_consumer = 1.75,
    .trip_clocks = 30,
    .chained_trip_clocks = 300,
    .handover_clocks = 100,
    .link_clocks = 300,
    .exchange_clocks = 200,
    .skinny_trip_clocks = 1700,
    .chain_operations = 320,
    .cluster_sum_operations = 40000,
    .least_multicast_sums = 8192,
    .launch_clocks = 4000,
    .cluster_launch_clocks = 6000,
    .block_start_clocks = 140,
    .split_k_clocks = 12000,
    .look_back_clocks = 18000,
    .polling_clocks = 500,
    .totals_in_one_poll = 8,
    .prefetched_share = 0.8,
    .partial_sum_slowdown = 3,
    .seeding_share = 0.7,
    .seeding_share_of_products = 0.4,
    .unpipelined_stall = 2,
    .asynchronous_mma_stall = 1.3,
    .lone_block_stall = 1.2,
    .lone_chain_stall = 0.9,  // under 1, since the model already adds a fifth for units that overlap imperfectly
    .lagging_stall = 0.85,
    .own_loads_stall = 2.2,
    .two_stage_stall = 1.1,
    .few_warps_stall = 1.3,
    .lookahead_share = 0.5,
    .spilled_registers_to_double = 16,
};

// For a family that nobody has timed yet: Hopper's waits, at the datasheet's own clock.
constexpr Fit untimed(double warp_mma_share = 1) {
  Fit fit = kHopper;
  fit.sustained_clock_share = 1;
  fit.warp_mma_share = warp_mma_share;
  fit.busy_cache_bytes_per_clock = 256;  // no limit, since caches differ too much to guess one
  return fit;
}

/// It serves the architectures from `version` up to the next row's.
struct Row {
  TargetKind kind;
  int version;
  Machine machine;
};

using enum DeviceKind;

// From gfx10 on, a processor is a work-group processor. A target with no matrix unit never reads that column.
// clang-format off
constexpr auto kMachines = std::to_array<Row>({
  //             family              card           SMs   MHz  GB/s  f32 f64  matrix shared
  {Cuda,     50, {"maxwell",        {"GTX Titan X",  24, 1075,  336, 128,  4,     0,  128}, untimed()}},
  {Cuda,     60, {"pascal-gp100",   {"Tesla P100",   56, 1480,  732,  64, 32,     0,  128}, untimed()}},
  {Cuda,     61, {"pascal",         {"GTX 1080 Ti",  28, 1582,  484, 128,  4,     0,  128}, untimed()}},
  {Cuda,     70, {"volta",          {"Tesla V100",   80, 1530,  900,  64, 32,   512,  128}, untimed()}},
  {Cuda,     75, {"turing",         {"RTX 2080 Ti",  68, 1545,  616,  64,  2,   256,   64}, untimed()}},
  {Cuda,     80, {"ampere-ga100",   {"A100 40GB",   108, 1410, 1555,  64, 32,  1024,  128}, untimed()}},
  {Cuda,     86, {"ampere",         {"RTX 3090",     82, 1695,  936, 128,  2,   256,  128}, untimed()}},
  {Cuda,     89, {"ada",            {"RTX 4090",    128, 2520, 1008, 128,  2,   256,  128}, untimed()}},
  {Cuda,     90, {"hopper",         {"H100 SXM",    132, 1980, 3352, 128, 64,  2048,  128}, kHopper}},
  {Cuda,    100, {"blackwell-b200", {"B200",        148, 1965, 7700, 128, 64,  4096,  128}, untimed(0.25)}},
  {Cuda,    120, {"blackwell",      {"RTX 5090",    170, 2407, 1792, 128,  2,   256,  128}, untimed()}},
  {Hip,   0x900, {"vega",           {"MI50",         60, 1725, 1024,  64, 32,     0,  128}, untimed()}},
  {Hip,   0x908, {"cdna1",          {"MI100",       120, 1502, 1229,  64, 32,   512,  128}, untimed()}},
  {Hip,   0x90a, {"cdna2",          {"MI210",       104, 1700, 1638,  64, 64,   512,  128}, untimed()}},
  {Hip,   0x940, {"cdna3",          {"MI300X",      304, 2100, 5300, 128, 64,  1024,  128}, untimed()}},
  {Hip,   0x950, {"cdna4",          {"MI355X",      256, 2400, 8000, 128, 64,  2048,  256}, untimed(0.5)}},
  {Hip,  0x1010, {"rdna1",          {"RX 5700 XT",   20, 1905,  448, 128,  8,     0,  256}, untimed()}},
  {Hip,  0x1030, {"rdna2",          {"RX 6900 XT",   40, 2250,  512, 128,  8,     0,  256}, untimed()}},
  {Hip,  0x1100, {"rdna3",          {"RX 7900 XTX",  48, 2500,  960, 256,  4,   512,  256}, untimed()}},
  {Hip,  0x1200, {"rdna4",          {"RX 9070 XT",   32, 2970,  640, 256,  4,  1024,  256}, untimed()}},
});
// clang-format on

constexpr auto kFitFields = std::to_array<FitField>({
    {"sustained_clock_share", &Fit::sustained_clock_share, 0.6, 1.2},
    {"memory_share", &Fit::memory_share, 0.6, 1},
    {"warp_mma_share", &Fit::warp_mma_share, 0.1, 1},
    {"cache_bytes_per_clock", &Fit::cache_bytes_per_clock, 8, 256},
    {"processor_bytes_per_clock", &Fit::processor_bytes_per_clock, 2, 128},
    {"cache_bytes", &Fit::cache_bytes, 10000, 2000000},
    {"row_start_bytes", &Fit::row_start_bytes, 4, 256},
    {"busy_cache_bytes_per_clock", &Fit::busy_cache_bytes_per_clock, 8, 256},
    {"memory_latency_clocks", &Fit::memory_latency_clocks, 200, 4000},
    {"ring_refill_clocks", &Fit::ring_refill_clocks, 200, 6000},
    {"stages_held_by_consumer", &Fit::stages_held_by_consumer, 1, 1.95},
    {"trip_clocks", &Fit::trip_clocks, 1, 300},
    {"chained_trip_clocks", &Fit::chained_trip_clocks, 10, 1000},
    {"handover_clocks", &Fit::handover_clocks, 10, 1000},
    {"link_clocks", &Fit::link_clocks, 10, 1000},
    {"exchange_clocks", &Fit::exchange_clocks, 10, 2000},
    {"skinny_trip_clocks", &Fit::skinny_trip_clocks, 200, 6000},
    {"chain_operations", &Fit::chain_operations, 10, 2000},
    {"cluster_sum_operations", &Fit::cluster_sum_operations, 1000, 400000},
    {"least_multicast_sums", &Fit::least_multicast_sums, 1024, 65536},
    {"launch_clocks", &Fit::launch_clocks, 1000, 30000},
    {"cluster_launch_clocks", &Fit::cluster_launch_clocks, 100, 30000},
    {"block_start_clocks", &Fit::block_start_clocks, 10, 2000},
    {"split_k_clocks", &Fit::split_k_clocks, 1000, 60000},
    {"look_back_clocks", &Fit::look_back_clocks, 1000, 60000},
    {"polling_clocks", &Fit::polling_clocks, 10, 5000},
    {"totals_in_one_poll", &Fit::totals_in_one_poll, 1, 128},
    {"prefetched_share", &Fit::prefetched_share, 0.3, 1},
    {"partial_sum_slowdown", &Fit::partial_sum_slowdown, 1, 10},
    {"seeding_share", &Fit::seeding_share, 0.1, 1},
    {"seeding_share_of_products", &Fit::seeding_share_of_products, 0.1, 1},
    {"unpipelined_stall", &Fit::unpipelined_stall, 1, 4},
    {"asynchronous_mma_stall", &Fit::asynchronous_mma_stall, 1, 3},
    {"lone_block_stall", &Fit::lone_block_stall, 1, 3},
    {"lone_chain_stall", &Fit::lone_chain_stall, 0.7, 3},
    {"lagging_stall", &Fit::lagging_stall, 0.7, 3},
    {"own_loads_stall", &Fit::own_loads_stall, 1, 4},
    {"two_stage_stall", &Fit::two_stage_stall, 1, 3},
    {"few_warps_stall", &Fit::few_warps_stall, 1, 3},
    {"lookahead_share", &Fit::lookahead_share, 0.1, 1},
    {"spilled_registers_to_double", &Fit::spilled_registers_to_double, 2, 256},
});
static_assert(kFitFields.size() * sizeof(double) == sizeof(Fit), "every field is listed");

}  // namespace

std::span<const FitField> fit_fields() { return kFitFields; }

Machine machine_for(const Target& target, const DeviceRates& device) {
  const int version = std::max(target.version, device.version);
  const auto serves = [&](const Row& row) { return row.kind == target.kind && row.version <= version; };
  Machine machine = std::ranges::find_if(std::views::reverse(kMachines), serves)->machine;
  const bool is_newer = target.kind == TargetKind::Cuda && version > target.version;
  machine.shared_bytes_per_processor =
      (is_newer ? parse_target("sm_" + std::to_string(version)) : target).shared_bytes_per_processor;
  Datasheet& datasheet = machine.datasheet;
  if (device.clock_mhz > 0) datasheet.clock_mhz = device.clock_mhz;
  if (device.memory_gb_per_second > 0 && device.processors > 0) {
    datasheet.memory_gb_per_second = device.memory_gb_per_second;
    datasheet.processors = device.processors;
  }
  return machine;
}

}  // namespace kiln::gpu
