#pragma once

// Each function here appends the code of a piece of tile IR, and binds what that defines.

#include <string>
#include <utility>

#include "compiler/cpu/emit/frame.h"

namespace kiln::cpu {

struct ParallelOptions {
  std::string entry;
  double cycles = 0;          ///< about, for one iteration
  bool carry_across = false;  ///< Each chain stays on one thread, however few chains there are.
};

/// Adds a function for a `parallel` to the module, and its steps to the launch plan.
void emit_parallel(Builder& builder, const Plan& plan, HostPlan& host, const ir::Op& parallel,
                   const ParallelOptions& options);

void emit_op(Frame& frame, const ir::Op& op);
void emit_ops(Frame& frame, const ir::Region& region);

void emit_for(Frame& frame, const ir::Op& op);
void emit_if(Frame& frame, const ir::Op& op);
void emit_load(Frame& frame, const ir::Op& op);
/// Atomics too.
void emit_store(Frame& frame, const ir::Op& op);
void emit_atomic(Frame& frame, const ir::Op& op);
void emit_dot(Frame& frame, const ir::Op& op);
void emit_reduce(Frame& frame, const ir::Op& op);
/// A reduction for which `has_short_rows` holds.
void emit_short_rows(Frame& frame, const ir::Op& op);
void emit_scan(Frame& frame, const ir::Op& op);

/// For a renaming or a fused concatenation: the operand that holds the result's elements at `point`, and where.
std::pair<ir::Value, Point> origin_of(Frame& frame, const ir::Op& op, const Point& point);

/// How many positions of a span of a load or a store come before the end of the span and of the tensor.
Vec positions_before_end(Frame& frame, const ir::Op& access, int tensor_axis);

}  // namespace kiln::cpu
