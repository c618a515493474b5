// How long it takes to get the source and the image of `lib:gemm`, and how the first grows with a kernel's length. The
// driver's own load is left out, so this needs no GPU.
//
// usage: startup_benchmark [ARCH]

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <random>

#include "jit/engine.h"
#include "runtime/device/resolve_target.h"
#include "runtime/store/folder.h"
#include "runtime/support/os/files.h"

namespace {

using namespace kiln;

double median_milliseconds(int runs, const std::function<void()>& work) {
  std::vector<double> times;
  for (int run = 0; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    work();
    times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

/// For a kernel whose parameters are matrices of the type that its first compile-time parameter names.
CompileRequest request_for(const KernelSource& kernel_source, const Target& target) {
  const Signature& signature = kernel_source.signature;
  Variant variant{.tensors = std::vector<TensorFacts>(signature.parameters.size(), {true, 1, Alignment::Whole}),
                  .compact = true};
  variant.constants.resize(signature.constants.size());
  variant.constants.front() = target.kind == TargetKind::Cpu ? DType::F32 : DType::BF16;
  return {kernel_source, variant, {}, {target}};
}

void make_source(const Program& program, const Target& target) {
  const KernelSource kernel_source(program, "");
  const CompileRequest request = request_for(kernel_source, target);
  use_first_that_fits(request, rank_configs(request, ScheduleOverride("")), [&](const Config& config) {
    request.backend.print(config.kernel(), request.variant, config.schedule());
  });
}

/// Everything from the kernel's name to its checked image, with nothing in memory.
void get_image(const JitOptions& options, const Target& target, std::uint64_t compiles) {
  Engine engine(options);
  engine.build(request_for({Program::load("lib:gemm"), ""}, target));
  if (engine.statistics().compiled != compiles) throw Error("the cache did not behave as this benchmark expects");
}

/// For each new class of sizes that needs no new image.
double milliseconds_for_new_sizes(const JitOptions& options, const Target& target) {
  const KernelSource gemm(Program::load("lib:gemm"), "");
  CompileRequest request = request_for(gemm, target);
  Engine engine(options);
  std::vector<double> times;
  for (std::int64_t i = 0; i < 64; ++i) {
    request.sizes = {{2048 + 256 * (i % 8), 4096, 4096 + 512 * (i / 8)}};
    const std::uint64_t compiled = engine.statistics().compiled;
    const double took = median_milliseconds(1, [&] { engine.build(request); });
    if (i > 0 && engine.statistics().compiled == compiled) times.push_back(took);
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

/// Each step has a load, a reduction, a scan, a product and some arithmetic.
std::string long_kernel(int steps) {
  std::string text =
      "kernel long<T>(x: T[M, N], w: T[N, N], out y: T[M, N]) {\n"
      "  parallel m in tiles(M, 64), n in tiles(N, 64) {\n"
      "    var t = x[m, n]\n";
  for (int step = 0; step < steps; ++step) {
    text += fmt::format(
        "    t = dot(T(exp(t - max(t, axis = 1)[:, None])), w[span(N / {0}, 64), n])\n"
        "    t = cumsum(t, axis = 1) * {0} + x[m + {0}, n]\n",
        step + 1);
  }
  return text + "    y[m, n] = t\n  }\n}\n";
}

double peak_megabytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

}  // namespace

int main(int argc, char** argv) try {
  const Target target = resolve_target(argc > 1 ? argv[1] : "").target;
  const JitOptions options{.cache_dir =
                               os::join(os::temporary_folder(), fmt::format("kiln-{}", std::random_device()()))};
  fmt::print("lib:gemm for {}: {:.1f} ms from text to source\n", target.name,
             median_milliseconds(21, [&] { make_source(Program::load("lib:gemm"), target); }));
  const double megabytes_before = peak_megabytes();
  for (const int steps : {4, 40, 400}) {
    const double took = median_milliseconds(3, [&] { make_source(Program::parse(long_kernel(steps)), target); });
    fmt::print("a kernel of {} steps: {:.1f} ms from text to source, {:.0f} MB more at the peak\n", steps, took,
               peak_megabytes() - megabytes_before);
  }
  const double cold = median_milliseconds(1, [&] { get_image(options, target, 1); });
  fmt::print("lib:gemm for {}: {:.0f} ms to its image from an empty cache, {:.3f} ms from disk\n", target.name, cold,
             median_milliseconds(101, [&] { get_image(options, target, 0); }));
  fmt::print("lib:gemm for {}: {:.3f} ms for new sizes whose image is at hand\n", target.name,
             milliseconds_for_new_sizes(options, target));
  store::Folder(options.cache_dir, 0, true).prune(0);
  os::remove(options.cache_dir);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
