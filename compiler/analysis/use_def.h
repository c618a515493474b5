#pragma once

// Use-def and def-use chains: which op defines a value, which ops use it, and what lies inside what.

#include <numeric>
#include <span>
#include <unordered_map>
#include <vector>

#include "compiler/ir/ir.h"

namespace kiln::ir {

/// For tile IR or block IR, whose ops must not move or change meanwhile. Uses and parents are found when they are first
/// asked for, so threads must not share one.
template <typename SomeOp>
class BasicUseDef {
 public:
  using SomeRegion = typename decltype(SomeOp::regions)::value_type;

  BasicUseDef(const SomeRegion& body, std::size_t value_count) : body_(body), sites_(value_count) {
    define(body, nullptr);
  }

  /// Null for a region's parameter.
  const SomeOp* definition(Value value) const { return sites_[index_of(value)].definition; }
  /// The region that defines the value, or has it as a parameter.
  const SomeRegion* region(Value value) const { return sites_[index_of(value)].region; }
  /// The op of that region; null for the outermost.
  const SomeOp* owner(Value value) const { return sites_[index_of(value)].owner; }

  /// Null in the outermost region.
  const SomeOp* parent(const SomeOp& op) const {
    if (!op.results.empty()) return owner(op.results[0]);
    if (parents_.empty()) find_parents(body_, nullptr);
    return parents_.at(&op);
  }

  bool is_inside(Value value, const SomeOp& op) const {
    const SomeOp* around = owner(value);
    while (around != nullptr && around != &op) around = parent(*around);
    return around != nullptr;
  }

  /// One entry for each use. A yield counts as a use by the op that owns the region.
  std::span<const SomeOp* const> users(Value value) const {
    if (first_user_.empty()) find_users();
    const std::size_t i = index_of(value);
    return std::span(users_).subspan(first_user_[i], first_user_[i + 1] - first_user_[i]);
  }

 private:
  struct Site {
    const SomeOp* definition = nullptr;
    const SomeRegion* region = nullptr;
    const SomeOp* owner = nullptr;
  };

  void define(const SomeRegion& region, const SomeOp* owner) {
    for (const Value parameter : region.parameters) sites_[index_of(parameter)] = {nullptr, &region, owner};
    for (const SomeOp& op : region.ops) {
      for (const SomeRegion& inner : op.regions) define(inner, &op);
      for (const Value result : op.results) sites_[index_of(result)] = {&op, &region, owner};
    }
  }

  void find_parents(const SomeRegion& region, const SomeOp* owner) const {
    for (const SomeOp& op : region.ops) {
      if (op.results.empty()) parents_[&op] = owner;
      for (const SomeRegion& inner : op.regions) find_parents(inner, &op);
    }
  }

  template <typename Visit>
  static void for_each_use(const SomeRegion& region, const SomeOp* owner, const Visit& visit) {
    for (const SomeOp& op : region.ops) {
      for (const Value operand : op.operands) visit(operand, &op);
      for (const SomeRegion& inner : op.regions) for_each_use(inner, &op, visit);
    }
    for (const Value yielded : region.yields) visit(yielded, owner);
  }

  void find_users() const {
    first_user_.resize(sites_.size() + 2);
    for_each_use(body_, nullptr, [&](Value value, const SomeOp* /*user*/) { ++first_user_[index_of(value) + 2]; });
    std::partial_sum(first_user_.begin(), first_user_.end(), first_user_.begin());
    users_.resize(first_user_.back());
    for_each_use(body_, nullptr,
                 [&](Value value, const SomeOp* user) { users_[first_user_[index_of(value) + 1]++] = user; });
  }

  const SomeRegion& body_;
  std::vector<Site> sites_;
  mutable std::unordered_map<const SomeOp*, const SomeOp*> parents_;  // of the ops that have no result
  mutable std::vector<const SomeOp*> users_;                          // of each value in turn
  mutable std::vector<std::uint32_t> first_user_;                     // by value, into `users_`
};

class UseDef : public BasicUseDef<Op> {
 public:
  explicit UseDef(const Kernel& kernel) : BasicUseDef(kernel.body, kernel.types.size()), kernel(kernel) {}

  const Kernel& kernel;

  const Type& type_of(Value value) const { return kernel.type_of(value); }
  /// Null unless an op of that kind defines the value.
  template <typename Kind>
  const Op* defined_by(Value value) const {
    const Op* op = definition(value);
    return op != nullptr && op->is<Kind>() ? op : nullptr;
  }
  const Op* defined_by(Value value, ScalarOp elementwise) const {
    const Op* op = definition(value);
    return op != nullptr && op->applies(elementwise) ? op : nullptr;
  }
  std::optional<Bits> literal(Value value) const {
    const Op* op = defined_by<Literal>(value);
    return op != nullptr ? std::optional(op->as<Literal>()->value) : std::nullopt;
  }
};

}  // namespace kiln::ir
