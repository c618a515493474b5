// Calls are inlined by now, so a call of the `fn` is found by matching its combiner's ops against the loop's.

#include "compiler/analysis/fn_reductions.h"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_set>

#include "compiler/analysis/combiner.h"
#include "compiler/analysis/running_values.h"
#include "compiler/ir/operands.h"

namespace kiln {
namespace {

using ir::Op;
using ir::Value;
using Values = std::unordered_set<Value>;

// Each bounds the cost of a search.
constexpr std::size_t kMostOps = 128;
constexpr int kMostSteps = 4096;

class Matcher {
 public:
  Matcher(const ir::UseDef& defs, const Op& loop, const Values& running, const ir::Region& combiner,
          const std::vector<std::size_t>& taken)
      : defs_(defs), loop_(loop), running_(running), taken_(taken), found_{combiner} {}

  std::optional<FnReduction> run() && {
    const std::size_t count = found_.combiner.yields.size();
    for (std::size_t item = 0; item < count; ++item) {
      std::size_t i = 0;
      while (i < loop_.op.results.size() && !match_item(item, i)) ++i;
      if (i == loop_.op.results.size()) return std::nullopt;
      found_.carried.push_back(i);
    }
    for (const Value later : std::span(found_.combiner.parameters).subspan(count)) {
      if (!twins_.contains(later)) return std::nullopt;
      found_.terms.push_back(twins_.at(later));
    }
    if (!is_private()) return std::nullopt;
    std::erase_if(found_.combiner.ops,
                  [&](const Op& op) { return op.results.empty() || !twins_.contains(op.result()); });
    return std::move(found_);
  }

 private:
  bool match_item(std::size_t item, std::size_t i) {
    const Value carried = loop_.carried(i);
    if (std::ranges::count(found_.carried, i) != 0 || std::ranges::count(taken_, i) != 0 ||
        (item > 0 && defs_.type_of(carried).shape != defs_.type_of(loop_.carried(found_.carried[0])).shape)) {
      return false;
    }
    const auto matches = [&](Value next, std::optional<Value> mask) {
      if (item == 0) found_.mask = mask;
      return mask == found_.mask && attempt([&] {
               return match(found_.combiner.parameters[item], carried) && match(found_.combiner.yields[item], next);
             });
    };
    if (matches(loop_.next(i), std::nullopt)) return true;
    const Op* op = defs_.defined_by(loop_.next(i), ScalarOp::Select);
    if (op == nullptr) return false;
    const ir::SelectOp select(*op);
    return select.if_false() == carried && !running_.contains(select.condition()) &&
           matches(select.if_true(), select.condition());
  }

  template <typename Try>
  bool attempt(const Try& try_to_match) {
    std::map<Value, Value> before = twins_;
    if (try_to_match()) return true;
    twins_ = std::move(before);
    return false;
  }

  // `pattern` is a value of the combiner.
  bool match(Value pattern, Value value) {
    if (++steps_ > kMostSteps || defs_.type_of(pattern).dtype != defs_.type_of(value).dtype) return false;
    if (const auto [twin, is_new] = twins_.emplace(pattern, value); !is_new) return twin->second == value;
    const Op* wanted = defs_.definition(pattern);
    if (wanted == nullptr) {
      const std::vector<Value>& parameters = found_.combiner.parameters;
      const bool is_later = std::ranges::find(parameters, pattern) - parameters.begin() >= std::ssize(parameters) / 2;
      return is_later ? !running_.contains(value) : running_.contains(value) && defs_.definition(value) == nullptr;
    }
    const Op* op = defs_.definition(value);
    if (op == nullptr || op->kind != wanted->kind || !op->regions.empty()) return false;
    const auto match_all = [&](const std::vector<Value>& operands) {
      return std::ranges::equal(wanted->operands, operands, [&](Value a, Value b) { return match(a, b); });
    };
    if (!op->is<ir::Elementwise>() || !commutes(op->as<ir::Elementwise>()->op)) return match_all(op->operands);
    return attempt([&] { return match_all(op->operands); }) || match_all({op->rhs(), op->lhs()});
  }

  // Whether what has been combined so far is seen by nothing but the next combination.
  bool is_private() const {
    Values own;
    for (const auto& [pattern, value] : twins_) {
      if (running_.contains(value)) own.insert(value);
    }
    for (const std::size_t i : found_.carried) own.insert(loop_.next(i));
    for (std::size_t i = 0; i < loop_.op.results.size(); ++i) {
      const bool is_ours = std::ranges::count(found_.carried, i) != 0;
      if (!is_ours && (own.contains(loop_.next(i)) || own.contains(loop_.carried(i)))) return false;
    }
    return std::ranges::all_of(own, [&](Value value) {
      return std::ranges::all_of(defs_.users(value), [&](const Op* user) {
        return user == &loop_.op || (!user->results.empty() && own.contains(user->result()));
      });
    });
  }

  const ir::UseDef& defs_;
  ir::LoopOp<const Op> loop_;
  const Values& running_;
  const std::vector<std::size_t>& taken_;  // the carried values of other reductions
  FnReduction found_;
  std::map<Value, Value> twins_;  // for values of the combiner, those of the loop
  int steps_ = 0;
};

}  // namespace

std::optional<ir::Region> without_skipping(const ir::UseDef& defs, ir::Region combiner) {
  const std::size_t count = combiner.yields.size() - 1;
  const std::array flags = {combiner.parameters.back(), combiner.parameters[count]};
  combiner.yields.pop_back();
  for (Value& item : combiner.yields) {
    for (const Value flag : flags) {
      const Op* select = defs.defined_by(item, ScalarOp::Select);
      if (select == nullptr || ir::SelectOp(*select).condition() != flag) return std::nullopt;
      item = ir::SelectOp(*select).if_true();
    }
  }
  std::erase_if(combiner.parameters, [&](Value parameter) { return std::ranges::count(flags, parameter) != 0; });
  return count > 0 ? std::optional(combiner) : std::nullopt;
}

std::vector<FnReduction> fn_reductions_of(const ir::UseDef& defs, const Op& parallel, const Op& loop) {
  std::vector<FnReduction> all;
  const Values running = running_values(loop);
  std::vector<std::size_t> taken;
  const auto try_combiner = [&](const ir::Region& combiner) {
    for (const ir::Region& one_way : {combiner, flipped(combiner)}) {
      while (std::optional<FnReduction> found = Matcher(defs, loop, running, one_way, taken).run()) {
        taken.insert(taken.end(), found->carried.begin(), found->carried.end());
        all.push_back(std::move(*found));
      }
    }
  };
  ir::walk(parallel.body(), [&](const Op& op) {
    if ((!op.is<ir::Reduce>() && !op.is<ir::Scan>()) || ir::FoldOp(op).combiner().ops.size() > kMostOps) return;
    try_combiner(without_skipping(defs, ir::FoldOp(op).combiner()).value_or(ir::FoldOp(op).combiner()));
  });
  return all;
}

}  // namespace kiln
