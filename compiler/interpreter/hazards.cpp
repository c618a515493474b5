#include "compiler/interpreter/hazards.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "compiler/ir/print.h"

namespace kiln::ir::interpreter {

void HazardWatch::begin_parallel(const Indices& counts) {
  counts_ = counts;
  Iteration iterations = 1;
  for (const std::int64_t count : counts) iterations *= static_cast<Iteration>(count);
  first_ = std::exchange(end_, end_ + iterations);
}

void HazardWatch::begin_iteration(const Indices& indices) {
  std::int64_t rank = 0;
  for (std::size_t i = 0; i < counts_.size(); ++i) rank = rank * counts_[i] + indices[i];
  running_ = first_ + static_cast<Iteration>(rank);
}

std::string HazardWatch::describe(Iteration iteration) const {
  std::int64_t rank = iteration - first_;
  std::string text = ")";
  for (std::size_t i = counts_.size(); i-- > 0; rank /= counts_[i]) {
    text.insert(0, fmt::format("{}{}", i == 0 ? "(" : ", ", rank % counts_[i]));
  }
  return text;
}

HazardWatch::Cell& HazardWatch::cell(int tensor, const std::byte* address) {
  const std::uintptr_t element = reinterpret_cast<std::uintptr_t>(address) / size_of(kernel_.tensors[tensor].dtype);
  return pages_[tensor][element / kPage][element % kPage];
}

void HazardWatch::add(Visitors& visitors) const {
  if (visitors.latest != running_) visitors = {running_, visitors.latest};
}

HazardWatch::Iteration HazardWatch::rival(const Visitors& visitors) const {
  const Iteration found = visitors.latest != running_ ? visitors.latest : visitors.other;
  return found >= first_ ? found : 0;
}

void HazardWatch::report(const Op& op, const std::string& message) {
  reported_.insert(&op);
  report_(fmt::format("{}: {}", to_string(kernel_, op.position), message));
}

void HazardWatch::report_load(const Op& op, Iteration reader, Iteration writer) {
  report(op,
         fmt::format("iteration {} of the `parallel` loads an element of `{}` that iteration {} stores, and they run "
                     "in any order; load it in a later `parallel`, or store to another tensor",
                     describe(reader), tensor_of(op).name, describe(writer)));
}

// Unwritten floats are NaN here, and a program may load them only to drop them. So they count once a result shows one.
void HazardWatch::note_unwritten(const Op& op) {
  if (unwritten_read_ == nullptr) unwritten_read_ = &op;
  if (!is_float(tensor_of(op).dtype)) report_unwritten(op);
}

void HazardWatch::report_unwritten(const Op& op) {
  if (reported_.contains(&op)) return;
  report(op, fmt::format("this reads an element of the scratch `{}` that nothing has stored", tensor_of(op).name));
}

void HazardWatch::load(const Op& op, const Addresses& addresses) {
  if (tensor_of(op).access == Access::In) return;
  for (const std::byte* address : addresses) {
    if (address == nullptr) continue;
    Cell& at = cell(op.access()->tensor, address);
    add(at.readers);
    if (at.writers.latest == 0 && !tensor_of(op).parameter) note_unwritten(op);
    const bool sees_own_store = at.writers.latest == running_ && !at.is_atomic;
    const Iteration writer = at.is_changed && !sees_own_store ? rival(at.writers) : 0;
    if (writer != 0 && !reported_.contains(&op)) report_load(op, running_, writer);
  }
}

void HazardWatch::check_repeats(const Op& op, const Addresses& addresses, const Elements& elements) {
  const bool is_update = tracking_.updated_by(op) != nullptr;
  std::unordered_map<const std::byte*, Bits> stored;
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    if (addresses[i] == nullptr) continue;
    const auto [entry, is_new] = stored.try_emplace(addresses[i], elements[i]);
    const bool is_lost = is_update && elements[i] != load_scalar(tensor_of(op).dtype, addresses[i]);
    if (is_new || (entry->second == elements[i] && !is_lost)) continue;
    return report(op, fmt::format("this store names one element of `{}` several times, and keeps only one of their "
                                  "values; `atomic_add`, `atomic_min` and `atomic_max` apply them all",
                                  tensor_of(op).name));
  }
}

void HazardWatch::write(const Op& op, const Addresses& addresses, const Elements& elements) {
  const Tensor& tensor = tensor_of(op);
  const bool is_atomic = op.is<Atomic>();
  const bool is_scatter = std::ranges::count(op.access()->subscripts, Subscript::Kind::Gather, &Subscript::kind) != 0;
  if (is_scatter && !is_atomic && !reported_.contains(&op)) check_repeats(op, addresses, elements);
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    if (addresses[i] == nullptr) continue;
    Cell& at = cell(op.access()->tensor, addresses[i]);
    if (is_atomic && at.writers.latest == 0 && !tensor.parameter) note_unwritten(op);
    if (unwritten_read_ != nullptr && tensor.parameter && std::isnan(to_double(tensor.dtype, elements[i])))
      report_unwritten(*unwritten_read_);
    const bool changes = is_atomic || load_scalar(tensor.dtype, addresses[i]) != elements[i];
    const Iteration writer = is_atomic && at.is_atomic ? 0 : rival(at.writers);
    const Iteration reader = rival(at.readers);
    at.is_changed = changes || (at.is_changed && at.writers.latest >= first_);
    at.is_atomic = is_atomic;
    add(at.writers);
    if (!changes || (writer == 0 && reader == 0) || reported_.contains(&op)) continue;
    if (writer == 0) {
      report_load(op, reader, running_);
    } else {
      report(op, fmt::format("iterations {} and {} of the `parallel` store different values to one element of `{}`, "
                             "which may keep either",
                             describe(writer), describe(running_), tensor.name));
    }
  }
}

}  // namespace kiln::ir::interpreter
