#pragma once

#include "compiler/gpu/thread_ir/builder.h"

namespace kiln::gpu {

/// The correctly rounded `f32` quotient of each pair. A divisor that several share is inverted once.
Regs divide(Builder& b, const Regs& dividends, const Regs& divisors);

}  // namespace kiln::gpu
