// The rule of a fold needs what comes before each position. That is loaded from a saved output, or scanned again.

#include "compiler/gradient/normalise/identities.h"
#include "compiler/gradient/reverse/fold.h"
#include "runtime/support/scoped.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;

Values inits_of(const Fold& f) {
  if (f.kind.has_init) return f.a.all(f.operands.inits());
  Values identity;
  const std::vector<Bits> all = *left_identity(f.a.old, f.operands.combiner());
  for (const Bits bits : all) {
    const DType type = f.a.old.type_of(f.operands.inputs()[identity.size()]).dtype;
    identity.push_back(f.e.broadcast(f.e.literal(type, bits), f.lines()));
  }
  return identity;
}

Values scan_exclusively(const Fold& f, Values operands, const Values& first, std::optional<int> across) {
  const std::vector<ir::Type> types = f.e.types_of(operands);
  operands.insert(operands.end(), first.begin(), first.end());
  if (across) operands.push_back(f.a[f.operands.live()]);
  const ir::Scan kind{.axis = f.axis, .reverse = f.kind.reverse, .exclusive = true, .has_init = true, .across = across};
  return f.e.emit(kind, operands, types, {f.a.copy_combiner(f.op)});
}

Values scan_whole_chain(const Fold& f) {
  return scan_exclusively(f, f.a.all(f.operands.inputs()), inits_of(f), f.kind.across);
}

// Gives the prefixes, and keeps each tile's first. Then the adjoint's only chain runs backwards, and takes one pass.
Values keep_first_prefix(const Fold& f) {
  Values all = scan_whole_chain(f);
  if (!two_sided_identity(f.a.old, f.operands.combiner())) return all;
  std::vector<int>& tables = f.a.first_prefixes[&f.op];
  for (const Value before : all) {
    const Value first = f.first_position_of(before);
    tables.push_back(f.e.add_table("prefixes", {f.a.iterations}, f.e.type_of(first)));
    f.e.store(tables.back(), f.e.place_in_table({f.a.iteration}, f.lines()), first);
  }
  return all;
}

Values resume_from_tables(const Fold& f) {
  Emitter& e = f.e;
  const std::vector<Bits> identity = *two_sided_identity(f.a.old, f.operands.combiner());
  Values items;
  Values first;
  for (std::size_t i = 0; i < f.items; ++i) {
    const Value item = f.a[f.operands.inputs()[i]];
    items.push_back(e.apply(Select, {*f.live, item, e.literal(e.type_of(item).dtype, identity[i])}));
    first.push_back(e.load(f.a.first_prefixes.at(&f.op)[i], e.place_in_table({f.a.iteration}, f.lines())));
  }
  return scan_exclusively(f, items, first, std::nullopt);
}

}  // namespace

Values prefixes_of(const Fold& f) {
  const Values first = inits_of(f);
  Values before = f.a.first_prefixes.contains(&f.op) ? resume_from_tables(f) : scan_whole_chain(f);
  for (std::size_t i = 0; i < f.items && f.op.is<ir::Scan>(); ++i)
    before[i] = f.a.saved_outputs.reload_prefix(f.op, i, f.spread(first[i])).value_or(before[i]);
  return before;
}

Values step_from(const Fold& f, Values before) {
  const Values inputs = f.a.all(f.operands.inputs());
  before.insert(before.end(), inputs.begin(), inputs.end());
  Values after = f.a.copy_for(Adjoint::Purpose::Replay, f.operands.combiner(), before);
  for (std::size_t i = 0; i < f.items; ++i)
    after[i] = f.e.broadcast(f.live ? f.e.apply(Select, {*f.live, after[i], before[i]}) : after[i], f.shape);
  return after;
}

// One scan serves both the results and the rule.
void record_scan(Adjoint& a, const Op& scan) {
  const Fold fold(a, scan);
  const bool is_rerun = a.purpose == Adjoint::Purpose::Rerun;
  const Scoped purpose(a.purpose, Adjoint::Purpose::Replay);
  const Values before = a.prefixes[&scan] = is_rerun ? keep_first_prefix(fold) : prefixes_of(fold);
  a.bind(scan.results, fold.kind.exclusive ? before : step_from(fold, before));
}

}  // namespace kiln::gradient
