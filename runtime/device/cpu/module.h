#pragma once

// Loads and runs CPU images. None of this needs LLVM.

#include <memory>
#include <optional>
#include <string>

#include "runtime/abi/call.h"
#include "runtime/abi/image.h"

namespace kiln::cpu {

/// Why this machine cannot run a `CpuBlob` image, such as "it needs avx512f, which this processor lacks"; nothing if
/// it can.
std::optional<std::string> why_not_runnable(const Image& image);

/// How much of the processor a `CpuBlob` image uses. Of several that can run, the highest is likely the fastest.
int capability_of(const Image& image);

/// The threads that a launch uses unless told otherwise: `KILN_THREADS`, or else one for each processor in the affinity
/// mask.
int default_threads();

/// The code of a `CpuBlob` image, mapped into this process.
class Module {
 public:
  /// Throws `Error` if the image is damaged or this machine cannot run it.
  explicit Module(const Image& image);
  ~Module();

  /// Carries out `launch_plan`, which is the image's, and returns when it is done. `threads` counts the caller's own,
  /// and 0 means `default_threads()`. Throws `Error` if a guard or an `assert` fails. Any number of threads may call
  /// this at once, and so may the child of a `fork`.
  void run(const LaunchPlan& launch_plan, const Call& call, int threads = 0) const;

 private:
  struct Code;
  std::unique_ptr<Code> code_;
};

}  // namespace kiln::cpu
