#pragma once

#include <kiln/kernel.h>

#include <cstdint>
#include <memory>

#include "runtime/abi/call.h"
#include "runtime/abi/signature.h"
#include "runtime/abi/variant.h"

namespace kiln {

/// One variant, ready to run on one device. Any number of threads may use it at once.
class Runnable {
 public:
  virtual ~Runnable() = default;

  /// Reads `stream`, `threads` and `scratch` of the options.
  virtual void run(const Call& call, const LaunchOptions& options) const = 0;
  /// Gets ready for `run`, and gives the bytes of scratch memory that it would use.
  virtual std::uint64_t prepare(const Call& /*call*/, const LaunchOptions& /*options*/) const { return 0; }
};

/// Where a `Kernel` gets its code: from the JIT or from a bundle.
class VariantSource {
 public:
  virtual ~VariantSource() = default;

  /// The same object for the life of the source.
  virtual const Signature& signature() const = 0;

  /// Code that is right for every call that has `variant`'s facts. A `Kernel` keeps the answer, and asks once for each
  /// variant, size class and device, unless this throws; it may ask for different ones from several threads at once.
  /// Many size classes will want the same code, so a source should remember what it has loaded.
  virtual std::shared_ptr<const Runnable> find(const Variant& variant, const SizeClass& sizes, Device device) = 0;

  /// Whether there is code that is known to be right with the aliases that `variant` has. If not, `find` is asked for
  /// a variant with fewer, and the launch copies inputs.
  virtual bool runs_in_place(const Variant& /*variant*/, const SizeClass& /*sizes*/, Device /*device*/) {
    return false;
  }

  /// Fills in the compile-time parameters whose defaults use the others, such as `U = T`, as far as it can.
  virtual std::vector<std::optional<Constant>> with_defaults(std::vector<std::optional<Constant>> constants) {
    return constants;
  }
};

/// The caller's scratch memory, checked to hold `bytes` bytes at a multiple of 256; 0 if the caller gave none.
std::uint64_t callers_scratch(const LaunchOptions& options, std::uint64_t bytes);

}  // namespace kiln
