#pragma once

// Compiles kernels as they are called. Link `kiln::kiln`.

#include <kiln/runtime.h>

#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

enum class Mode : std::uint8_t {
  Native,     ///< Machine code, for the device that holds the tensors.
  Interpret,  ///< The reference interpreter, on host tensors.
  Simulate,   ///< The code for the GPU that `arch` names, run and checked by the simulator, on host tensors.
};

/// A field that is left as it is gives way to the environment variable named beside it.
struct JitOptions {
  std::string arch;  ///< `KILN_ARCH`, else each device's own
  Mode mode = Mode::Native;
  std::string cache_dir;         ///< `KILN_CACHE_DIR`, else `kiln` in the user's cache folder
  std::uint64_t cache_size = 0;  ///< in bytes; `KILN_CACHE_SIZE`, else 2 GiB
  std::string cache_url;         ///< of a Redis or Valkey server that machines share; `KILN_CACHE_URL`
  bool no_cache = false;         ///< Code is kept only in memory. `KILN_NO_CACHE`
  bool trust_cache = false;      ///< A folder that other users can write is used. `KILN_CACHE_TRUST`
  bool strict = false;           ///< Nothing is compiled, and a miss is an error. `KILN_STRICT`
  std::string record;            ///< a manifest to which each variant that is used is added; `KILN_RECORD`
  /// For experiments on the compiler, and not stable: fields to force in every schedule, as in `warps=8 stages=4`.
  std::string schedule;
  bool line_info = false;  ///< GPU code names the lines of its source, for profilers and sanitizers. `KILN_LINEINFO`
};

struct JitStatistics {
  std::uint64_t compiled = 0;  ///< images
  std::uint64_t recalled = 0;  ///< images read from the disk or the server
};

struct TuneOptions {
  LaunchOptions launch;  ///< as the launches to come will have them
  int trials = 48;       ///< the most candidates and schedules to time
  std::function<void(int done, int total)> progress;
};

struct TuneResult {
  std::string choice;         ///< the winning candidate and schedule, for people
  double seconds = 0;         ///< of one launch
  double seconds_before = 0;  ///< with what would have been chosen without this search
  int timed = 0;
  int dropped = 0;  ///< because they failed, or their results differed
};

struct BundleOptions {
  std::string arch;        ///< a list, such as `sm_80,sm_90a,gfx942,cpu:x86-64-v3`; without it, as for `kiln bundle`
  bool no_ptx = false;     ///< Adds no PTX but what the targets ask for.
  bool no_source = false;  ///< Leaves out the kernels' text.
  int threads = 0;         ///< to compile on; 0 uses every processor
};

/// A compiler with its cache. Copies share them, any thread may use one, and a `Kernel` may outlive its `Jit`.
///
///     kiln::Jit jit;
///     kiln::Kernel gemm = jit.load("lib:gemm");
///     gemm(kiln::view(a, {m, k}), kiln::view(b, {k, n}), kiln::view(c, {m, n}));
///
/// Below, `kernel` names one of several. A mistake in the text throws `Error`: here, or at the first call if the
/// kernel's types or sizes come from its arguments.
class Jit {
 public:
  Jit() : Jit(JitOptions{}) {}
  explicit Jit(const JitOptions& options);

  /// `program` is a `.kiln` file, the library's `lib:NAME`, or a bundle.
  Kernel load(const std::string& program, std::string_view kernel = {}) const;
  /// Uses the bundle's images, and compiles what they do not serve.
  Kernel load(const Bundle& bundle, std::string_view kernel = {}) const;
  Kernel compile(std::string_view source, std::string_view kernel = {}) const;

  /// `kernel` with `text` after the `=` of a compile-time parameter: a function such as `fn(x) = max(x, 0)` or `silu`,
  /// or candidates such as `[64, 128]`.
  Kernel specialize(const Kernel& kernel, std::string_view parameter, std::string_view text) const;

  /// The backward kernel: `NAME_backward` if the same file has one, and otherwise one that the compiler derives. That
  /// takes the same parameters with `dy` in place of each output `y`, and then an optional output `dx` for each input
  /// `x`.
  Kernel gradient(const Kernel& kernel) const;

  /// Times candidates and schedules on these arguments, writing only to copies of the outputs. The fastest is kept in
  /// the cache, for this target and size class. `kernel` uses it from now on, as does any that is loaded later.
  TuneResult tune(Kernel& kernel, const std::vector<Argument>& arguments, const TuneOptions& options = {}) const;

  /// Compiles and loads the code of `launches` in the background, on `threads` threads or on every processor. It reads
  /// no tensor. A launch that needs the code meanwhile waits for just its own. The future gives the first mistake, once
  /// all the others are ready; it may be dropped, which neither waits nor cancels.
  std::future<void> prepare(const std::vector<Launch>& launches, int threads = 0) const;

  /// Compiles `launches`, of kernels whose text this `Jit` loaded, into a bundle. It needs no GPU and ignores where the
  /// tensors are. Each also brings slower images that take any alignment and any strides.
  Bundle bundle(const std::vector<Launch>& launches, const BundleOptions& options = {}) const;

  /// The target when no tensors say where to run, such as `sm_90a`, `gfx942` or `cpu`.
  std::string target() const;
  JitStatistics statistics() const;

 private:
  std::shared_ptr<class Engine> engine_;
};

}  // namespace kiln
