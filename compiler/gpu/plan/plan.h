#pragma once

// The light plan of one `parallel` under one schedule: the instruction of each product, and which loads run ahead of
// their loops. A GEMM prices thousands of these, so block IR is built only for the one that is compiled.

#include <unordered_map>
#include <unordered_set>

#include "compiler/gpu/plan/analysis.h"
#include "compiler/gpu/units/copy_engines.h"
#include "compiler/gpu/units/dot_plan.h"
#include "compiler/passes/strip_mine.h"
#include "compiler/schedule.h"

namespace kiln::gpu {

/// 32 elements in each of 256 threads leave room for several tiles in registers.
inline constexpr StripMineLimits kStripMineLimits{.largest = 8192, .step = 2048};

inline constexpr int kLargestCluster = 8;  ///< that every card with clusters allows
inline constexpr int kMaxThreads = 1024;
inline constexpr int kMaxConsumerThreads = 512;  ///< beside a producer

/// A product among its neighbours.
struct PlannedDot : DotPlan {
  /// Where its accumulator starts. One that goes on from another product takes over that one's registers.
  enum class Start : std::uint8_t { Zero, Product, Elsewhere };
  Start start = Start::Elsewhere;
  std::vector<const ir::Op*> used_up;  ///< the earlier products whose results end in its operands
  int a_registers = 0;                 ///< in which the whole of A waits, if it does not come from shared memory

  /// One that must be in shared memory, whether or not a ring brings it there.
  struct SharedOperand {
    ir::Value tile{};
    int bytes = 0;
    bool outlasts_loop = false;
  };
  std::vector<SharedOperand> shared_operands;
};

/// A load that runs ahead of its loop, into a ring of buffers in shared memory.
struct PipelinedLoad {
  const ir::Op* load = nullptr;
  layout::SharedLayout layout;
  int offset = 0;  ///< within a stage
  Boxes boxes;     ///< for a bulk engine
  /// If it is transposed on its way, each thread loads neighbours along this axis, so that it can store them together.
  std::optional<int> run_axis;

  bool is_bulk() const { return !boxes.corners.empty(); }
  int bulk_bytes() const {
    return static_cast<int>(boxes.corners.size()) * boxes.width * boxes.rows * layout.element_bytes;
  }
};

struct Pipeline {
  const CopyEngine* engine = nullptr;  ///< A bulk one gets a producer, whose threads copy what that cannot.
  std::vector<PipelinedLoad> loads;
  int early_loads = 0;  ///< With `lookahead`, the first loads feed the first product, through a ring of their own.
  int stage_bytes = 0;
};

struct Plan {
  const ir::Op* parallel = nullptr;
  ParallelSchedule schedule;
  layout::Threads threads;  ///< that compute one iteration
  int packed = 1;           ///< iterations in a block
  bool has_across = false;
  int tensor_memory_columns = 0;
  std::unordered_map<const ir::Op*, PlannedDot> dots;

  std::unordered_map<const ir::Op*, Pipeline> pipelines;  ///< by loop
  /// Of one load and one stage, which runs ahead from tile to tile. The consumers move it to registers.
  std::optional<Pipeline> held;
  /// Loads that are brought into L2: by a loop for its next trip, or by the `parallel` for a later tile of its chains.
  std::unordered_map<const ir::Op*, std::vector<const ir::Op*>> prefetches;
  std::optional<int> cluster_dimension;  ///< Neighbours along it form a cluster.

  /// Null unless the value is loaded ahead.
  const PipelinedLoad* pipelined(ir::Value value) const;
  bool has_producer() const;
  /// The most copies that one of the producer's threads starts for a stage, apart from bulk ones.
  int copies_by_producer() const;
  bool looks_ahead() const;
  bool has_asynchronous_mma() const;
  /// Whether the tiles of an `across` chain go to separate blocks, by decoupled look-back.
  bool looks_back() const { return has_across && !schedule.carry_across; }
  /// Whether one block runs a whole chain, as a loop.
  bool loops_along_chain() const { return has_across && schedule.carry_across; }
};

/// In which threads copy it.
layout::Layout copying_layout(const Analysis& analysis, const PipelinedLoad& ahead, layout::Threads threads);

/// `select_scaled_products`, by the target's instructions.
void select_scaled_products(ir::Kernel& kernel, const Target& target);

bool can_run(const ParallelSchedule& schedule, const ir::Op& parallel, const Target& target);

/// Whether the parts of a split `parallel` make one cluster, and so need just one launch.
bool splits_in_cluster(const ParallelSchedule& schedule, const ir::Op& parallel, const Target& target);

/// Whether its one product should leave a step of each trip to the next, as `lag_products` arranges.
bool gains_by_lagging(const Plan& plan, const Target& target);

/// That each thread of the plan's producer keeps.
int producer_registers(const Plan& plan);

/// Whether the tiles of the `parallel` have at most that many elements, and it has no product.
bool is_tiny(const Analysis& analysis, const ir::Op& parallel, int elements);
/// How many iterations share a block, under a schedule that may ask for what cannot be.
int iterations_in_block(const Analysis& analysis, const ir::Op& parallel, const ParallelSchedule& schedule,
                        const Target& target);

/// Begins a plan, with an instruction and an accumulator layout for each product. These depend only on the warps.
Plan plan_dots(const Analysis& analysis, const ir::Op& parallel, const ParallelSchedule& schedule,
               const Target& target);

/// Finds the loops whose loads can run ahead under the plan's schedule, and how. It replaces what it found before.
void plan_pipelines(const Analysis& analysis, const Target& target, Plan& plan);

/// Why a load cannot start before the earlier trips of `loop` have ended, if it cannot.
std::optional<std::string_view> obstacle_to_running_ahead(const Analysis& analysis, const ir::Op& load,
                                                          const ir::Op& loop);

/// The plan's schedule, with each field that comes to nothing set to say so. Its splits must be possible.
ParallelSchedule schedule_as_run(const Analysis& analysis, const Plan& plan, const Target& target);

}  // namespace kiln::gpu
