#pragma once

#include <memory>

#include "frontend/jit/definition.h"
#include "runtime/variant_source.h"

namespace kiln {

class Engine;

/// Gives code of the kind that the engine's `Mode` asks for.
std::shared_ptr<VariantSource> jit_source(std::shared_ptr<Engine> engine, Definition definition);

}  // namespace kiln
