// Strip mining: ops on tiles too large for the registers become a loop over strips of one axis.

#include "compiler/passes/strip_mine.h"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/analysis/combiner.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/independence.h"
#include "compiler/passes/strip_mine/rewrite.h"

namespace kiln {
namespace {

using ir::Value;

class StripMiner {
 public:
  StripMiner(ir::Kernel& kernel, ir::Region& region, const Independence& independence, const StripMineLimits& limits)
      : kernel_(kernel), region_(region), independence_(independence), limits_(limits) {}

  void run() {
    std::set<Value> tried;
    index_uses();
    for (std::size_t at = 0; at < region_.ops.size(); ++at) {
      const std::vector<Value>& results = region_.ops[at].results;
      if (results.empty() || !is_large(results[0]) || tried.contains(results[0])) continue;
      const std::set<std::size_t> members = connected_to(at);
      for (const std::size_t member : members)
        tried.insert(region_.ops[member].results.begin(), region_.ops[member].results.end());
      if (const std::optional<Strip> strip = choose_axis(members)) {
        replace(members, *strip);
        --at;  // another op has taken its place
      }
    }
  }

 private:
  bool is_large(Value value) const { return kernel_.type_of(value).elements() > limits_.largest; }

  // A use inside an op's regions counts as the op's own, and a yield as that of a place past the end.
  void index_uses() {
    definitions_.clear();
    users_.clear();
    uses_.assign(region_.ops.size(), {});
    for (std::size_t at = 0; at < region_.ops.size(); ++at) {
      const auto note = [&](const ir::Op& op) {
        uses_[at].insert(uses_[at].end(), op.operands.begin(), op.operands.end());
        for (const ir::Region& inner : op.regions)
          uses_[at].insert(uses_[at].end(), inner.yields.begin(), inner.yields.end());
      };
      note(region_.ops[at]);
      for (const ir::Region& inner : region_.ops[at].regions) ir::walk(inner, note);
      for (const Value value : uses_[at]) users_[value].push_back(at);
      for (const Value result : region_.ops[at].results) definitions_[result] = at;
    }
    for (const Value value : region_.yields) users_[value].push_back(region_.ops.size());
  }

  bool uses_any(std::size_t at, const std::set<std::size_t>& ops) const {
    return std::ranges::any_of(
        uses_[at], [&](Value value) { return definitions_.contains(value) && ops.contains(definitions_.at(value)); });
  }

  // The ops that large tiles join to `first`, and those on the way from one of them to another.
  std::set<std::size_t> connected_to(std::size_t first) {
    std::set<std::size_t> members = {first};
    for (std::vector<std::size_t> pending = {first}; !pending.empty();) {
      const ir::Op& op = region_.ops[pending.back()];
      pending.pop_back();
      const auto reach = [&](std::size_t at) {
        if (at < region_.ops.size() && members.insert(at).second) pending.push_back(at);
      };
      for (const Value operand : op.operands) {
        if (is_large(operand) && definitions_.contains(operand)) reach(definitions_.at(operand));
      }
      for (const Value result : op.results) {
        if (is_large(result)) std::ranges::for_each(users_[result], reach);
      }
    }
    std::set<std::size_t> downstream = members;
    for (std::size_t at = *members.begin(); at < *members.rbegin(); ++at) {
      if (uses_any(at, downstream)) downstream.insert(at);
    }
    for (auto at = downstream.rbegin(); at != downstream.rend(); ++at) {
      for (const Value result : region_.ops[*at].results) {
        if (std::ranges::any_of(users_[result], [&](std::size_t user) { return members.contains(user); }))
          members.insert(*at);
      }
    }
    return members;
  }

  // Gives every member the direction that agrees with `first`'s, if each has one.
  std::optional<std::map<std::size_t, OpAxis>> follow(const std::set<std::size_t>& members, const OpAxis& first) {
    std::map<std::size_t, OpAxis> chosen = {{*members.begin(), first}};
    for (std::vector<std::size_t> pending = {*members.begin()}; !pending.empty();) {
      const ir::Op& op = region_.ops[pending.back()];
      const OpAxis along = chosen.at(pending.back());
      pending.pop_back();
      const auto require = [&](std::size_t at, Value value, std::optional<int> axis) {
        const auto agrees = [&](const OpAxis& other) { return axis && has_axis(region_.ops[at], other, value, *axis); };
        if (!members.contains(at) || chosen.contains(at)) return !members.contains(at) || agrees(chosen.at(at));
        const std::vector<OpAxis> axes = axes_of(kernel_, region_.ops[at]);
        const auto found = std::ranges::find_if(axes, agrees);
        if (found != axes.end()) pending.push_back(chosen.emplace(at, *found).first->first);
        return found != axes.end();
      };
      for (std::size_t i = 0; i < op.operands.size(); ++i) {
        const auto source = definitions_.find(op.operands[i]);
        if (source != definitions_.end() && !require(source->second, op.operands[i], along.operands[i]))
          return std::nullopt;
      }
      for (const Value result : op.results) {
        if (!std::ranges::all_of(users_[result],
                                 [&](std::size_t user) { return require(user, result, along.results); }))
          return std::nullopt;
      }
    }
    return chosen;
  }

  static bool has_axis(const ir::Op& op, const OpAxis& along, Value value, int axis) {
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      if (op.operands[i] == value && along.operands[i] != axis) return false;
    }
    return std::ranges::find(op.results, value) == op.results.end() || along.results == axis;
  }

  // Of the axes that work, the one for which the fewest elements must be cut up, put together, or passed between
  // threads by the reductions that remain inside a trip.
  std::optional<Strip> choose_axis(const std::set<std::size_t>& members) {
    const auto is_member = [&](Value value) {
      return definitions_.contains(value) && members.contains(definitions_.at(value));
    };
    Strip strip;
    std::int64_t largest = 0;
    for (const std::size_t at : members) {
      const ir::Op& op = *strip.ops.emplace_back(&region_.ops[at]);
      for (const Value result : op.results) {
        largest = std::max(largest, kernel_.type_of(result).elements());
        if (std::ranges::any_of(users_[result], [&](std::size_t user) { return !members.contains(user); }))
          strip.outputs.insert(result);
      }
      if (!independence_.can_move(op) ||
          std::ranges::any_of(op.operands, [&](Value v) { return is_large(v) && !is_member(v); }))
        return std::nullopt;
    }
    if (std::ranges::any_of(strip.outputs, [&](Value value) { return is_large(value); })) return std::nullopt;

    std::optional<Strip> best;
    std::int64_t least_traffic = INT64_MAX;
    for (const OpAxis& first : axes_of(kernel_, *strip.ops[0])) {
      const auto chosen = first.results ? follow(members, first) : std::nullopt;
      if (!chosen || chosen->size() != members.size()) continue;
      std::int64_t traffic = 0;
      strip.axes.clear();
      for (const auto& [at, along] : *chosen) {
        const ir::Op& op = region_.ops[at];
        strip.axes.push_back(along);
        for (std::size_t i = 0; i < op.operands.size(); ++i) {
          if (along.operands[i] && !is_member(op.operands[i])) traffic += kernel_.type_of(op.operands[i]).elements();
        }
        if (op.is<ir::Reduce>() && along.results) traffic += kernel_.type_of(op.source()).elements() / 2;
        for (const Value result : op.results) {
          if (along.results && strip.outputs.contains(result)) traffic += kernel_.type_of(result).elements();
        }
      }
      strip.extent = kernel_.type_of(strip.ops[0]->result()).shape[*first.results];
      for (strip.step = 1; strip.extent % (2 * strip.step) == 0 && largest / strip.extent * strip.step < limits_.step;)
        strip.step *= 2;
      if (traffic < least_traffic) best = strip;
      least_traffic = std::min(least_traffic, traffic);
    }
    return best;
  }

  static bool is_addition(const ir::Op& op) { return op.applies(ScalarOp::Add); }

  // Fills in `strip.additions`, and gives their places. `later` are the ops that will follow the loop.
  std::set<std::size_t> take_additions(Strip& strip, const std::set<std::size_t>& later) {
    std::set<std::size_t> places;
    for (std::size_t i = 0; i < strip.ops.size(); ++i) {
      const ir::Op& op = *strip.ops[i];
      if (!op.is<ir::Reduce>() || strip.axes[i].results || op.results.size() != 1) continue;
      const ir::Region& combiner = ir::FoldOp(op).combiner();
      const std::vector<std::size_t>& users = users_[op.result()];
      if (!identity_of(kernel_, combiner) || combiner.ops.size() != 1 || !is_addition(combiner.ops[0]) ||
          users.size() != 1 || users[0] == region_.ops.size()) {
        continue;
      }
      const ir::Op& user = region_.ops[users[0]];
      const auto is_ready = [&](Value term) {
        return term == op.result() || !definitions_.contains(term) || !later.contains(definitions_.at(term));
      };
      if (is_addition(user) && kernel_.type_of(user.result()) == kernel_.type_of(op.result()) &&
          std::ranges::all_of(user.operands, is_ready)) {
        strip.additions[op.result()] = &user;
        places.insert(users[0]);
      }
    }
    return places;
  }

  // The loop stands where the last member did. What needed a member's result before that comes after it.
  void replace(const std::set<std::size_t>& members, Strip strip) {
    std::set<std::size_t> later = members;
    bool keeps_order = false;
    ir::Region rewritten;
    for (std::size_t at = 0; at < region_.ops.size(); ++at) {
      if (members.contains(at)) continue;
      const bool is_pinned = !independence_.can_move(region_.ops[at]);
      if (at > *members.rbegin() || uses_any(at, later) || (keeps_order && is_pinned)) {
        later.insert(at);
        keeps_order = keeps_order || is_pinned;
      }
    }
    if (std::ranges::any_of(later, [&](std::size_t at) { return !members.contains(at) && feeds(at, members); })) return;
    const std::set<std::size_t> additions = take_additions(strip, later);
    for (std::size_t at = 0; at < region_.ops.size(); ++at) {
      if (!later.contains(at)) rewritten.ops.push_back(std::move(region_.ops[at]));
    }
    append_loop(kernel_, rewritten, strip);
    for (const std::size_t at : later) {
      if (!members.contains(at) && !additions.contains(at)) rewritten.ops.push_back(std::move(region_.ops[at]));
    }
    region_.ops = std::move(rewritten.ops);
    index_uses();
  }

  bool feeds(std::size_t at, const std::set<std::size_t>& members) {
    return std::ranges::any_of(region_.ops[at].results, [&](Value result) {
      return std::ranges::any_of(users_[result], [&](std::size_t user) { return members.contains(user); });
    });
  }

  ir::Kernel& kernel_;
  ir::Region& region_;
  const Independence& independence_;
  const StripMineLimits& limits_;
  std::unordered_map<Value, std::size_t> definitions_;
  std::unordered_map<Value, std::vector<std::size_t>> users_;
  std::vector<std::vector<Value>> uses_;
};

void mine_region(ir::Kernel& kernel, ir::Region& region, const Independence& independence,
                 const StripMineLimits& limits) {
  StripMiner(kernel, region, independence, limits).run();
  for (ir::Op& op : region.ops) {
    if (!op.is<ir::For>() && !op.is<ir::If>()) continue;
    for (ir::Region& inner : op.regions) mine_region(kernel, inner, independence, limits);
  }
}

}  // namespace

void strip_mine(ir::Kernel& kernel, const Variant& variant, const StripMineLimits& limits) {
  const HostPlan host = plan_host(kernel, variant);
  for (ir::Op& parallel : kernel.body.ops) {
    if (parallel.is<ir::Parallel>()) mine_region(kernel, parallel.body(), Independence(parallel, host), limits);
  }
}

}  // namespace kiln
