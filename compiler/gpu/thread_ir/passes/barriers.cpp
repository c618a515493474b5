// Barrier insertion: a forward data-flow analysis of the accesses since the last barrier. Where a `MemoryEffect`
// conflicts with one of them, a barrier goes before it.

#include <algorithm>
#include <unordered_map>

#include "compiler/gpu/thread_ir/passes/passes.h"

namespace kiln::gpu {
namespace {

using Mode = inst::MemoryEffect::Mode;

// The accesses since the last barrier, on any path to here.
using Pending = std::vector<inst::MemoryEffect>;

// Gives whether any was new.
bool merge(Pending& into, const Pending& more) {
  const std::size_t known = into.size();
  for (const inst::MemoryEffect& effect : more) {
    const auto is_same = [&](const inst::MemoryEffect& other) {
      return other.space == effect.space && other.resource == effect.resource && other.mode == effect.mode &&
             other.site == effect.site;
    };
    if (std::ranges::none_of(into, is_same)) into.push_back(effect);
  }
  return into.size() > known;
}

class BarrierInserter {
 public:
  BarrierInserter(const Function& function, const std::vector<SharedInterval>& places)
      : places_(places),
        scope_(function.consumer_threads == function.threads ? inst::Barrier::Scope::Block
                                                             : inst::Barrier::Scope::Consumers) {}

  Pending visit(Block& block, Pending pending) {
    Block rewritten;
    rewritten.reserve(block.size());
    for (Instruction& instruction : block) {
      if (const auto* effect = instruction.as<inst::MemoryEffect>(); effect != nullptr && effect->mode != Mode::Hold) {
        if (conflict(pending, *effect)) {
          rewritten.push_back({inst::Barrier{scope_}, {}, {}, {}, instruction.position});
          pending.clear();
        }
        merge(pending, {*effect});
      } else if (const auto* barrier = instruction.as<inst::Barrier>()) {
        if (barrier->scope != inst::Barrier::Scope::Warp) pending.clear();
      } else if (instruction.as<inst::If>() != nullptr) {
        Pending after = instruction.blocks.size() == 2 ? visit(instruction.blocks[1], pending) : pending;
        merge(after, visit(instruction.blocks[0], pending));
        pending = std::move(after);
      } else if (!instruction.blocks.empty()) {
        if (instruction.as<inst::For>() != nullptr && must_wait(instruction.blocks[0], pending)) {
          rewritten.push_back({inst::Barrier{scope_}, {}, {}, {}, instruction.position});
          pending.clear();
        }
        visit_loop(instruction.blocks[0], pending);
      }
      rewritten.push_back(std::move(instruction));
    }
    block = std::move(rewritten);
    return pending;
  }

 private:
  struct Loop {
    Pending safe_after;
    std::optional<Pending> at_end;
  };

  // A trip starts from before the loop or from the end of another. Barriers only shrink what is pending at the end, so
  // the second visit sees the worst. Visits that bring nothing new are left out, or each level would double the time.
  void visit_loop(Block& body, Pending& pending) {
    Loop& loop = loops_[&body];
    if (merge(loop.safe_after, pending) || !loop.at_end) loop.at_end = visit(body, pending);
    merge(pending, *loop.at_end);
    if (merge(loop.safe_after, pending)) visit(body, pending);
  }

  // Whether the body of a loop would need a barrier for what came before the loop, which only its first trip needs.
  bool must_wait(const Block& body, const Pending& pending) const {
    Pending own;
    for (const Instruction& instruction : body) {
      if (instruction.as<inst::Barrier>() != nullptr) return false;
      const auto* effect = instruction.as<inst::MemoryEffect>();
      if (effect == nullptr || effect->mode == Mode::Hold) continue;
      if (conflict(own, *effect)) return false;
      if (conflict(pending, *effect)) return true;
      merge(own, {*effect});
    }
    return false;
  }

  bool conflict(const Pending& pending, const inst::MemoryEffect& effect) const {
    return std::ranges::any_of(pending, [&](const inst::MemoryEffect& earlier) { return conflict(earlier, effect); });
  }

  bool conflict(const inst::MemoryEffect& a, const inst::MemoryEffect& b) const {
    if (a.space != b.space || (a.mode == Mode::Read && b.mode == Mode::Read) || (a.site >= 0 && a.site == b.site))
      return false;
    if (a.space == Space::Global) return a.resource == b.resource;
    return places_[a.resource].begin < places_[b.resource].end && places_[b.resource].begin < places_[a.resource].end;
  }

  const std::vector<SharedInterval>& places_;
  inst::Barrier::Scope scope_;
  std::unordered_map<const Block*, Loop> loops_;  // A body stays where it is when its instruction moves.
};

// Iterations that share a block go their own ways. Each waits for its own warp, and a lone thread for nobody.
void finish(Block& block, const Function& function) {
  std::erase_if(block, [&](const Instruction& instruction) {
    return instruction.as<inst::MemoryEffect>() != nullptr ||
           (instruction.as<inst::Barrier>() != nullptr && function.packed == function.threads);
  });
  for (Instruction& instruction : block) {
    if (instruction.as<inst::Barrier>() != nullptr && function.packed > 1)
      instruction.kind = inst::Barrier{inst::Barrier::Scope::Warp};
    for (Block& inner : instruction.blocks) finish(inner, function);
  }
}

}  // namespace

void insert_barriers(Function& function, const std::vector<SharedInterval>& places) {
  BarrierInserter(function, places).visit(function.body, {});
  finish(function.body, function);
}

}  // namespace kiln::gpu
