#include "frontend/check/subscripts.h"

#include <algorithm>
#include <ranges>

#include "frontend/check/numbers.h"
#include "frontend/check/picks.h"
#include "frontend/check/spans.h"
#include "frontend/check/steps.h"
#include "runtime/support/scoped.h"

namespace kiln::check {
namespace {

using Kind = ir::Subscript::Kind;

std::int64_t axes_indexed(const Items& indices) {
  return std::ranges::count_if(indices, [](const Item& index) { return !index.static_value.is<NewAxis>(); });
}

// Turns the indices of a tensor into the subscripts and operands of one op.
class AccessBuilder {
 public:
  ir::TensorAccess access;
  std::vector<ir::Value> operands = {ir::Value{}};  // the first is the fill or the value
  ir::Shape shape;
  ir::Shape written_shape;  // with an axis for each `None`

  AccessBuilder(Context& context, const Tensor& tensor, Items indices) : context_(context), tensor_(tensor) {
    if (!tensor.index) context.error("`{0}` may be absent; use it inside `if has({0}) {{ ... }}`", tensor.name);
    if (axes_indexed(indices) != std::ssize(tensor.extents)) {
      context.error("`{}` has rank {}, and takes as many indices, not {}", tensor.name, tensor.extents.size(),
                    axes_indexed(indices));
    }
    access.tensor = *tensor.index;
    expand_steps(indices);
    for (const Item& index : indices) {
      const Scoped at(context.position, index.position);
      if (!is_gather(index.static_value)) continue;
      gather_shape_ = common_shape(context, gather_shape_, index.static_value.as<Tile>()->type.shape);
    }
    for (const Item& index : indices) {
      const Scoped at(context.position, index.position);
      add(index.static_value);
    }
    context.builder_for(written_shape);
    spread_gathers();
  }

 private:
  static bool is_gather(const StaticValue& index) { return index.is<Tile>() && !index.as<Tile>()->type.is_scalar(); }

  // A range with a step is a gather, so beside another gather the two would share an axis.
  void expand_steps(Items& indices) {
    for (Item& index : indices) {
      const auto* range = index.static_value.as<Range>();
      if (range == nullptr || !range->step) continue;
      const Scoped at(context_.position, index.position);
      if (std::ranges::any_of(indices, is_gather, &Item::static_value))
        context_.error("a subscript with a `step` has no other, and no gather; write `lo + iota(n) * step`");
      const int count = span_of(*range).extent;
      const Tile offsets =
          apply(context_, ScalarOp::Mul, {context_.tile(context_.builder().iota(count)), *range->step});
      index.static_value = apply(context_, ScalarOp::Add, {offsets, range->lo});
    }
  }

  void add(const StaticValue& index) {
    if (index.is<NewAxis>()) return written_shape.push_back(1);
    if (index.is<WholeAxis>()) return add_span({.start = known_integer(0), .extent = whole_extent()});
    if (const auto* span = index.as<Span>()) return add_span(*span);
    if (const auto* range = index.as<Range>()) return add_span(span_of(*range));
    const auto* tile = index.as<Tile>();
    if (tile == nullptr || !is_integer(tile->type.dtype)) {
      context_.error("an index must be an integer, a span, `:` or an integer tile, but is {}", describe(index));
    }
    const Tile position = coerce(context_, *tile, DType::I64);
    if (is_gather(index)) return add_gather(position);
    if (position.is_known() && static_cast<std::int64_t>(position.bits) < 0) {
      context_.error("the index of a tensor does not wrap, so {} is always outside it", describe(position));
    }
    add_subscript(Kind::Point, position);
  }

  int whole_extent() {
    const Tile& extent = tensor_.extents[access.subscripts.size()];
    if (!extent.is_known()) {
      context_.error(
          "`:` needs a compile-time size, and axis {} of `{}` has a run-time one; name the size between the kernel's "
          "`<` and `>`, or walk the axis with `tiles`",
          access.subscripts.size(), tensor_.name);
    }
    return context_.as_extent(extent, "the size of an axis that `:` takes");
  }

  Span span_of(const Range& range) {
    if (range.span_extent || range.reversed || !range.lo.is_known() || !range.hi.is_known()) {
      context_.error("as an index, a range is `lo..hi` with compile-time bounds; `span(start, B)` takes any start");
    }
    return {.start = range.lo, .extent = context_.as_extent(count_of(context_, range), "the length of the range")};
  }

  void add_subscript(Kind kind, const Tile& first) {
    access.subscripts.push_back({kind, static_cast<int>(operands.size()), kind == Kind::Span ? rank() : 0});
    operands.push_back(context_.value_of(first));
  }

  int rank() const { return static_cast<int>(shape.size()); }

  void add_axis(int extent) {
    shape.push_back(extent);
    written_shape.push_back(extent);
  }

  void add_span(const Span& span) {
    add_subscript(Kind::Span, span.start);
    operands.push_back(context_.value_of(limit_of(context_, span)));
    if (span.origin) context_.span_notes.subscripts[{operands.end()[-2], operands.back()}] = *span.origin;
    add_axis(span.extent);
  }

  void add_gather(const Tile& positions) {
    add_subscript(Kind::Gather, positions);
    if (gather_end_ != 0) return;
    for (const int extent : gather_shape_) add_axis(extent);
    gather_end_ = rank();
  }

  void spread_gathers() {
    ir::Builder builder = context_.builder();
    for (const ir::Subscript& subscript : access.subscripts) {
      if (subscript.kind != Kind::Gather) continue;
      ir::Value& positions = operands[subscript.operand];
      ir::Shape placed = builder.type_of(positions).shape;
      placed.insert(placed.end(), rank() - gather_end_, 1);
      placed.insert(placed.begin(), shape.size() - placed.size(), 1);
      positions = builder.broadcast(builder.reshape(positions, placed), shape);
    }
  }

  Context& context_;
  const Tensor& tensor_;
  ir::Shape gather_shape_;
  int gather_end_ = 0;  // the axis after those of the gather
};

void check_atomic(Context& context, const Tensor& tensor, AtomicOp op) {
  if (takes(op, tensor.dtype)) return;
  context.error("`atomic_{}` takes 32- and 64-bit {}{}, but `{}` holds `{}`", name_of(op),
                takes(op, DType::F32) ? "types" : "integers", takes(op, DType::F16) ? ", `f16` and `bf16`" : "",
                tensor.name, name_of(tensor.dtype));
}

// `value` as the operand of a store or an atomic.
ir::Value written(Context& context, const Tensor& tensor, const AccessBuilder& parts, const Tile& value) {
  if (context.kernel.tensors[*tensor.index].access == Access::In) {
    context.error("`{}` is an input; declare it `out` or `inout` to store to it", tensor.name);
  }
  const Tile spread = broadcast_to(context, coerce(context, value, tensor.dtype), parts.written_shape,
                                   fmt::format("this part of `{}`", tensor.name));
  return context.builder().reshape(context.value_of(spread), parts.shape);
}

// A box inside a tile.
struct Window {
  std::vector<int> offsets;
  ir::Shape extents;
  ir::Shape written_shape;   // less the axes that a known position drops, and with one for each `None`
  Picks picks;               // along axes of that shape, which it has whole
  std::vector<Steps> steps;  // along axes of that shape
};

int position_along(Context& context, const StaticValue& index, std::int64_t extent) {
  const std::int64_t position = context.as_known_integer(index, "a position in a tile or a tuple");
  if (position < -extent || position >= extent)
    context.error("position {} is outside an extent of {}", position, extent);
  return static_cast<int>(position < 0 ? position + extent : position);
}

void narrow(Context& context, Window& window, const Range& range, int extent) {
  if (range.span_extent || range.reversed) context.error("a part of a tile is a plain range, `lo..hi`");
  const auto bound = [&](const Tile& written) {
    const std::int64_t position = context.as_known_integer(written, "a bound of a part of a tile");
    return position < 0 ? position + extent : position;
  };
  std::int64_t lo = bound(range.lo);
  std::int64_t hi = bound(range.hi);
  if (lo < 0 || hi > extent) context.error("the range {}..{} is outside an extent of {}", lo, hi, extent);
  if (hi <= lo) context.error("the range {}..{} is empty, and a tile cannot be", lo, hi);
  if (range.step) {
    // The window holds whole steps where it can, and starts on a multiple of one.
    const std::int64_t step = std::min(context.as_known_integer(*range.step, "a step through a tile"), hi - lo);
    const std::int64_t count = (hi - lo + step - 1) / step;
    const std::int64_t phase = lo % step;
    window.steps.push_back({static_cast<int>(window.written_shape.size()), static_cast<int>(phase),
                            static_cast<int>(step), static_cast<int>(count)});
    lo -= phase;
    hi = std::min<std::int64_t>(lo + count * step, extent);
  }
  window.offsets.push_back(static_cast<int>(lo));
  window.extents.push_back(static_cast<int>(hi - lo));
  window.written_shape.push_back(static_cast<int>(hi - lo));
}

Window window_of(Context& context, const Tile& tile, const Items& indices) {
  if (axes_indexed(indices) > tile.type.rank()) {
    context.error("{} has rank {}, so it cannot take {} indices", describe(tile), tile.type.rank(),
                  axes_indexed(indices));
  }
  Window window;
  const auto extent = [&] { return tile.type.shape[window.offsets.size()]; };
  const auto take_whole = [&] { narrow(context, window, {known_integer(0), known_integer(extent())}, extent()); };
  for (const Item& index : indices) {
    const Scoped at(context.position, index.position);
    if (index.static_value.is<NewAxis>()) {
      window.written_shape.push_back(1);
    } else if (index.static_value.is<WholeAxis>()) {
      take_whole();
    } else if (const auto* range = index.static_value.as<Range>()) {
      narrow(context, window, *range, extent());
    } else if (const auto* positions = index.static_value.as<Tile>(); positions != nullptr && !positions->is_known()) {
      if (!is_integer(positions->type.dtype))
        context.error("a position in a tile must be an integer, but is {}", describe(*positions));
      window.picks.emplace_back(static_cast<int>(window.written_shape.size()), *positions);
      take_whole();
    } else {
      window.offsets.push_back(position_along(context, index.static_value, extent()));
      window.extents.push_back(1);
    }
  }
  while (window.offsets.size() < tile.type.shape.size()) take_whole();
  return window;
}

Tile contents_of(Context& context, const Tile& tile, const Window& window) {
  ir::Builder builder = context.builder_for(window.written_shape);
  const ir::Value part = builder.slice(context.value_of(settle(context, tile)), window.offsets, window.extents);
  return context.tile(builder.reshape(part, window.written_shape));
}

// What the window holds once `part` is assigned to it.
Tile assigned(Context& context, const Tile& tile, const Window& window, const Tile& part) {
  if (window.picks.empty() && window.steps.empty())
    return broadcast_to(context, part, window.written_shape, "this part");
  ir::Shape kept = window.written_shape;
  for (const Steps& steps : window.steps) kept[steps.axis] = steps.count;
  ir::Shape dropped = kept;
  Tile is_picked = known_bool(true);
  for (const auto& [axis, position] : window.picks | std::views::reverse) {
    if (!position.type.is_scalar()) context.error("a scatter goes into a tensor or scratch, and not into a tile");
    dropped.erase(dropped.begin() + axis);
    kept[axis] = 1;
    is_picked = apply(context, ScalarOp::And, {is_picked, is_at(context, window.written_shape, axis, position)});
  }
  Tile spread = reshaped(context, broadcast_to(context, part, dropped, "this part"), kept);
  for (const Steps& steps : window.steps) {
    spread = spread_steps(context, spread, steps, window.written_shape[steps.axis]);
    is_picked = apply(context, ScalarOp::And, {is_picked, is_on_step(context, window.written_shape, steps)});
  }
  return select(context, is_picked, spread, contents_of(context, tile, window));
}

}  // namespace

Tile load(Context& context, const Tensor& tensor, const Items& indices, const std::optional<Tile>& fill) {
  context.need_iteration("load");
  AccessBuilder parts(context, tensor, indices);
  Tile other = fill ? coerce(context, *fill, tensor.dtype) : known(tensor.dtype, 0);
  ir::Builder builder = context.builder();
  if (other.type.is_scalar()) {
    parts.operands[0] = context.value_of(other);
  } else {
    parts.operands[0] =
        builder.reshape(*broadcast_to(context, other, parts.written_shape, "the load").value, parts.shape);
  }
  const ir::Value loaded = builder.value(ir::Load{parts.access}, parts.operands, {tensor.dtype, parts.shape});
  if (fill) context.span_notes.filled.insert(loaded);
  return context.tile(builder.reshape(loaded, parts.written_shape));
}

void store(Context& context, const Tensor& tensor, const Items& indices, const Tile& value) {
  context.need_iteration("store");
  AccessBuilder parts(context, tensor, indices);
  parts.operands[0] = written(context, tensor, parts, value);
  if (is_packed(tensor.dtype) && (parts.access.subscripts.back().kind != Kind::Span || parts.shape.back() % 2 != 0)) {
    context.error("two `{}` share a byte, so a store to `{}` takes a span of even extent along its last axis",
                  name_of(tensor.dtype), tensor.name);
  }
  context.builder().add(ir::Store{parts.access}, parts.operands, {});
}

Tile update(Context& context, const Tensor& tensor, const Items& indices, AtomicOp op, const Tile& value,
            const Tile& expected) {
  context.need_iteration("store");
  AccessBuilder parts(context, tensor, indices);
  check_atomic(context, tensor, op);
  parts.operands[0] = written(context, tensor, parts, value);
  if (op == AtomicOp::Cas) parts.operands.push_back(written(context, tensor, parts, expected));
  ir::Builder builder = context.builder();
  const ir::Value old = builder.value(ir::Atomic{parts.access, op}, parts.operands, {tensor.dtype, parts.shape});
  return context.tile(builder.reshape(old, parts.written_shape));
}

Tile extract(Context& context, const Tile& tile, const Items& indices) {
  const Window window = window_of(context, tile, indices);
  Tile part = contents_of(context, tile, window);
  for (const Steps& steps : window.steps) part = take_steps(context, part, steps);
  return pick(context, part, window.picks);
}

Tile replace(Context& context, const Tile& tile, const Items& indices, const Tile& part, int first_span) {
  const Window window = window_of(context, tile, indices);
  const Tile spread = assigned(context, tile, window, coerce(context, part, tile.type.dtype));
  ir::Builder builder = context.builder();
  ir::Value taken = context.value_of(spread);
  if (first_span < std::ssize(context.span_notes.spans)) {
    taken =
        mark_assignment(context, taken, {.old = *contents_of(context, tile, window).value, .first_span = first_span});
  }
  const ir::Value placed = builder.reshape(taken, window.extents);
  if (window.extents == tile.type.shape) return context.tile(placed);
  return context.tile(builder.value(ir::Insert{window.offsets}, {*tile.value, placed}, tile.type));
}

std::size_t position_in_tuple(Context& context, std::size_t size, const Items& indices) {
  if (indices.size() != 1) context.error("a tuple takes one index");
  const Scoped at(context.position, indices[0].position);
  return static_cast<std::size_t>(position_along(context, indices[0].static_value, static_cast<std::int64_t>(size)));
}

}  // namespace kiln::check
