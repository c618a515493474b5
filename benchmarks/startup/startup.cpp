// How long it takes to get the image of `lib:gemm`, from an empty cache and from a hit on disk. The driver's own load
// is left out, so this needs no GPU.
//
// usage: startup_benchmark [ARCH]

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <random>

#include "frontend/jit/engine.h"
#include "runtime/os/files.h"
#include "runtime/resolve_target.h"
#include "runtime/store/folder.h"

namespace {

using namespace kiln;

/// Everything from the kernel's name to its checked image, with nothing in memory.
double milliseconds_to_image(const JitOptions& options, const Target& target, std::uint64_t compiles) {
  const auto start = std::chrono::steady_clock::now();
  Engine engine(options);
  const Definition gemm(Program::load("lib:gemm"), "");
  Variant variant{.tensors = std::vector<TensorFacts>(gemm.signature.parameters.size(), {true, 1, Alignment::Whole}),
                  .compact = true};
  variant.constants.resize(gemm.signature.constants.size());
  variant.constants.front() = target.kind == TargetKind::Cpu ? DType::F32 : DType::BF16;
  engine.build({gemm, variant, {}, {target}});
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
  if (engine.statistics().compiled != compiles) throw Error("the cache did not behave as this benchmark expects");
  return took.count();
}

}  // namespace

int main(int argc, char** argv) try {
  const Target target = resolve_target(argc > 1 ? argv[1] : "").target;
  const JitOptions options{.cache_dir =
                               os::join(os::temporary_folder(), fmt::format("kiln-{}", std::random_device()()))};
  const double cold = milliseconds_to_image(options, target, 1);
  std::vector<double> hits(101);
  std::ranges::generate(hits, [&] { return milliseconds_to_image(options, target, 0); });
  std::ranges::sort(hits);
  fmt::print("lib:gemm for {}: {:.0f} ms from an empty cache; {:.3f} ms from disk (median of {})\n", target.name, cold,
             hits[hits.size() / 2], hits.size());
  store::Folder(options.cache_dir, 0, true).prune(0);
  os::remove(options.cache_dir);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
