#include "frontend/check/padding.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/operands.h"
#include "frontend/check/padding/live_counts.h"
#include "frontend/check/padding/uses.h"

namespace kiln::check {
namespace padding {
namespace {

using ir::Value;

// Each round takes the facts once more around the loops. Masks that are still new after some rounds are taken as lost.
constexpr int kRoundsOfNewMasks = 4;
constexpr int kMostRounds = 64;

// Runs the analysis over a `parallel` until nothing changes.
class Flow {
 public:
  Flow(const ir::Kernel& kernel, const SpanNotes& notes, syntax::Diagnostics& diagnostics)
      : notes_(notes),
        diagnostics_(diagnostics),
        tracking_(kernel),
        masks_(notes, live_counts(notes, tracking_)),
        facts_(notes, tracking_, masks_),
        uses_(notes, tracking_, masks_, facts_),
        leaks_(kernel.types.size()) {}

  const Masks& masks() const { return masks_; }

  Edits run(const ir::Op& parallel) {
    for (round_ = 0; round_ == 0 || unsettled_ != nullptr; ++round_) {
      if (round_ == kMostRounds) {
        diagnostics_.stop(
            unsettled_->position,
            std::string("the padding of a span passes through too many variables of this loop to be followed") +
                kRemedy);
      }
      uses_.edits.clear();
      unsettled_ = nullptr;
      visit(parallel.body());
    }
    if (effect_of_leak_) {
      diagnostics_.stop(
          effect_of_leak_->counts_at,
          std::string("the padding of a span could count here, and it is no longer known which positions it has") +
              kRemedy,
          {{effect_of_leak_->cut_at, "here one position is picked from it, or different parts of it meet"}});
    }
    return std::move(uses_.edits);
  }

 private:
  static constexpr const char* kRemedy = "; give it a value first, as in `x[s] else 0` or `where(live(s), x, 0)`";

  std::optional<Leak>& leak_of(Value value) { return leaks_[ir::index_of(value)]; }

  void visit(const ir::Region& region) {
    for (const ir::Op& op : region.ops) {
      if (op.is<ir::For>()) {
        visit_loop(op);
      } else if (op.is<ir::If>()) {
        visit_branch(op);
      } else if (op.is<ir::WithGradient>()) {
        visit_rule(op);
      } else {
        visit_plain(op);
      }
    }
  }

  void visit_plain(const ir::Op& op) {
    std::optional<Leak> leak = uses_.visit(op);
    for (const Value operand : op.operands) {
      if (leak_of(operand)) leak = leak_of(operand);
    }
    for (const Value result : op.results) leak_of(result) = leak;
    if (op.access() != nullptr && !op.is<ir::Load>() && !effect_of_leak_) effect_of_leak_ = leak;
  }

  // A gradient has the padding of its value.
  void visit_rule(const ir::Op& op) {
    Facts facts = facts_[op.source()];
    facts_.set(op.result(), facts);
    leak_of(op.result()) = leak_of(op.source());
    for (Fact& fact : facts) fact.content = {};
    facts_.set(op.body().parameters[0], std::move(facts));
    visit(op.body());
  }

  void visit_branch(const ir::Op& op) {
    for (const ir::Region& region : op.regions) visit(region);
    if (!effect_of_leak_) effect_of_leak_ = leak_of(ir::IfOp(op).condition());
    for (std::size_t i = 0; i < op.results.size(); ++i) {
      const Value a = ir::IfOp(op).then().yields[i];
      const Value b = ir::IfOp(op).otherwise().yields[i];
      facts_.set(op.results[i], facts_.join(a, b, op.position));
      leak_of(op.results[i]) = leak_of(a) ? leak_of(a) : leak_of(b);
    }
  }

  void visit_loop(const ir::Op& op) {
    const ir::Region& body = op.body();
    for (std::size_t i = 0; i < op.results.size() && round_ == 0; ++i) {
      facts_.set(ir::LoopOp(op).carried(i), facts_[ir::LoopOp(op).init(i)]);
      leak_of(ir::LoopOp(op).carried(i)) = leak_of(ir::LoopOp(op).init(i));
    }
    visit(body);
    if (!effect_of_leak_) effect_of_leak_ = leak_of(ir::LoopOp(op).count());
    if (!effect_of_leak_ && ir::leaves_early(op)) effect_of_leak_ = leak_of(ir::LoopOp(op).goes_on());
    for (std::size_t i = 0; i < op.results.size(); ++i) {
      const Value carried = ir::LoopOp(op).carried(i);
      const std::optional<Leak> leak =
          leak_of(ir::LoopOp(op).init(i)) ? leak_of(ir::LoopOp(op).init(i)) : leak_of(body.yields[i]);
      // Going forward only the last trip has padding, and no trip comes after it.
      const TiledSpan* span = leak ? &notes_.spans[leak->span] : nullptr;
      if (leak && !leak_of(carried) && (span->index.value != ir::LoopOp(op).index() || span->range.reversed)) {
        leak_of(carried) = leak;
        unsettled_ = &op;
      }
      leak_of(op.results[i]) = leak;
      if (widen(carried, ir::LoopOp(op).init(i), body.yields[i], op.position)) unsettled_ = &op;
      facts_.set(op.results[i], facts_[carried]);
    }
  }

  // Gives whether the facts of `carried` changed.
  bool widen(Value carried, Value first, Value next, ir::Position position) {
    const Facts before = facts_[carried];
    Facts facts = facts_.join(first, next, position);
    for (Fact& fact : facts) {
      const bool passes_through = facts_.under(next, fact.mask).content.copy_of == carried;
      fact.content = {(passes_through ? facts_.under(first, fact.mask) : fact).content.constant};
      const bool is_new = std::ranges::count(before, fact.mask, &Fact::mask) == 0;
      if (is_new && !fact.mask.is_whole_span() && round_ >= kRoundsOfNewMasks) fact.mask = masks_.lost(fact.mask);
    }
    facts.insert(facts.begin(), before.begin(), before.end());
    facts_.set(carried, std::move(facts));
    return !std::ranges::is_permutation(before, facts_[carried], [](const Fact& a, const Fact& b) {
      return a.mask == b.mask && a.role == b.role && a.content == b.content;
    });
  }

  const SpanNotes& notes_;
  syntax::Diagnostics& diagnostics_;
  ir::ValueTracking tracking_;
  Masks masks_;
  FactTable facts_;
  Uses uses_;
  std::vector<std::optional<Leak>> leaks_;  // by value
  std::optional<Leak> effect_of_leak_;
  int round_ = 0;
  const ir::Op* unsettled_ = nullptr;  // a loop whose facts changed in this round
};

}  // namespace
}  // namespace padding

void mask_padding(ir::Kernel& kernel, const SpanNotes& notes, syntax::Diagnostics& diagnostics) {
  if (notes.spans.empty()) return;
  padding::Flow flow(kernel, notes, diagnostics);
  padding::Edits edits;
  for (const ir::Op& op : kernel.body.ops) {
    if (op.is<ir::Parallel>()) edits.merge(flow.run(op));
  }
  padding::rewrite(kernel, notes, flow.masks(), edits);
}

}  // namespace kiln::check
