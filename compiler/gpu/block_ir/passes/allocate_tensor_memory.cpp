// A block whose products accumulate in tensor memory takes its columns once, and the consumers give them back:
//
//     parallel { mma by tcgen05 }      =>      allocate_tmem columns=128;  parallel { mma by tcgen05 };  free_tmem

#include <bit>

#include "compiler/gpu/block_ir/builder.h"
#include "compiler/gpu/block_ir/passes/passes.h"

namespace kiln::gpu::block {

void allocate_tensor_memory(Function& function, const Plan& plan) {
  if (plan.tensor_memory_columns == 0) return;
  const auto columns = static_cast<int>(std::bit_ceil(static_cast<unsigned>(plan.tensor_memory_columns)));
  std::vector<Op>& ops = function.body.ops;
  ops.insert(ops.begin(), {AllocateTensorMemory{columns}, {}, {}, {}, plan.parallel->position});
  Builder(function, function.body, plan.parallel->position).add(FreeTensorMemory{});
}

}  // namespace kiln::gpu::block
