// The types of tile IR's ops were checked there. This checks what block IR adds: homes, layouts, the protocol of a
// ring, and that nothing is read while a matrix unit still works on it.

#include "compiler/gpu/block_ir/verify.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/gpu/block_ir/print.h"
#include "compiler/ir/print.h"
#include "runtime/support/fail.h"

namespace kiln::gpu::block {
namespace {

class Verifier {
 public:
  explicit Verifier(const Function& function) : function_(function), states_(function.values.size()) {}

  void check(const Region& region, const Op* owner) {
    define(region.parameters);
    std::vector<const Op*> unfinished;  // products, oldest first
    for (const Op& op : region.ops) {
      op_ = &op;
      for_each_use(op, [&](Value value) { check_visible(value); });
      for (std::size_t i = 0; i < op.operands.size(); ++i) check_operand(op, i);
      check_place(op, owner);
      check_ring(op);
      check_waits(op, unfinished);
      for (const Region& inner : op.regions) check(inner, &op);
      op_ = &op;
      define(op.results);
    }
    op_ = owner;
    for (const Value value : region.yields) check_visible(value);
    if (owner != nullptr && owner->is<For, ir::If>()) check_yields(region, *owner);
    for (const Op* mma : unfinished) {
      expect(states_[index_of(mma->result())] == State::Gone || std::ranges::count(region.yields, mma->result()) != 0,
             "a product is waited for, or carried to the next trip");
    }
    hide(region.parameters);
    for (const Op& op : region.ops) hide(op.results);
  }

 private:
  enum class State : std::uint8_t { Undefined, Visible, Gone };

  void expect(bool holds, const char* rule) const {
    if (holds) return;
    if (op_ == nullptr) bug("invalid block IR in {}: {}", function_.kernel.name, rule);
    bug("invalid block IR from {}: {}\n{}", ir::to_string(function_.kernel, op_->position), rule,
        to_string(function_, *op_));
  }

  void define(const std::vector<Value>& values) {
    for (const Value value : values) {
      expect(states_[index_of(value)] == State::Undefined && !function_[value].argument, "a value is defined once");
      expect(function_[value].home != Home::Deferred, "no tile is left deferred");
      expect((function_[value].home == Home::Uniform) == function_[value].type.is_scalar(), "only a scalar is uniform");
      states_[index_of(value)] = State::Visible;
    }
  }

  void hide(const std::vector<Value>& values) {
    for (const Value value : values) states_[index_of(value)] = State::Gone;
  }

  void check_visible(Value value) const {
    expect(function_[value].argument || states_[index_of(value)] == State::Visible,
           "a value is defined before its use, and is not used up");
  }

  bool is_in(Value tile, const Layout& layout) const {
    return function_[tile].home == Home::Registers &&
           layout::route(function_[tile].layout, layout) == layout::Route::Rename;
  }

  void check_operand(const Op& op, std::size_t i) {
    const Value operand = op.operands[i];
    if (const std::optional<Layout> layout = operand_layout(function_, op, i))
      expect(is_in(operand, *layout), "a tile is in the layout in which its op takes it");
    if (is_in_flight(function_[operand].home)) {
      expect(op.is<WaitMma>() || (op.is<Mma>() && i == 2 && is_in_flight(function_[op.result()].home)),
             "a tile in flight is only waited for, or taken over as an accumulator");
      hide({operand});
    }
    if (const auto* mma = op.as<Mma>(); mma != nullptr && i < 2 && function_[operand].home == Home::Registers)
      expect(mma->plan->unit().accepts(i == 0 ? MmaOperand::A : MmaOperand::B, Home::Registers),
             "the matrix unit takes that operand in registers");
  }

  void check_yields(const Region& region, const Op& owner) const {
    expect(region.yields.size() == owner.results.size(), "a region yields its op's results");
    for (std::size_t i = 0; i < region.yields.size(); ++i) {
      const ValueInfo& result = function_[owner.results[i]];
      expect(result.home == Home::Registers ? is_in(region.yields[i], result.layout)
                                            : function_[region.yields[i]].home == result.home,
             "what is yielded has its result's home and layout");
    }
  }

  void check_place(const Op& op, const Op* owner) const {
    expect(!op.is<ir::Parallel>(), "the tiles have been scheduled");
    expect(!op.is<Scan>() || op.as<Scan>()->across.has_value() == (op.as<Scan>()->chain != Scan::Chain::None),
           "an across scan has a chain");
    const bool is_set_up = op.is<Specialize, InitRings, Turns>() || (op.is<Ring>() && op.as<Ring>()->has_mbarriers());
    expect(!is_set_up || owner == nullptr, "roles, and rings with mbarriers, are set up once for the whole block");
    expect(!op.is<Specialize>() || op.as<Specialize>()->roles.size() == op.regions.size(), "each role has a region");
  }

  void check_ring(const Op& op) {
    if (const auto* ring = op.as<Ring>()) rings_[op.result()] = ring;
    if (op.is<AcquireEmpty, AcquireFull, Commit, Release, Advance, Free>()) {
      expect(rings_.contains(op.source()), "the operand is a ring");
      expect(!op.is<Release>() || rings_.at(op.source())->has_mbarriers(), "only a stage with mbarriers is released");
    }
    if (op.is<AcquireEmpty, AcquireFull>()) stages_[op.result()] = &op;
    if (op.is<Copy, BulkLoad, Fill, Clip, Part>()) {
      expect(stages_.contains(op.source()) && stages_.at(op.source())->is<AcquireFull>() == op.is<Clip, Part>(),
             "an empty stage is filled, and a full one is read");
      expect(!op.is<BulkLoad>() || rings_.at(stages_.at(op.source())->source())->has_mbarriers(),
             "a bulk copy has an mbarrier to arrive at");
    }
  }

  void check_waits(const Op& op, std::vector<const Op*>& unfinished) const {
    if (op.is<Mma>() && is_in_flight(function_[op.result()].home)) {
      expect(op.as<Mma>()->plan->can_overlap(), "only an asynchronous unit starts a product");
      unfinished.push_back(&op);
    }
    if (const auto* wait = op.as<WaitMma>()) {
      unfinished.erase(unfinished.begin(),
                       unfinished.end() - std::min<std::ptrdiff_t>(wait->pending, std::ssize(unfinished)));
      for (const Op* mma : unfinished)
        expect(std::ranges::count(op.operands, mma->result()) == 0,
               "a wait covers the products whose results it gives");
    }
    if (op.is<Release>())
      expect(unfinished.empty() || op.as<Release>()->lag > 0, "a stage is released after the products that read it");
  }

  const Function& function_;
  std::vector<State> states_;
  std::unordered_map<Value, const Ring*> rings_;
  std::unordered_map<Value, const Op*> stages_;  // to the ops that acquired them
  const Op* op_ = nullptr;
};

}  // namespace

void verify(const Function& function) { Verifier(function).check(function.body, nullptr); }

}  // namespace kiln::gpu::block
