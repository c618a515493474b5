// A dot packs its wide operand into panels a few vectors across, once. Then for each strip of a few rows it packs that
// strip of the narrow operand, and passes it over every panel with the sums in registers. The strip stays in the first
// cache and the panels stream from the second. Packing also converts, and works out a fused operand.

#include <algorithm>

#include "compiler/cpu/emit/arithmetic.h"
#include "compiler/cpu/emit/emit.h"
#include "compiler/cpu/emit/short_integers.h"
#include "compiler/cpu/plan/op_facts.h"
#include "compiler/ir/operands.h"

namespace kiln::cpu {
namespace {

// The part of the result that is in registers at one time.
struct RegisterBlock {
  int rows;
  int vectors;  // in a row
};

RegisterBlock choose_block(const Machine& machine, DType type, int rows, int vectors) {
  // With no one instruction to multiply and add, the products need registers too.
  const int sums = machine.vector_registers() * 3 / 4 - (machine.has_fma() && is_float(type) ? 0 : 2);
  // NEON has short vectors and many of them. A few rows need more vectors to keep the multipliers busy.
  const int across = std::min(vectors, rows <= 1 ? 8 : machine.is_arm() || 4 * rows <= sums ? 4 : 2);
  return {std::min({rows, sums / across, 12}), across};
}

// The load that gives `tile`, perhaps by way of renamings, with the axis of it that `axis` walks.
std::pair<const ir::Op*, int> trace_load(const Plan& plan, ir::Value tile, int axis) {
  const ir::Op* producer = plan.defs.definition(tile);
  if (producer == nullptr || axis == kNoAxis) return {};
  if (producer->is<ir::Load>()) return {producer, axis};
  const auto axes = producer->is<ir::Slice>() ? std::nullopt : renamed_axes(plan.kernel, *producer);
  return axes ? trace_load(plan, producer->source(), (*axes)[axis]) : std::pair<const ir::Op*, int>{};
}

class DotEmitter {
 public:
  DotEmitter(Frame& frame, const ir::Op& op)
      : frame_(frame),
        builder_(frame.builder),
        op_(op),
        roles_(roles_of(frame.plan, op)),
        type_(frame.type_of(op.result()).dtype),
        domain_(frame.domain_of(op.result())),
        lanes_(builder_.machine().vector_bytes() / size_of(type_)),
        block_(choose_block(builder_.machine(), type_, rows().extent, (columns().extent + lanes_ - 1) / lanes_)),
        depth_{frame.type_of(ir::DotOp(op).a()).shape.back()},
        unroll_(depth_.extent % 2 == 0 ? 2 : 1) {
    if (unroll_ == 2 && frame.plan[roles_.narrow].lane_axis == roles_.column_axis) {
      pairs_ = pair_instruction(builder_.machine(), frame.type_of(roles_.wide).dtype);
    }
  }

  void emit() {
    result_ = frame_.home_of(op_.result());
    if (!starts_from_constant())
      frame_.copy(ir::DotOp(op_).accumulator(), result_, frame_.plan[op_.result()].lane_axis);
    skip_zeros_at_end();
    Domain batches = domain_;
    batches[roles_.row_axis] = batches[roles_.column_axis] = {};
    frame_.memory.borrow(
        [&] { for_each_point(builder_, batches, kNoAxis, 1, [&](const Point& batch) { multiply(batch); }); });
    frame_.bind(op_.result(), result_);
  }

 private:
  const Range& rows() const { return domain_[roles_.row_axis]; }
  const Range& columns() const { return domain_[roles_.column_axis]; }
  int panel_width() const { return block_.vectors * lanes_; }
  int steps_in_lane() const { return pairs_ != nullptr ? 2 : 1; }
  DType operand_type() const { return pairs_ == nullptr ? type_ : is_float(type_) ? DType::BF16 : DType::I16; }
  DType lane_type() const { return pairs_ == nullptr ? type_ : DType::U32; }
  bool packs_panels() const { return rows().extent > block_.rows; }

  bool starts_from_constant() const {
    const ir::Op* producer = frame_.plan.defs.definition(ir::DotOp(op_).accumulator());
    return producer != nullptr && producer->is<ir::Broadcast>() && frame_.type_of(producer->source()).is_scalar();
  }

  // If `tile` is loaded with a fill of 0: how many positions along `axis` may be anything else.
  Vec positions_before_zeros(ir::Value tile, int axis) {
    const auto [load, tile_axis] = trace_load(frame_.plan, tile, axis);
    const ir::Op* fill = load == nullptr ? nullptr : frame_.plan.defs.definition(ir::AccessOp(*load).fill());
    if (fill == nullptr || !fill->is<ir::Literal>() || fill->as<ir::Literal>()->value != 0) return {};
    const std::vector<ir::Subscript>& subscripts = load->access()->subscripts;
    for (int i = 0; i < std::ssize(subscripts); ++i) {
      if (subscripts[i].kind == ir::Subscript::Kind::Span && subscripts[i].tile_axis == tile_axis) {
        return positions_before_end(frame_, *load, i);
      }
    }
    return {};
  }

  void skip_zeros_at_end() {
    const Vec wide = positions_before_zeros(roles_.wide, roles_.row_axis);
    const Vec narrow = positions_before_zeros(roles_.narrow, roles_.column_axis);
    if (wide.exists() && narrow.exists()) depth_.needed = (greater(wide, narrow) + (unroll_ - 1)) & -unroll_;
  }

  Vec read_wide(const Point& batch, const Vec& step, const Vec& column, int count) {
    const auto read_step = [&](const Vec& at) {
      const Point point = batch.with(roles_.row_axis, at).along(roles_.column_axis, column, count);
      return splat(convert(frame_.read(roles_.wide, point), operand_type()), count);
    };
    const Vec first = read_step(step);
    if (pairs_ == nullptr) return first;
    const auto widen = [](const Vec& x) { return cast(bitcast(x, DType::U16), DType::U32); };
    return widen(first) | widen(read_step(step + 1)) << 16;
  }

  Vec add_product(const Vec& sum, const Vec& wide, const Vec& narrow) const {
    if (pairs_ == nullptr) return multiply_add(wide, narrow, sum);
    if (is_float(type_)) return machine_intrinsic(pairs_, {sum, wide, splat(narrow, lanes_)}, type_);
    return sum + machine_intrinsic(pairs_, {wide, splat(narrow, lanes_)}, type_);
  }

  // Where the panel that starts at `column` holds one step of the depth.
  Vec panel_address(const Vec& column, const Vec& step) const {
    return offset(panels_, column * depth_.extent + step * panel_width(), operand_type());
  }

  void pack_panels(const Point& batch) {
    const std::int64_t count = (columns().extent + panel_width() - 1) / panel_width();
    panels_ = frame_.memory.allocate(count * panel_width() * depth_.extent * size_of(operand_type()));
    for_each_piece(builder_, depth_, steps_in_lane(), [&](const Vec& step, int) {
      for_each_piece(builder_, columns(), panel_width(), [&](const Vec& column, int width) {
        store(panel_address(column, step),
              resized(read_wide(batch, step, column, width), (width + lanes_ - 1) / lanes_ * lanes_));
      });
    });
  }

  View pack_strip(const Point& corner, int height) {
    Domain strip(domain_.size());
    strip[roles_.row_axis] = {height};
    strip[roles_.column_axis] = depth_;
    ir::Type type{operand_type()};
    for (const Range& range : strip) type.shape.push_back(range.extent);
    const int axis = frame_.plan[roles_.narrow].lane_axis;
    const View packed = frame_.memory.allocate(type, axis);
    for_each_point(builder_, strip, axis, frame_.plan.lanes, [&](const Point& point) {
      Point source = point;
      for (std::size_t i = 0; i < strip.size(); ++i) source.index[i] = corner.index[i] + point.index[i];
      packed.write(point, convert(frame_.read(roles_.narrow, source), operand_type()));
    });
    return packed;
  }

  // Each panel fetches its share of the next strip, which may still be in main memory.
  void prefetch_next_strip(const Point& corner, const Vec& column) {
    const View* view = frame_.view_of(roles_.narrow);
    if (view == nullptr || !packs_panels() || !view->is_contiguous_along(roles_.column_axis)) return;
    const int panels = (columns().extent + panel_width() - 1) / panel_width();
    const int lines = (depth_.extent * size_of(view->type) / kCacheLine + panels - 1) / panels;
    for (int row = 0; row < block_.rows && lines <= 2; ++row) {
      const Vec start =
          view->address_of(corner.with(roles_.row_axis, corner.index[roles_.row_axis] + (block_.rows + row)).index);
      for (int line = 0; line < lines; ++line)
        prefetch(offset(start, (column / panel_width() * lines + line) * kCacheLine), 2);
    }
  }

  // The sums of `height` rows by `width` columns, row by row, each row in the machine's vectors.
  Vecs sum_block(const Point& corner, const View& strip, const Vec& column, int height, int width) {
    // Every sum is a whole vector, and the lanes past `width` are dropped at the end.
    const Vecs zeros(height * ((width + lanes_ - 1) / lanes_), splat(builder_.constant(type_, 0), lanes_));
    const Point origin{Vecs(domain_.size(), builder_.integer(0))};
    const auto add_step = [&](const Vec& step, Vecs& sums) {
      Vecs wide;
      for (int left = 0; left < width; left += lanes_) {
        wide.push_back(packs_panels()
                           ? load(offset(panel_address(column, step), left, lane_type()), lane_type(), lanes_)
                           : resized(read_wide(corner, step, column + left, std::min(lanes_, width - left)), lanes_));
      }
      auto sum = sums.begin();
      for (int row = 0; row < height; ++row) {
        const Point place = origin.with(roles_.row_axis, builder_.integer(row)).with(roles_.column_axis, step);
        const Vec narrow = load(strip.address_of(place.index), lane_type());
        for (const Vec& vector : wide) {
          *sum = add_product(*sum, vector, narrow);
          ++sum;
        }
      }
    };
    const Vec steps = depth_.needed.exists() ? depth_.needed : builder_.integer(depth_.extent);
    return builder_.loop(steps / unroll_, zeros, [&](const Vec& index, Vecs sums) {
      for (int i = 0; i < unroll_; i += steps_in_lane()) add_step(index * unroll_ + i, sums);
      return sums;
    });
  }

  void multiply_block(const Point& corner, const View& strip, const Vec& column, int height, int width) {
    const auto place = [&](int row, int left) {
      return corner.with(roles_.row_axis, corner.index[roles_.row_axis] + row)
          .along(roles_.column_axis, column + left, std::min(lanes_, width - left));
    };
    prefetch_next_strip(corner, column);
    for (int row = 0; row < height && packs_panels(); ++row) {
      for (int left = 0; left < width; left += kCacheLine / size_of(type_))
        prefetch(result_.address_of(place(row, left).index), 1);
    }
    const Vecs sums = sum_block(corner, strip, column, height, width);
    auto sum = sums.begin();
    for (int row = 0; row < height; ++row) {
      for (int left = 0; left < width; left += lanes_) {
        const Point point = place(row, left);
        result_.write(point, resized(*sum++, point.lanes) + (starts_from_constant()
                                                                 ? frame_.read(ir::DotOp(op_).accumulator(), point)
                                                                 : result_.read(point)));
      }
    }
  }

  void multiply(const Point& batch) {
    if (packs_panels()) pack_panels(batch);
    for_each_piece(builder_, rows(), block_.rows, [&](const Vec& top, int height) {
      const Point corner = batch.with(roles_.row_axis, top);
      const View strip = pack_strip(corner, height);
      for_each_piece(builder_, columns(), panel_width(),
                     [&](const Vec& column, int width) { multiply_block(corner, strip, column, height, width); });
    });
  }

  Frame& frame_;
  Builder& builder_;
  const ir::Op& op_;
  DotRoles roles_;
  DType type_;
  Domain domain_;
  int lanes_;
  RegisterBlock block_;
  Range depth_;
  int unroll_;
  const char* pairs_ = nullptr;
  View result_;
  Vec panels_;
};

}  // namespace

void emit_dot(Frame& frame, const ir::Op& op) { DotEmitter(frame, op).emit(); }

}  // namespace kiln::cpu
