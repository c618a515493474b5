#pragma once

#include <memory>
#include <optional>

#include "jit/kernel_source.h"
#include "runtime/launch/variant_source.h"
#include "runtime/support/interrupt.h"

namespace kiln {

/// The CPU images of one kernel that a build without LLVM carries: those in the bundle `kiln-cpu.kbundle`, beside the
/// program or library that holds the JIT. The bundle is read at the first call, so a program that stays on the GPU
/// never pays for it.
class CarriedImages {
 public:
  /// `kernel_source` must outlive this.
  explicit CarriedImages(const KernelSource& kernel_source) : kernel_source_(kernel_source) {}

  /// Null if none serves.
  std::shared_ptr<const Runnable> find(const Variant& variant, const SizeClass& sizes, Device device);
  bool runs_in_place(const Variant& variant, const SizeClass& sizes, Device device);

 private:
  /// Null unless the bundle has this kernel, made from the very same text.
  VariantSource* source();

  const KernelSource& kernel_source_;
  SlowMutex mutex_;
  std::optional<std::shared_ptr<VariantSource>> source_;
};

}  // namespace kiln
