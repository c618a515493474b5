#pragma once

#include <memory>

#include "jit/choose.h"
#include "runtime/launch/variant_source.h"

namespace kiln {

class Engine;

/// Gives code of the kind that the engine's `Mode` asks for.
std::shared_ptr<VariantSource> jit_source(std::shared_ptr<Engine> engine, KernelSource kernel_source);

/// Null unless `source` came from `jit_source` with this engine.
const KernelSource* kernel_source_behind(const VariantSource& source, const Engine& engine);

struct JitParts {
  Engine& engine;
  const KernelSource& kernel_source;
};

/// What `jit_source` made `source` of.
JitParts parts_of(const VariantSource& source);

/// As `Jit::specialize`, with the engine that `source` has.
std::shared_ptr<VariantSource> specialize(const VariantSource& source, std::string_view parameter,
                                          std::string_view text);

/// As `Jit::gradient`, likewise.
std::shared_ptr<VariantSource> gradient_of(const VariantSource& source);

/// As `Program::with_tape`, likewise.
std::shared_ptr<VariantSource> tape_of(const VariantSource& source);

/// The back end for a launch on `device`. `arch` is the caller's override, or empty.
Backend backend_for(std::string_view arch, Device device);

}  // namespace kiln
