#include "compiler/interpreter/interpret.h"

#include <algorithm>
#include <cstdio>
#include <map>
#include <new>
#include <numeric>
#include <optional>
#include <unordered_map>
#include <utility>

#include "compiler/interpreter/hazards.h"
#include "compiler/interpreter/memory.h"
#include "compiler/interpreter/scans.h"
#include "compiler/ir/operands.h"
#include "compiler/ir/print.h"
#include "runtime/support/fail.h"
#include "runtime/support/interrupt.h"
#include "runtime/types/scalar_text.h"

namespace kiln::ir {
namespace {

using interpreter::Columns;
using interpreter::Elements;
using interpreter::Indices;
using interpreter::Memory;
using interpreter::Stream;

constexpr double kMaxScratchElements = 0x1p44;
// A tile is freed after its last use, so that memory follows what is live and not the length of the kernel. Smaller
// ones than this keep their storage for the next iteration.
constexpr std::int64_t kFreedElements = 256;

// A run of a `parallel`'s ops in which no dimension is scanned across in both directions. Every iteration of a
// chain finishes one phase before any starts the next.
struct Phase {
  std::span<const Op> ops;
  std::map<int, bool> reversed;  // by dimension
};

std::vector<Phase> phases_of(const Region& body) {
  std::vector<Phase> phases = {{body.ops}};
  for (const Op& op : body.ops) {
    const auto* scan = op.as<Scan>();
    if (scan == nullptr || !scan->across) continue;
    if (phases.back().reversed.emplace(*scan->across, scan->reverse).first->second == scan->reverse) continue;
    const std::span<const Op> rest = phases.back().ops;
    const auto before = static_cast<std::size_t>(&op - rest.data());
    phases.back().ops = rest.first(before);
    phases.push_back({rest.subspan(before), {{*scan->across, scan->reverse}}});
  }
  return phases;
}

// Steps `indices` along `dimensions`, the last fastest. After the last combination it leaves zeros and gives false.
bool advance(Indices& indices, const Indices& counts, const std::vector<int>& dimensions) {
  for (std::size_t i = dimensions.size(); i-- > 0;) {
    if (++indices[dimensions[i]] < counts[dimensions[i]]) return true;
    indices[dimensions[i]] = 0;
  }
  return false;
}

std::string format_tile(DType type, std::span<const int> shape, std::span<const Bits> elements) {
  if (shape.empty()) return format_scalar(type, elements[0]);
  const std::size_t each = elements.size() / static_cast<std::size_t>(shape[0]);
  std::string text;
  for (std::size_t at = 0; at < elements.size(); at += each) {
    text += (at == 0 ? "[" : ", ") + format_tile(type, shape.subspan(1), elements.subspan(at, each));
  }
  return text + "]";
}

class Interpreter {
 public:
  Interpreter(const Kernel& kernel, const Call& call, const InterpretOptions& options)
      : kernel_(kernel), call_(call), options_(options), values_(kernel.types.size()) {
    if (options.warn) hazards_.emplace(kernel, options.warn);
  }

  void run() {
    find_last_uses();
    for (const Op& op : kernel_.body.ops) {
      if (!op.is<Parallel>()) execute(op);
    }
    for (const Tensor& tensor : kernel_.tensors) memories_.push_back(memory_of(tensor));
    for (const Op& op : kernel_.body.ops) {
      if (op.is<Parallel>()) run_parallel(op);
    }
  }

 private:
  Elements& elements(Value value) { return values_[index_of(value)]; }
  std::int64_t integer(Value value) { return static_cast<std::int64_t>(elements(value)[0]); }
  Stream stream(Value value) { return {elements(value).data(), kernel_.type_of(value).is_scalar() ? 0U : 1U}; }
  DType dtype(Value value) const { return kernel_.type_of(value).dtype; }

  void find_last_uses() {
    walk(kernel_.body, [&](const Op& parent) {
      for (const Region& region : parent.regions) find_last_uses(region);
    });
  }

  void find_last_uses(const Region& region) {
    std::unordered_map<Value, const Op*> last_user;  // of each large tile that the region makes
    for (const Op& op : region.ops) {
      const auto note_uses = [&](const Op& user) {
        for (const Value value : user.operands) {
          if (last_user.contains(value)) last_user[value] = &op;
        }
        for (const Region& inner : user.regions) {
          for (const Value value : inner.yields) {
            if (last_user.contains(value)) last_user[value] = &op;
          }
        }
      };
      note_uses(op);
      for (const Region& inner : op.regions) walk(inner, note_uses);
      for (const Value result : op.results) {
        if (kernel_.type_of(result).elements() >= kFreedElements) last_user[result] = &op;
      }
    }
    for (const Value value : region.yields) last_user.erase(value);
    for (const auto& [value, user] : last_user) freed_after_[user].push_back(value);
  }

  static Memory view_of(const Memory& base, int kept_axes, Memory view) {
    view.origin = base.origin;
    view.strides.assign(view.extents.size(), 1);
    for (auto axis = std::ssize(view.extents) - 2; axis >= 0; --axis) {
      view.strides[axis] = axis < kept_axes ? base.strides[axis] * size_of(base.dtype) / size_of(view.dtype)
                                            : view.strides[axis + 1] * view.extents[axis + 1];
    }
    return view;
  }

  Memory memory_of(const Tensor& tensor) {
    Memory memory{.dtype = tensor.dtype};
    for (const Value extent : tensor.extents) memory.extents.push_back(integer(extent));
    const std::size_t rank = memory.extents.size();
    if (tensor.view) return view_of(memories_[tensor.view->base], tensor.view->kept_axes, std::move(memory));
    if (tensor.parameter) {
      const BoundArgument& argument = call_.arguments[*tensor.parameter];
      memory.origin = reinterpret_cast<std::byte*>(argument.value);  // NOLINT(performance-no-int-to-ptr)
      memory.strides.assign(argument.strides.data(), argument.strides.data() + rank);
      return memory;
    }
    memory.strides.resize(rank);
    double count = 1;
    for (std::size_t axis = rank; axis-- > 0;) {
      memory.strides[axis] = static_cast<std::int64_t>(std::min(count, kMaxScratchElements));
      count *= static_cast<double>(memory.extents[axis]);
    }
    if (count > kMaxScratchElements) fail("scratch `{}` would have more than 2^44 elements", tensor.name);
    const auto bytes = static_cast<std::size_t>(count) * size_of(tensor.dtype);
    try {
      // All ones is NaN in every float type, so a load of what was never stored shows.
      memory.origin = scratch_.emplace_back(bytes, std::byte{0xFF}).data();
    } catch (const std::bad_alloc&) {
      fail("there is not enough memory for the {} bytes of scratch `{}`", bytes, tensor.name);
    }
    return memory;
  }

  void run_parallel(const Op& op) {
    const Region& body = op.body();
    const std::vector<Phase> phases = phases_of(body);
    std::vector<int> chained;
    std::vector<int> independent;
    counts_.clear();
    for (int dimension = 0; dimension < std::ssize(op.operands); ++dimension) {
      counts_.push_back(integer(ParallelOp(op).count(dimension)));
      const auto scans_it = [&](const Phase& phase) { return phase.reversed.contains(dimension); };
      (std::ranges::any_of(phases, scans_it) ? chained : independent).push_back(dimension);
    }
    if (std::ranges::count(counts_, 0) != 0) return;
    if (hazards_) hazards_->begin_parallel(counts_);
    Indices steps(counts_.size());
    do {
      for (const Phase& phase : phases) {
        do {
          run_iteration(body, phase, steps);
        } while (advance(steps, counts_, chained));
      }
    } while (advance(steps, counts_, independent));
  }

  void run_iteration(const Region& body, const Phase& phase, const Indices& steps) {
    indices_ = steps;
    for (const auto& [dimension, is_reversed] : phase.reversed) {
      if (is_reversed) indices_[dimension] = counts_[dimension] - 1 - steps[dimension];
    }
    for (std::size_t i = 0; i < indices_.size(); ++i)
      elements(body.parameters[i]).assign(1, static_cast<Bits>(indices_[i]));
    if (hazards_) hazards_->begin_iteration(indices_);
    if (auto resumed = suspended_.extract(indices_)) {
      for (auto& [value, saved] : resumed.mapped()) elements(value) = std::move(saved);
    }
    run(phase.ops);
    const Op* end = phase.ops.data() + phase.ops.size();
    if (end == body.ops.data() + body.ops.size()) return;
    for (const Op& done : std::span(body.ops.data(), end)) {
      for (const Value value : done.results)
        suspended_[indices_].emplace_back(value, std::exchange(elements(value), {}));
    }
  }

  void run(std::span<const Op> ops) {
    check_interrupt();
    for (const Op& op : ops) {
      execute(op);
      if (const auto freed = freed_after_.find(&op); freed != freed_after_.end()) {
        for (const Value value : freed->second) elements(value) = Elements();
      }
    }
  }

  void execute(const Op& op) {
    for (const Value result : op.results)
      elements(result).resize(static_cast<std::size_t>(kernel_.type_of(result).elements()));
    std::visit([&](const auto& kind) { execute(kind, op); }, op.kind);
  }

  // All are read before any is written, since a loop may yield its own parameters.
  void copy(std::span<const Value> from, std::span<const Value> to) {
    Columns copies;
    for (const Value value : from) copies.push_back(elements(value));
    for (std::size_t i = 0; i < to.size(); ++i) elements(to[i]) = std::move(copies[i]);
  }

  void execute(const Literal& literal, const Op& op) { elements(op.result())[0] = literal.value; }

  void execute(const Argument& argument, const Op& op) {
    const Input& input = argument.input;
    const BoundArgument& bound = call_.arguments[input.index];
    elements(op.result())[0] = input.kind == Input::Kind::Size     ? static_cast<Bits>(call_.sizes[input.index])
                               : input.kind == Input::Kind::Stride ? static_cast<Bits>(bound.strides[input.axis])
                                                                   : bound.value;
  }

  void execute(const Iota& /*iota*/, const Op& op) {
    std::iota(elements(op.result()).begin(), elements(op.result()).end(), Bits{0});
  }

  void execute(const Elementwise& elementwise, const Op& op) {
    if (elementwise.op == ScalarOp::Asm) return execute(Reshape{}, op);
    std::array<Stream, 3> operands;
    for (std::size_t i = 0; i < op.operands.size(); ++i) operands[i] = stream(op.operands[i]);
    Elements& out = elements(op.result());
    interpreter::map_elements(elementwise.op, dtype(op.result()), dtype(op.operands.back()), operands, out.data(),
                              out.size());
  }

  void execute(const Reshape& /*reshape*/, const Op& op) { elements(op.result()) = elements(op.source()); }
  void execute(const Broadcast& /*broadcast*/, const Op& op) { rearrange(op); }
  void execute(const Permute& /*permute*/, const Op& op) { rearrange(op); }
  void execute(const Slice& /*slice*/, const Op& op) { rearrange(op); }
  void execute(const Insert& /*insert*/, const Op& op) { rearrange(op); }
  void rearrange(const Op& op) { interpreter::rearrange(kernel_, op, values_, elements(op.result())); }

  void execute(const Gather& gather, const Op& op) {
    const Shape& from = kernel_.type_of(GatherOp(op).table()).shape;
    const Shape& to = kernel_.type_of(op.result()).shape;
    Elements& out = elements(op.result());
    for (std::size_t i = 0; i < out.size(); ++i) {
      std::size_t rest = i;
      std::size_t place = 0;
      std::size_t stride = 1;
      for (int axis = static_cast<int>(to.size()) - 1; axis >= 0; rest /= to[axis], stride *= from[axis--]) {
        place += stride * (axis == gather.axis ? elements(GatherOp(op).positions())[i] : rest % to[axis] % from[axis]);
      }
      out[i] = elements(GatherOp(op).table())[place];
    }
  }

  void execute(const Dot& /*dot*/, const Op& op) {
    const Value a = DotOp(op).a();
    const Value b = DotOp(op).b();
    elements(op.result()) = elements(DotOp(op).accumulator());
    interpreter::multiply(kernel_.type_of(a), elements(a), kernel_.type_of(b), elements(b), elements(op.result()));
  }

  void execute(const Reduce& /*reduce*/, const Op& op) { interpreter::reduce(kernel_, op, values_); }

  void execute(const Scan& scan, const Op& op) {
    if (!scan.across) {
      Columns nothing;
      return interpreter::scan(kernel_, op, values_, nothing);
    }
    std::pair<Value, Indices> chain{op.result(), indices_};
    chain.second[*scan.across] = 0;
    interpreter::scan(kernel_, op, values_, running_[chain]);
    if (indices_[*scan.across] == (scan.reverse ? 0 : counts_[*scan.across] - 1)) running_.erase(chain);
  }

  void find_addresses(const Op& op, Value tile) {
    interpreter::find_addresses(op, kernel_.type_of(tile).shape, memories_[op.access()->tensor], values_, addresses_);
  }

  void execute(const Load& /*load*/, const Op& op) {
    find_addresses(op, op.result());
    if (hazards_) hazards_->load(op, addresses_);
    interpreter::load(dtype(op.result()), addresses_, stream(AccessOp(op).fill()), elements(op.result()));
  }

  const interpreter::Addresses& written(const Op& op) {
    find_addresses(op, AccessOp(op).value());
    if (hazards_) hazards_->write(op, addresses_, elements(AccessOp(op).value()));
    return addresses_;
  }

  void execute(const Store& /*store*/, const Op& op) {
    interpreter::store(dtype(AccessOp(op).value()), written(op), elements(AccessOp(op).value()));
  }

  void execute(const Atomic& atomic, const Op& op) {
    const Value value = AccessOp(op).value();
    Elements old = interpreter::update(atomic.op, dtype(value), written(op), elements(value),
                                       elements(atomic.op == AtomicOp::Cas ? AccessOp(op).expected() : value));
    if (!op.results.empty()) elements(op.result()) = std::move(old);
  }

  void execute(const For& loop, const Op& op) {
    const Region& body = op.body();
    const std::span<const Value> carried = std::span(body.parameters).subspan(1);
    copy(LoopOp(op).inits(), carried);
    for (std::int64_t index = 0; index < integer(LoopOp(op).count()); ++index) {
      elements(LoopOp(op).index()).assign(1, static_cast<Bits>(index));
      run(body.ops);
      copy(body.yields, carried);
      if (loop.leaves_early && integer(carried.back()) == 0) break;
    }
    for (std::size_t i = 0; i < carried.size(); ++i) elements(op.results[i]) = std::exchange(elements(carried[i]), {});
  }

  void execute(const If& /*branch*/, const Op& op) {
    const Region& taken = op.regions[integer(IfOp(op).condition()) != 0 ? 0 : 1];
    run(taken.ops);
    copy(taken.yields, op.results);
  }

  static void execute(const Parallel& /*parallel*/, const Op& /*op*/) { bug("a parallel is inside another"); }

  void execute(const Require& require, const Op& op) {
    if (integer(op.source()) == 0) fail("{}: {}", kernel_.name, require.message);
  }

  void execute(const Assert& /*claim*/, const Op& op) {
    if (std::ranges::count(elements(op.source()), Bits{0}) != 0) throw Error(failure_message(kernel_, op));
  }

  static void execute(const WithGradient& /*rule*/, const Op& /*op*/) { bug("the checker left a gradient's rule"); }

  void execute(const Print& print, const Op& op) {
    std::string line = print.text;
    for (const Value value : op.operands)
      line += " " + format_tile(dtype(value), kernel_.type_of(value).shape, elements(value));
    line += '\n';
    if (options_.print) return options_.print(line);
    static_cast<void>(std::fwrite(line.data(), 1, line.size(), stdout));
  }

  const Kernel& kernel_;
  const Call& call_;
  const InterpretOptions& options_;
  std::vector<Elements> values_;
  std::unordered_map<const Op*, std::vector<Value>> freed_after_;
  std::vector<std::vector<std::byte>> scratch_;
  std::vector<Memory> memories_;
  interpreter::Addresses addresses_;
  std::optional<interpreter::HazardWatch> hazards_;

  // Of the `parallel` that is running.
  Indices counts_;
  Indices indices_;
  std::map<std::pair<Value, Indices>, Columns> running_;                  // by scan and chain
  std::map<Indices, std::vector<std::pair<Value, Elements>>> suspended_;  // by iteration, between phases
};

}  // namespace

void interpret(const Kernel& kernel, const Call& call, const InterpretOptions& options) {
  Interpreter(kernel, call, options).run();
}

}  // namespace kiln::ir
