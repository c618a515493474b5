#pragma once

// Block IR to thread IR. Every decision has been made, so each op is translated by itself.

#include <memory>
#include <unordered_map>
#include <unordered_set>

#include "compiler/gpu/block_ir/block_ir.h"
#include "compiler/gpu/lower/emit/wide_loads.h"
#include "compiler/gpu/units/bulk_copy.h"
#include "compiler/gpu/units/mma.h"

namespace kiln::gpu {

/// The registers or the memory that stand for each value of block IR.
class Lowering {
 public:
  struct InFlight {
    const DotPlan* plan = nullptr;
    Accumulator accumulator;
  };

  struct Ring {
    const block::Ring* shape = nullptr;
    int buffer = 0;
    Reg data{};
    // With mbarriers: the first of each kind, and the cursor, which each side keeps in its own threads.
    Reg full{};
    Reg empty{};
    Builder::Variable stage{};
    Builder::Variable parity{};
    // Without: both cursors, as offsets in bytes.
    Builder::Variable reading{};
    Builder::Variable filling{};
  };

  struct Stage {
    const Ring* ring = nullptr;
    Reg address{};
    Reg full{};  ///< its mbarrier
  };

  struct Turns {
    Reg own{};  ///< mbarrier
    Reg other{};
    Builder::Variable parity{};
  };

  /// Adds the arguments that it uses to the launch of `source`.
  Lowering(block::Function& source, Function& function);

  const block::Function& source;
  Emitter e;
  Loader loader{e};
  std::unordered_map<ir::Value, SharedTile> shared;
  std::unordered_map<ir::Value, std::shared_ptr<InFlight>> in_flight;
  std::optional<TensorMemory> tensor_memory;
  std::unordered_map<ir::Value, Ring> rings;
  std::unordered_map<ir::Value, Stage> stages;
  std::unordered_map<ir::Value, Turns> turns;
  StoreBuffers store_buffers;
  std::unordered_map<const block::Op*, PendingStep> pending;  ///< of the products that lag
  std::unordered_set<const block::Op*> kept_live;             ///< products whose A is used once more after their loop

  void lower(const block::Region& region);

  Reg argument(Expr expr);
  Reg scalar(ir::Value value);
  /// A scalar is repeated, and a tile's registers are renamed.
  RegisterTile tile(ir::Value value, const Layout& layout);
  const RegisterTile& tile(ir::Value value) const { return tiles_[index_of(value)]; }
  /// True for an op that has none.
  Reg guard(const block::Op& op) { return op.guard ? scalar(*op.guard) : e.boolean(true); }
  /// The registers of several values, one after another, each in the layout of its counterpart.
  Regs flatten(std::span<const ir::Value> values, std::span<const ir::Value> counterparts);

  void define(ir::Value value, Reg reg) { scalars_[index_of(value)] = reg; }
  void define(ir::Value value, const RegisterTile& tile);
  /// Undoes `flatten`.
  void define_all(std::span<const ir::Value> values, const Regs& flat);

 private:
  std::vector<Expr>& arguments_;
  std::unordered_map<Expr, Reg> parameters_;
  std::vector<Reg> scalars_;         // by value
  std::vector<RegisterTile> tiles_;  // by value
};

// tiles.cpp
void translate(Lowering& l, const ir::Literal& literal, const block::Op& op);
void translate(Lowering& l, const ir::Iota& iota, const block::Op& op);
void translate(Lowering& l, const ir::Elementwise& elementwise, const block::Op& op);
void translate(Lowering& l, const ir::Reshape& reshape, const block::Op& op);
void translate(Lowering& l, const block::View& view, const block::Op& op);
void translate(Lowering& l, const block::Convert& conversion, const block::Op& op);
void translate(Lowering& l, const block::Shift& shift, const block::Op& op);
void translate(Lowering& l, const block::Blend& blend, const block::Op& op);
void translate(Lowering& l, const block::Gather& kind, const block::Op& op);
void translate(Lowering& l, const block::Allocate& allocate, const block::Op& op);
void translate(Lowering& l, const block::ReadPart& read, const block::Op& op);
void translate(Lowering& l, const block::WritePart& write, const block::Op& op);
void translate(Lowering& l, const block::Share& share, const block::Op& op);

// folds.cpp
void translate(Lowering& l, const block::Reduce& reduction, const block::Op& op);
void translate(Lowering& l, const block::Scan& scan, const block::Op& op);

// memory.cpp
void translate(Lowering& l, const block::Load& load, const block::Op& op);
void translate(Lowering& l, const block::Store& store, const block::Op& op);
void translate(Lowering& l, const block::Prefetch& hint, const block::Op& op);
void translate(Lowering& l, const block::Copy& copy, const block::Op& op);
void translate(Lowering& l, const block::BulkLoad& load, const block::Op& op);
void translate(Lowering& l, const block::Clip& clip, const block::Op& op);
void translate(Lowering& l, const block::BulkStore& store, const block::Op& op);
void translate(Lowering& l, const block::WaitCopies& wait, const block::Op& op);
void translate(Lowering& l, const block::WaitStores& wait, const block::Op& op);
void translate(Lowering& l, const block::Fence& fence, const block::Op& op);
void translate(Lowering& l, const block::Barrier& barrier, const block::Op& op);

// products.cpp
void translate(Lowering& l, const block::Mma& mma, const block::Op& op);
void translate(Lowering& l, const block::ReadyOperand& ready, const block::Op& op);
void translate(Lowering& l, const block::WaitMma& wait, const block::Op& op);
void translate(Lowering& l, const block::AllocateTensorMemory& allocate, const block::Op& op);
void translate(Lowering& l, const block::FreeTensorMemory& free, const block::Op& op);
/// With no `initial` values, the first product must overwrite it.
std::shared_ptr<Lowering::InFlight> new_accumulator(Lowering& l, const DotPlan& plan,
                                                    const std::optional<Regs>& initial);
/// The words of the As that wait in registers throughout a loop, for a `Fence` of liveness after it.
Regs held_operands(Lowering& l, const block::Region& body);
/// Before a loop and after it, for its product that lags, if it has one.
void begin_lagging(Lowering& l, const block::Op& loop);
void end_lagging(Lowering& l, const block::Op& loop);

// rings.cpp
void translate(Lowering& l, const block::Ring& shape, const block::Op& op);
void translate(Lowering& l, const block::InitRings& init, const block::Op& op);
void translate(Lowering& l, const block::AcquireEmpty& acquire, const block::Op& op);
void translate(Lowering& l, const block::Fill& fill, const block::Op& op);
void translate(Lowering& l, const block::Commit& commit, const block::Op& op);
void translate(Lowering& l, const block::AcquireFull& acquire, const block::Op& op);
void translate(Lowering& l, const block::Part& part, const block::Op& op);
void translate(Lowering& l, const block::Release& release, const block::Op& op);
void translate(Lowering& l, const block::Advance& advance, const block::Op& op);
void translate(Lowering& l, const block::Free& free, const block::Op& op);
void translate(Lowering& l, const block::Turns& turns, const block::Op& op);
void translate(Lowering& l, const block::TakeTurn& take, const block::Op& op);
void translate(Lowering& l, const block::PassTurn& pass, const block::Op& op);
SharedTile part_of_stage(Lowering& l, ir::Value stage, int part);

// control.cpp
void translate(Lowering& l, const ir::If& branch, const block::Op& op);
void translate(Lowering& l, const ir::Parallel& parallel, const block::Op& op);
void translate(Lowering& l, const block::For& loop, const block::Op& op);
void translate(Lowering& l, const block::StridedFor& loop, const block::Op& op);
void translate(Lowering& l, const block::Specialize& specialize, const block::Op& op);
void translate(Lowering& l, const block::GridIndex& index, const block::Op& op);
void translate(Lowering& l, const block::Ticket& ticket, const block::Op& op);
void translate(Lowering& l, const block::Assume& assume, const block::Op& op);

// reports.cpp
void translate(Lowering& l, const ir::Print& print, const block::Op& op);
void translate(Lowering& l, const block::Check& check, const block::Op& op);

}  // namespace kiln::gpu
