// Split-K, for any loop whose carried values allow it: the trips are shared out, so that a few iterations can fill a
// large device.
//
//     parallel r {                        parallel part, r { for c of part { a = max(a, ...) }  A[r, part] = a }
//       for c { a = max(a, ...) }         parallel part, r { a = max(A[r, :])
//       for c { b += f(a, ...) }     =>                      for c of part { b += f(a, ...) }   B[r, part] = b }
//       for c { y[r, c] = g(a, b) }       parallel part, r { a = max(A[r, :]);  b = sum(B[r, :])
//     }                                                      for c of part { y[r, c] = g(a, b) } }
//
// Partial results are combined in a fixed order. Each new `parallel` runs the ops before its loop again, and dead code
// removal keeps what it needs. A loop that carries values stores only to tensors that nothing else touches, and all
// other writes are in the last `parallel`. So every write of an iteration still follows every load that it followed.
// Loops in the main branch of a last `if` stay in a copy of it, and only the last `parallel` has the other branch.

#include "compiler/passes/split_k.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "compiler/passes/simplify.h"
#include "compiler/passes/split_k/partials.h"

namespace kiln {
namespace split {
namespace {

using enum ScalarOp;
using ir::Builder;
using ir::Op;
using ir::Region;
using ir::Value;

class Splitter {
 public:
  Splitter(Builder& host, const Op& parallel, SplitLoops loops, const Split& split, Value parts)
      : host_(host), loops_(std::move(loops)), parts_{parallel, parts, split.parts}, is_in_cluster_(split.in_cluster) {}

  void run() {
    host_.position = parts_.parallel.position;
    for (const CarryingLoop& loop : loops_.carrying) split(loop);
    if (has_effects_left(parts_.parallel.body()))
      add_parallel(loops_.stores != nullptr ? std::optional(parts_.count) : std::nullopt, nullptr, nullptr);
  }

 private:
  using Finish = std::function<void(Builder&)>;

  bool has_effects_left(const Region& region) const {
    return std::ranges::any_of(region.ops, [&](const Op& op) {
      if (&op == loops_.branch.choice) return has_effects_left(op.regions[0]) || has_effects_left(op.regions[1]);
      return !partials_.contains(&op) && (shows_outside(op) || ir::effects_of(op).reports);
    });
  }

  void split(const CarryingLoop& carrying) {
    const Op& op = *carrying.loop;
    std::vector<std::unique_ptr<Partials>> all;
    for (const OpReduction& reduction : carrying.by_op) all.push_back(partials_of(host_, parts_, op, reduction));
    for (const FnReduction& reduction : carrying.by_fn) all.push_back(partials_of(host_, parts_, op, reduction));
    if (carrying.softmax) all.push_back(partials_of(host_, parts_, op, *carrying.softmax));
    if (!carrying.recurrences.empty()) {
      std::unique_ptr<SeededPartials> seeded = partials_of(host_, parts_, op, carrying.recurrences);
      add_parallel(host_.apply(Sub, {parts_.count, host_.integer(is_in_cluster_ ? 0 : 1)}), &op,
                   [&](Builder& builder) { seeded->store_totals(builder); });
      all.push_back(std::move(seeded));
    }
    add_parallel(parts_.count, &op, [&](Builder& builder) {
      Op loop = op;
      Share share = carrying.is_nest ? parts_.share_nest(builder, loop) : parts_.share(builder, loop);
      for (const auto& partials : all) partials->start(builder, loop, share);
      const std::vector<Value> results = run_share(builder, loop, share);
      for (const auto& partials : all) partials->store(builder, results);
    });
    partials_[&op] = std::move(all);
    for (const OpReduction& reduction : carrying.by_op) {
      if (reduction.fold != nullptr) partials_.try_emplace(reduction.fold);  // Each part has done it.
    }
  }

  // With `parts` for each iteration, if any. It ends with `finish` in place of `last`, or else runs to the end.
  void add_parallel(std::optional<Value> parts, const Op* last, const Finish& finish) {
    std::vector<Value> counts = parts_.parallel.operands;
    Region region{parts_.parallel.body().parameters, {}, {}};
    if (parts || is_in_cluster_) {
      counts.insert(is_in_cluster_ ? counts.end() : counts.begin(), is_in_cluster_ ? parts_.count : *parts);
      parts_.own = host_.kernel().new_value({DType::I64, {}});
      region.parameters.insert(is_in_cluster_ ? region.parameters.end() : region.parameters.begin(), parts_.own);
    }
    Builder builder(host_.kernel(), region);
    copy(builder, parts_.parallel.body(), parts.has_value(), last, finish);
    if (is_in_cluster_ && !parts) add_to_first_part(builder, std::exchange(region.ops, {}));
    host_.add(ir::Parallel{}, counts, {}, {host_.clone(region)});
  }

  void copy(Builder& builder, const Region& region, bool has_parts, const Op* last, const Finish& finish) const {
    for (const Op& op : region.ops) {
      builder.position = op.position;
      if (&op == last) return finish(builder);
      if (partials_.contains(&op)) {
        for (const auto& partials : partials_.at(&op)) partials->combine(builder);
      } else if (&op == loops_.stores) {
        run_share(builder, op, parts_.share(builder, op));
      } else if (&op == loops_.branch.choice) {
        std::vector<Region> branches(2);
        for (std::size_t i = 0; i < 2; ++i) {
          Builder inside(builder.kernel(), branches[i]);
          if (last == nullptr || &op.regions[i] == loops_.branch.taken)
            copy(inside, op.regions[i], has_parts, last, finish);
        }
        builder.add(ir::If{}, op.operands, {}, std::move(branches));
      } else if (has_parts && shows_outside(op)) {
        add_to_first_part(builder, {op});
      } else {
        builder.region().ops.push_back(op);
      }
    }
  }

  void add_to_first_part(Builder& builder, std::vector<Op> ops) const {
    builder.add(ir::If{}, {builder.apply(Eq, {parts_.own, builder.integer(0)})}, {},
                {Region{{}, std::move(ops), {}}, Region{}});
  }

  Builder& host_;
  SplitLoops loops_;
  Parts parts_;
  bool is_in_cluster_;
  std::map<const Op*, std::vector<std::unique_ptr<Partials>>> partials_;  // of the loops that have been split so far
};

// One `parallel`, once the last waves have been peeled.
struct Job {
  int origin = 0;
  Split split;
  Value parts{};
};

std::vector<Job> peel_last_waves(ir::Kernel& kernel, const std::vector<Split>& splits) {
  std::vector<Job> jobs;
  Builder host(kernel, kernel.body);
  int index = 0;
  for (Op& op : std::exchange(kernel.body.ops, {})) {
    if (op.is<ir::Parallel>()) {
      Job job{index, splits[index]};
      if (job.split.parts > 1 && job.split.wave.blocks > 0 && !job.split.in_cluster) {
        LastWave last = peel_last_wave(host, op, job.split.wave, job.split.parts);
        jobs.push_back({index});
        op = std::move(last.parallel);
        job.parts = last.parts;
      } else if (job.split.parts > 1) {
        job.parts = host.integer(job.split.parts);
      }
      jobs.push_back(job);
      ++index;
    }
    kernel.body.ops.push_back(std::move(op));
  }
  return jobs;
}

}  // namespace
}  // namespace split

std::vector<int> split_k(ir::Kernel& kernel, const Variant& variant, const std::vector<Split>& splits) {
  const std::vector<split::Job> jobs = split::peel_last_waves(kernel, splits);
  std::vector<SplitLoops> loops;
  for (const ir::Op* parallel : ir::parallels_of(kernel))
    loops.push_back(jobs[loops.size()].split.parts > 1 ? loops_to_split(kernel, variant, *parallel) : SplitLoops{});

  std::vector<int> origins;
  ir::Builder host(kernel, kernel.body);
  std::size_t i = 0;
  for (ir::Op& op : std::exchange(kernel.body.ops, {})) {
    const bool is_parallel = op.is<ir::Parallel>();
    if (is_parallel && loops[i].count() > 0) {
      split::Splitter(host, op, loops[i], jobs[i].split, jobs[i].parts).run();
    } else {
      kernel.body.ops.push_back(std::move(op));
    }
    if (is_parallel) origins.resize(ir::parallels_of(kernel).size(), jobs[i++].origin);
  }
  if (std::ranges::any_of(splits, [](const Split& split) { return split.parts > 1; })) simplify(kernel);
  return origins;
}

}  // namespace kiln
