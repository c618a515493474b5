// What a warm launch costs the host, beside the bare driver call that it ends in.
//
// The driver's launch function is swapped for one that does nothing, to time Kiln alone, and for one that repeats the
// call it is given, to time the driver alone on the very same function and parameters.

#include <fmt/core.h>
#include <kiln/kiln.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <vector>

#include "runtime/device/gpu/gpu_device.h"
#include "runtime/device/resolve_target.h"
#include "tests/runtime/allocations.h"

namespace {

using namespace kiln;

constexpr int kBatch = 200;  // few enough that the driver's queue never fills
constexpr int kRounds = 301;
constexpr int kMillion = 1'000'000;

decltype(api::Common::launch) real_launch = nullptr;
double bare_nanoseconds = 0;

template <typename Action>
double nanoseconds_each(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kBatch; ++i) action();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / kBatch;
}

template <typename... Parameters>
api::Status launch_nothing(Parameters... /*parameters*/) {
  return 0;
}

template <typename... Parameters>
api::Status time_bare_launches(Parameters... parameters) {
  api::Status status = 0;
  bare_nanoseconds = nanoseconds_each([&] { status |= real_launch(parameters...); });
  return status;
}

double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

// Gives 0 on a system with no such file.
std::int64_t resident_kib() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmRSS:") continue;
  std::int64_t kib = 0;
  status >> kib;
  return kib;
}

template <typename Launch>
void measure(std::string_view title, driver::GpuDevice& gpu, const Launch& launch) {
  auto& hook = gpu.driver().calls.launch;
  real_launch = hook;
  launch();
  std::vector<double> whole;
  std::vector<double> bare;
  std::vector<double> alone;
  for (int round = 0; round < kRounds; ++round) {
    gpu.synchronize(nullptr);
    whole.push_back(nanoseconds_each(launch));
    gpu.synchronize(nullptr);
    hook = time_bare_launches;
    launch();
    bare.push_back(bare_nanoseconds);
    hook = launch_nothing;
    alone.push_back(nanoseconds_each(launch));
    hook = real_launch;
  }
  fmt::print("{:<34} {:>8.0f} {:>8.0f} {:>11.0f} {:>11.0f}\n", title, median(whole), median(bare),
             median(whole) - median(bare), median(alone));
}

void run() {
  const Device where = choose_device("");
  if (where.kind == DeviceKind::Cpu) throw Error("this benchmark needs a GPU");
  auto& gpu = static_cast<driver::GpuDevice&>(open_device(where));
  const driver::DeviceScope current(gpu.driver(), where.index);  // as it is in an application

  constexpr std::size_t pool_elements = 8 << 20;
  const std::shared_ptr<void> memory = gpu.allocate(pool_elements * sizeof(BF16));
  gpu.clear(memory.get(), pool_elements * sizeof(BF16), nullptr);
  const auto matrix = [&](std::size_t offset) {
    return view(static_cast<BF16*>(memory.get()) + offset, {1024, 1024}).on(where);
  };
  const Jit jit;
  const Kernel gemm = jit.load("lib:gemm");
  const auto same_tensors = [&] { gemm(matrix(0), matrix(2 << 20), matrix(4 << 20)); };
  std::size_t shift = 0;
  const auto new_tensors = [&] {
    shift = (shift + 128) % (1 << 20);
    gemm(matrix(shift), matrix((2 << 20) + shift), matrix((4 << 20) + shift));
  };

  fmt::print("{}, {}: lib:gemm in bf16 at 1024^3, median ns of {} rounds of {} launches\n", gpu.info().name,
             gpu.info().arch, kRounds, kBatch);
  fmt::print("{:<34} {:>8} {:>8} {:>11} {:>11}\n", "", "Kiln", "driver", "difference", "Kiln alone");
  measure("the same tensors", gpu, same_tensors);
  measure("new addresses at every launch", gpu, new_tensors);

  const std::int64_t resident = resident_kib();
  const std::int64_t before = test::allocations();
  for (int i = 0; i < kMillion; ++i) new_tensors();
  gpu.synchronize(nullptr);
  const std::int64_t allocations = test::allocations() - before;
  fmt::print("{} launches: {} heap allocations by Kiln, and resident memory went from {} to {} KiB\n", kMillion,
             allocations, resident, resident_kib());
}

}  // namespace

int main() {
  try {
    run();
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 1;
  }
}
