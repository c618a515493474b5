#include "compiler/gradient/analysis/overwrites.h"

#include "compiler/ir/operands.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;

// Whether the result is `term` plus something else, but for rounding.
bool adds_to(const ir::Kernel& kernel, const Op& op, Value term) {
  if (op.results.size() != 1 || std::ranges::count(op.operands, term) != 1) return false;
  const ir::Type& type = kernel.type_of(op.result());
  if (!is_float(type.dtype) || type.shape != kernel.type_of(term).shape) return false;
  return op.applies(Add) || op.applies(Convert) || (op.applies(Sub) && op.lhs() == term) ||
         (op.applies(Fma) && op.operands[2] == term) || (op.is<ir::Dot>() && ir::DotOp(op).accumulator() == term);
}

}  // namespace

Overwrites::Overwrites(const Places& places, const Activity& activity) : places_(places), activity_(activity) {
  ir::walk(places.defs.kernel.body, [&](const Op& op) {
    if (const Op* store = op.is<ir::Load>() ? store_that_adds_to(op) : nullptr) accumulations_.insert({&op, store});
  });
}

const Op* Overwrites::store_that_adds_to(const Op& load) const {
  const ir::UseDef& defs = places_.defs;
  const auto only_user = [&](Value value) { return defs.users(value).size() == 1 ? defs.users(value)[0] : nullptr; };
  Value sum = load.result();
  while (only_user(sum) != nullptr && adds_to(defs.kernel, *only_user(sum), sum)) sum = only_user(sum)->result();
  const Op* store = only_user(sum);
  if (store == nullptr || !store->is<ir::Store>() || defs.parent(*store) != defs.parent(load)) return nullptr;
  const std::vector<const Op*>& accesses = places_.accesses_of(load.access()->tensor);
  const auto next_write = std::find_if(std::ranges::find(accesses, &load), accesses.end(),
                                       [](const Op* access) { return !access->is<ir::Load>(); });
  const bool is_in_place =
      next_write != accesses.end() && *next_write == store && !has_gather(load) && ir::have_same_place(*store, load);
  return is_in_place ? store : nullptr;
}

std::vector<const Op*> Overwrites::writes_of(int tensor) const {
  std::vector<const Op*> writes = places_.accesses_of(tensor);
  std::erase_if(writes, [](const Op* access) { return access->is<ir::Load>(); });
  return writes;
}

// Of iterations that store one value to one place, all but one count as hidden.
bool Overwrites::may_hide(const Op& store, const Op& write) const {
  if (!replaces(store) || !activity_.is_active(ir::AccessOp(write).value())) return false;
  if (&write == &store) return !places_.is_injective(store);
  const bool may_be_earlier =
      places_.comes_before(write, store) || &places_.parallel_around(write) == &places_.parallel_around(store);
  return may_be_earlier && !places_.are_disjoint(write, store);
}

bool Overwrites::may_hide(const Op& store) const {
  return std::ranges::any_of(writes_of(store.access()->tensor),
                             [&](const Op* write) { return may_hide(store, *write); });
}

bool Overwrites::has_one_last_writer(int tensor) const {
  const std::vector<const Op*> writes = writes_of(tensor);
  const auto may_race = [&](const Op& a, const Op& b) {
    return &a != &b && &places_.parallel_around(a) == &places_.parallel_around(b) && !places_.are_disjoint(a, b) &&
           !(places_.is_owned(a) && places_.have_same_owners(a, b));
  };
  return writes.size() <= UINT8_MAX && std::ranges::all_of(writes, [&](const Op* write) {
           return replaces(*write) && !may_hide(*write, *write) &&
                  std::ranges::none_of(writes, [&](const Op* other) { return may_race(*write, *other); });
         });
}

}  // namespace kiln::gradient
