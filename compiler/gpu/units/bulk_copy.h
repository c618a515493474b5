#pragma once

// A bulk copy engine in thread IR. NVIDIA's is TMA, whose descriptors are tensor maps.

#include <unordered_map>

#include "compiler/gpu/lower/emit/tile.h"
#include "compiler/gpu/plan/host.h"
#include "compiler/gpu/units/copy_engines.h"

namespace kiln::gpu {

/// What a bulk load or store needs to know besides its subscripts.
struct BulkAccess {
  const CopyEngine* engine = nullptr;
  Boxes boxes;
  int descriptor = 0;                       ///< of the tensor and the box, among those of the launch
  std::vector<int> axes;                    ///< of the tensor, in the descriptor's order
  std::vector<std::pair<int, int>> planes;  ///< axes of the tensor and of the tile, along which boxes lie side by side
  std::optional<int> outer;                 ///< the tensor's axis along which a box has its rows
  std::optional<Expr> is_empty;             ///< If so the descriptor is of a stand-in, and boxes must lie outside it.
};

/// Adds a descriptor to the launch.
BulkAccess describe_access(const CopyEngine& engine, const ir::TensorAccess& access, DType type, Boxes boxes,
                           Host& host, LaunchStep& launch);

void prefetch_descriptors(Emitter& e, int count);

struct BulkLoad {
  ir::Shape shape;
  Regs starts;  ///< by axis of the tensor
  SharedTile destination;
  Reg mbarrier{};
  Reg is_seldom_read{};
  int cluster = 1;
};

/// For one thread to run.
void start_bulk_load(Emitter& e, const BulkAccess& access, const BulkLoad& load);

/// The shared memory that a function's bulk stores take turns with, by the bytes of a piece.
using StoreBuffers = std::unordered_map<int, int>;

/// For every thread to run. The tile's place must not start below 0, nor be clipped but by the tensor's end.
void start_bulk_store(Emitter& e, const BulkAccess& access, const ir::Shape& shape, const Regs& starts,
                      const RegisterTile& tile, Reg enabled, StoreBuffers& buffers);

/// Until they no longer need the block's shared memory.
void await_bulk_stores(Emitter& e);

}  // namespace kiln::gpu
