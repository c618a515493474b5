// Loads and stores. A tile that lies wholly inside its tensor is read or written right there, by whichever nest uses
// it. Any other goes through working memory, and the host copies the part that is inside. So nests have no masks.

#include <algorithm>

#include "compiler/cpu/emit/arithmetic.h"
#include "compiler/cpu/emit/emit.h"
#include "compiler/cpu/plan/op_facts.h"
#include "compiler/ir/operands.h"
#include "runtime/abi/cpu_abi.h"

namespace kiln::cpu {
namespace {

// All in bytes. An output larger than this would only push everything else out of the caches.
constexpr double kLeastStreamedTensor = 64 << 20;
constexpr int kLeastStreamedRow = 1024;
constexpr int kLookahead = 4096;
constexpr int kLargestPrefetchedRows = 256 << 10;
constexpr int kLargestPrefetchedTile = 64 << 10;

struct Span {
  Vec start;
  Vec end;  // not negative
};

Span span_of(Frame& frame, const ir::Op& op, int tensor_axis) {
  const int operand = op.access()->subscripts[tensor_axis].operand;
  const Vec extent = frame.argument(frame.host.tensors[op.access()->tensor].extents[tensor_axis]);
  const Vec limit = frame.scalar(op.operands[operand + 1]);
  return {frame.scalar(op.operands[operand]), limit.same_as(extent) ? extent : lesser(greater(limit, 0), extent)};
}

// Where a box of the tile is in the tensor.
struct Place {
  struct Axis {
    int tile_axis;
    Span span;
    Vec stride;
  };
  Vec address;  // with every index of `axes` at 0
  Vec touched;  // whether the subscripts outside the box are inside the tensor
  std::vector<Axis> axes;
};

class Accessor {
 public:
  Accessor(Frame& frame, const ir::Op& op)
      : frame_(frame),
        builder_(frame.builder),
        op_(op),
        tensor_(frame.host.tensors[op.access()->tensor]),
        tile_(ir::AccessOp(op).tile()),
        type_(frame.type_of(tile_)),
        box_(box_axes(frame.plan, op)),
        lane_axis_(staged_axis(frame.plan, op)) {}

  void load_tile() {
    if (type_.is_scalar()) return frame_.bind(tile_, load_element({}));
    const View staged = frame_.memory.allocate(type_, lane_axis_);
    if (box_.empty()) {
      for_each_box([&](const Point& point) { staged.write(point, load_element(point)); });
    } else if (!is_one_box() || std::ranges::count(frame_.written_classes, tensor_.alias_class) != 0) {
      fill_with_tile(staged);
      for_each_box([&](const Point& point) { load_box(locate(point), staged.from(point.index)); });
    } else {
      return load_one_box(staged);
    }
    frame_.bind(tile_, staged);
  }

  void store_tile() {
    if (box_.empty()) return for_each_box([&](const Point& point) { store_element(point); });
    const View staged = frame_.memory.allocate(type_, lane_axis_);
    if (!is_one_box()) {
      frame_.copy(tile_, staged, lane_axis_);
      return for_each_box([&](const Point& point) { store_box(locate(point), staged.from(point.index)); });
    }
    const Place place = locate(origin());
    const Vec inside = is_inside(place);
    write_tile(choose_view(inside, place, staged), inside);
    builder_.when(~inside, [&] { store_box(place, staged); }, Builder::Odds::Rare);
  }

  void update_tile() {
    if (op_.results.empty()) return for_each_box([&](const Point& point) { update_element(point); });
    if (type_.is_scalar()) return frame_.bind(tile_, update_element({}));
    const View old = frame_.memory.allocate(type_, lane_axis_);
    for_each_box([&](const Point& point) { old.write(point, update_element(point)); });
    frame_.bind(tile_, old);
  }

 private:
  Point origin() const { return {Vecs(type_.shape.size(), builder_.integer(0))}; }
  bool in_box(int axis) const { return std::ranges::count(box_, axis) != 0; }
  bool fills_with_tile() const { return !frame_.type_of(ir::AccessOp(op_).fill()).is_scalar(); }

  bool is_one_box() const {
    std::int64_t elements = 1;
    for (const int axis : box_) elements *= type_.shape[axis];
    return elements == type_.elements();
  }

  void load_one_box(const View& staged) {
    const Place place = locate(origin());
    const auto stage = [&] {
      fill_with_tile(staged);
      load_box(place, staged);
    };
    if (is_strided(frame_.plan, op_)) {
      builder_.either(is_within_ends(place), [&] { gather_box(place, staged); }, stage, Builder::Odds::Likely);
      return frame_.bind(tile_, staged);
    }
    const Vec inside = is_inside(place);
    builder_.when(~inside, stage, Builder::Odds::Rare);
    View view = choose_view(inside, place, staged);
    if (const int rows_axis = streamed_rows_axis(frame_.plan, op_); rows_axis != kNoAxis) {
      prefetch_next_rows(rows_axis);
    } else if (!is_reused_vector()) {
      view.lookahead = lookahead_of(view, place);
    }
    frame_.bind(tile_, view);
  }

  // Beside a matrix that streams by. Every iteration reads it, so it is in the cache.
  bool is_reused_vector() const {
    const auto streams = [&](const ir::Op& op) {
      return op.is<ir::Load>() && streamed_rows_axis(frame_.plan, op) != kNoAxis;
    };
    const ir::Op* loop = frame_.plan.defs.parent(op_);
    return loop->is<ir::For>() && std::ranges::any_of(loop->body().ops, streams);
  }

  void gather_box(const Place& place, const View& staged) {
    View view{place.address, type_.dtype, staged.strides};
    Vecs corner = origin().index;
    for (const auto& [axis, span, stride] : place.axes) {
      view.strides[axis] = stride;
      corner[axis] = span.start;
    }
    view = view.from(corner);
    for_each_point(builder_, frame_.domain_of(tile_), lane_axis_, frame_.plan.lanes,
                   [&](const Point& point) { staged.write(point, view.read(point)); });
  }

  // The next iteration's rows lie one after another, so each trip fetches its share of them in the order of memory.
  // Long rows are left to the processor's own prefetcher.
  void prefetch_next_rows(int rows_axis) {
    const std::vector<ir::Subscript>& subscripts = op_.access()->subscripts;
    const int size = size_of(type_.dtype);
    const int rows = type_.shape[subscripts[rows_axis].tile_axis];
    const int moving = moving_axis(frame_.plan, op_);
    Vec elements = builder_.integer(0);
    std::int64_t share = 0;  // in bytes
    for (int axis = 0; axis < std::ssize(subscripts); ++axis) {
      if (subscripts[axis].kind == ir::Subscript::Kind::Gather) return;
      const Vec stride = frame_.argument(tensor_.strides[axis]);
      Vec start = frame_.scalar(ir::AccessOp(op_).index(subscripts[axis]));
      if (axis == rows_axis) {
        start = start + rows;
      } else if (subscripts[axis].kind == ir::Subscript::Kind::Span && subscripts[axis].tile_axis == moving) {
        start = start * rows;
        share = stride.known().value_or(0) * type_.shape[moving] * rows * size;
      }
      elements = elements + start * stride;
    }
    if (share <= 0 || 2 * type_.elements() * size <= share) return;  // Another load takes most of those bytes.
    const Vec first = offset(builder_.to_address(frame_.argument(tensor_.address)), elements, type_.dtype);
    const int lines = static_cast<int>((share + kCacheLine - 1) / kCacheLine);
    builder_.when(frame_.argument(tensor_.strides[rows_axis]) <= kLargestPrefetchedRows / (rows * size), [&] {
      for_each_piece(builder_, {lines}, 8, [&](const Vec& line, int count) {
        for (int i = 0; i < count; ++i) prefetch(offset(first, (line + i) * kCacheLine), 2);
      });
    });
  }

  void fill_with_tile(const View& staged) {
    if (fills_with_tile()) frame_.copy(ir::AccessOp(op_).fill(), staged, lane_axis_);
  }

  void for_each_box(const std::function<void(const Point&)>& visit) {
    Domain outside = frame_.domain_of(tile_);
    for (const int axis : box_) outside[axis] = {};
    for_each_point(builder_, outside, kNoAxis, 1, visit);
  }

  Place locate(const Point& point) {
    Place place{.touched = builder_.truth(true)};
    Vec elements = builder_.integer(0);
    const std::vector<ir::Subscript>& subscripts = op_.access()->subscripts;
    for (int axis = 0; axis < std::ssize(subscripts); ++axis) {
      const ir::Subscript& subscript = subscripts[axis];
      const Vec stride = frame_.argument(tensor_.strides[axis]);
      Span span;
      if (subscript.kind != ir::Subscript::Kind::Span) {
        span = {frame_.read(ir::AccessOp(op_).index(subscript), point), frame_.argument(tensor_.extents[axis])};
      } else if (span = span_of(frame_, op_, axis); in_box(subscript.tile_axis)) {
        place.axes.push_back({subscript.tile_axis, span, stride});
        continue;
      } else {
        span.start = span.start + point.index[subscript.tile_axis];
      }
      place.touched = place.touched & (cast(span.start, DType::U64) < cast(span.end, DType::U64));
      elements = elements + span.start * stride;
    }
    std::ranges::stable_partition(place.axes, [&](const Place::Axis& axis) { return axis.tile_axis != lane_axis_; });
    place.address = offset(builder_.to_address(frame_.argument(tensor_.address)), elements, type_.dtype);
    return place;
  }

  Vec is_inside(const Place& place) const { return is_within_ends(place) & equal(place.axes.back().stride, 1); }

  Vec is_within_ends(const Place& place) const {
    Vec inside = place.touched;
    for (const auto& [axis, span, stride] : place.axes) {
      inside = inside & (span.start >= 0) & (span.start <= span.end - type_.shape[axis]);
    }
    return inside;
  }

  View choose_view(const Vec& inside, const Place& place, const View& staged) const {
    View view = staged;
    Vec elements = builder_.integer(0);
    for (const auto& [axis, span, stride] : place.axes) {
      elements = elements + span.start * stride;
      if (axis != lane_axis_) view.strides[axis] = select(inside, stride, staged.strides[axis]);
    }
    view.address = select(inside, offset(place.address, elements, type_.dtype), staged.address);
    return view;
  }

  // The processor's own prefetcher starts afresh on each page, which is too late for most tiles.
  Vec lookahead_of(const View& view, const Place& place) const {
    const int size = size_of(type_.dtype);
    const int row = type_.shape[lane_axis_];
    if (row * size >= kLookahead) {
      const Chain& chain = frame_.chain;
      const Vec usual = builder_.integer(kLookahead / size);
      if (frame_.plan[tile_].dimensions[lane_axis_] != chain.dimension) return usual;
      return select(equal(chain.next_tile, 0), usual, chain.next_tile * row);  // What lies nearer is another thread's.
    }
    const int moving = moving_axis(frame_.plan, op_);
    if (moving != kNoAxis && type_.elements() * size <= kLargestPrefetchedTile)
      return view.strides[moving] * type_.shape[moving];
    if (place.axes.size() == 1) return {};
    return view.strides[place.axes.end()[-2].tile_axis] * (kLookahead / (row * size));
  }

  Vec describe(const Place& place, const View& staged) {
    const int size = size_of(type_.dtype);
    const Domain domain = frame_.domain_of(tile_);
    Vecs fields = {select(place.touched, address_bits(place.address), 0), staged.address, builder_.integer(size),
                   builder_.integer(std::ssize(place.axes))};
    for (const auto& [axis, span, stride] : place.axes) {
      const Vec count = domain[axis].needed.exists() ? domain[axis].needed : builder_.integer(domain[axis].extent);
      fields.insert(fields.end(), {span.start, span.end, count, stride * size, staged.strides[axis] * size});
    }
    const Vec box = frame_.memory.allocate(sizeof(Box));
    store_fields(box, fields);
    return box;
  }

  void load_box(const Place& place, const View& staged) {
    frame_.memory.borrow([&] {
      Vec fill = builder_.integer(0);
      if (!fills_with_tile()) {
        fill = frame_.memory.allocate(sizeof(Bits));
        store(fill, builder_.integer(0));
        store(fill, frame_.scalar(ir::AccessOp(op_).fill()));
      }
      builder_.call_service(offsetof(Services, load_box), {describe(place, staged), fill});
    });
  }

  void store_box(const Place& place, const View& staged) {
    builder_.call_service(offsetof(Services, store_box), {describe(place, staged)});
  }

  Vec load_element(const Point& point) {
    const Place place = locate(point);
    return builder_.branch(
        place.touched, [&] { return Vecs{load(place.address, type_.dtype)}; },
        [&] { return Vecs{frame_.read(ir::AccessOp(op_).fill(), point)}; }, Builder::Odds::Likely)[0];
  }

  void store_element(const Point& point) {
    const Place place = locate(point);
    const auto write = [&] { store(place.address, frame_.read(ir::AccessOp(op_).value(), point)); };
    builder_.when(place.touched, write, Builder::Odds::Likely);
  }

  // Gives the old element.
  Vec update_element(const Point& point) {
    const Place place = locate(point);
    const AtomicOp op = op_.as<ir::Atomic>()->op;
    const auto update = [&]() -> Vecs {
      const Vec value = frame_.read(ir::AccessOp(op_).value(), point);
      if (op == AtomicOp::Cas)
        return {compare_and_swap(place.address, frame_.read(ir::AccessOp(op_).expected(), point), value)};
      if (!is_float(value.type)) return {update_atomically(op, place.address, value)};
      return {update_atomically(place.address, value.type, [&](const Vec& old) {
        if (op == AtomicOp::Exchange) return value;
        const DType wide = widened(value.type);
        return convert(apply(*combiner_of(op), wide, {convert(old, wide), convert(value, wide)}), value.type);
      })};
    };
    const auto zero = [&] { return Vecs{builder_.constant(type_.dtype, 0)}; };
    return builder_.branch(place.touched, update, zero, Builder::Odds::Likely)[0];
  }

  bool may_stream() const {
    const int size = size_of(type_.dtype);
    const int row_bytes = type_.shape[lane_axis_] * size;
    return !builder_.machine().is_arm() && tensor_.alignment != Alignment::Element && row_bytes >= kLeastStreamedRow &&
           row_bytes % 64 == 0 && frame_.plan.lanes * size >= 16;
  }

  Vec is_huge_tensor() {
    Formula& formula = frame_.host.launch_plan.formula;
    const auto real = [&](double value) { return formula.literal(DType::F64, from_double(DType::F64, value)); };
    Expr bytes = real(size_of(type_.dtype));
    for (const Expr extent : tensor_.extents) {
      bytes = formula.apply(ScalarOp::Mul, bytes, formula.apply(ScalarOp::Convert, DType::F64, {extent}));
    }
    return frame_.argument(formula.apply(ScalarOp::Le, DType::Bool, {real(kLeastStreamedTensor), bytes}));
  }

  void write_tile(const View& view, const Vec& inside) {
    if (!may_stream()) return frame_.copy(tile_, view, lane_axis_);
    frame_.streams = true;
    const Vec streaming = inside & is_huge_tensor() & equal(address_bits(view.address) & 15, 0);
    frame_.for_each(tile_, lane_axis_, frame_.plan[tile_].weight(), [&](const Point& point) {
      const Vec value = splat(frame_.read(tile_, point), point.lanes);
      const Vec address = view.address_of(point.index);
      builder_.either(streaming, [&] { store_streaming(address, value); }, [&] { store(address, value); });
    });
  }

  Frame& frame_;
  Builder& builder_;
  const ir::Op& op_;
  const TensorPlace& tensor_;
  ir::Value tile_;
  const ir::Type& type_;
  std::vector<int> box_;
  int lane_axis_;
};

}  // namespace

void emit_load(Frame& frame, const ir::Op& op) { Accessor(frame, op).load_tile(); }

void emit_store(Frame& frame, const ir::Op& op) { Accessor(frame, op).store_tile(); }
void emit_atomic(Frame& frame, const ir::Op& op) { Accessor(frame, op).update_tile(); }

Vec positions_before_end(Frame& frame, const ir::Op& access, int tensor_axis) {
  const int extent =
      frame.type_of(ir::AccessOp(access).tile()).shape[access.access()->subscripts[tensor_axis].tile_axis];
  const auto [start, end] = span_of(frame, access, tensor_axis);
  return end - lesser(greater(start, end - extent), end);
}

}  // namespace kiln::cpu
