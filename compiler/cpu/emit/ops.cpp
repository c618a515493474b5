// The ops that need no file of their own.

#include <algorithm>

#include "compiler/cpu/emit/arithmetic.h"
#include "compiler/cpu/emit/emit.h"
#include "compiler/cpu/plan/op_facts.h"
#include "compiler/ir/operands.h"
#include "compiler/ir/print.h"
#include "runtime/abi/cpu_abi.h"
#include "runtime/support/fail.h"
#include "runtime/support/overloaded.h"

namespace kiln::cpu {
namespace {

void emit_iota(Frame& frame, const ir::Op& op) {
  frame.bind(op.result(), [&frame](const Point& point) {
    return cast(point.index[0], DType::I32) + frame.builder.constant_lanes(DType::I32, point.lanes, std::identity());
  });
}

void emit_elementwise(Frame& frame, const ir::Op& op) {
  frame.bind(op.result(), [&frame, &op](const Point& point) {
    Vecs operands;
    for (const ir::Value operand : op.operands) operands.push_back(frame.read(operand, point));
    return apply(op.as<ir::Elementwise>()->op, frame.type_of(op.result()).dtype, operands);
  });
}

void emit_renaming(Frame& frame, const ir::Op& op) {
  frame.bind(op.result(), [&frame, &op](const Point& point) {
    const auto [source, place] = origin_of(frame, op, point);
    return frame.read(source, place);
  });
}

View to_row_major(Frame& frame, ir::Value value) {
  View view = frame.memory.allocate_row_major(frame.type_of(value));
  frame.copy(value, view, last_long_axis(frame.type_of(value).shape));
  return view;
}

// The same, from vectors along `axis`, which comes just before a last axis of 2 or 4.
View interleaved(Frame& frame, ir::Value tile, int axis) {
  const ir::Type& type = frame.type_of(tile);
  const int last = last_long_axis(type.shape);
  View view = frame.memory.allocate_row_major(type);
  Domain rows = frame.domain_of(tile);
  rows[last] = {};
  for_each_point(frame.builder, rows, axis, frame.plan.lanes, [&](const Point& point) {
    Vecs parts;
    for (int i = 0; i < type.shape[last]; ++i)
      parts.push_back(splat(frame.read(tile, point.with(last, frame.builder.integer(i))), point.lanes));
    for (std::size_t half = parts.size() / 2; half > 0; half /= 2) {
      for (std::size_t i = 0; i < half; ++i) {
        const int lanes = parts[i].lanes;
        parts[i] = shuffle(parts[i], parts[i + half], 2 * lanes, [&](int lane) { return lane % 2 * lanes + lane / 2; });
      }
    }
    store(view.address_of(point.index), parts[0]);
  });
  return view;
}

void emit_rearrangement(Frame& frame, const ir::Op& op) {
  if (renamed_axes(frame.plan.kernel, op)) return emit_renaming(frame, op);
  const int axis = reshape_axis(frame.plan, op.source());
  const View copy = axis == last_long_axis(frame.type_of(op.source()).shape) ? to_row_major(frame, op.source())
                                                                             : interleaved(frame, op.source(), axis);
  frame.bind(op.result(), row_major_view(copy.address, frame.type_of(op.result())));
}

void emit_gather(Frame& frame, const ir::Op& op) {
  const View table = to_row_major(frame, ir::GatherOp(op).table());
  frame.bind(op.result(), [&frame, &op, table](const Point& point) {
    const ir::Shape& shape = frame.type_of(ir::GatherOp(op).table()).shape;
    const int axis = op.as<ir::Gather>()->axis;
    const Vec positions = splat(frame.read(ir::GatherOp(op).positions(), point), point.lanes);
    Vecs elements;
    for (int lane = 0; lane < point.lanes; ++lane) {
      Point source{point.index};
      if (point.axis != kNoAxis) source.index[point.axis] = point.index[point.axis] + lane;
      source.index[axis] = cast(point.lanes > 1 ? lane_of(positions, lane) : positions, DType::I64);
      for (int other = 0; other < std::ssize(shape); ++other) {
        if (shape[other] == 1) source.index[other] = frame.builder.integer(0);
      }
      elements.push_back(table.read(source));
    }
    return point.lanes > 1 ? join_lanes(elements) : elements[0];
  });
}

void emit_insert(Frame& frame, const ir::Op& op) {
  if (frame.plan[op.result()].fused) return emit_renaming(frame, op);
  const View home = frame.home_of(op.result());
  const int axis = frame.plan[op.result()].lane_axis;
  Vecs corner;
  for (const int position : op.as<ir::Insert>()->offsets) corner.push_back(frame.builder.integer(position));
  frame.copy(ir::InsertOp(op).whole(), home, axis);
  frame.copy(ir::InsertOp(op).part(), home.from(corner), axis);
  frame.bind(op.result(), home);
}

void emit_assert(Frame& frame, const ir::Op& op) {
  Builder& builder = frame.builder;
  const ir::Value condition = op.source();
  const std::string message = failure_message(frame.plan.kernel, op);
  const Vec text = builder.text(message);
  const auto report = [&] {
    builder.call_service(offsetof(Services, fail), {frame.services, text, builder.integer(std::ssize(message))});
  };
  frame.for_each(condition, frame.plan[condition].walk_axis, frame.plan[condition].weight(), [&](const Point& point) {
    builder.when(any_lane(~frame.read(condition, point)), report, Builder::Odds::Rare);
  });
}

void emit_print(Frame& frame, const ir::Op& op) {
  Builder& builder = frame.builder;
  const std::string& text = op.as<ir::Print>()->text;
  frame.memory.borrow([&] {
    const Vec tiles = frame.memory.allocate(std::ssize(op.operands) * std::int64_t{sizeof(PrintedTile)});
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      const ir::Type& type = frame.type_of(op.operands[i]);
      Vecs fields = {to_row_major(frame, op.operands[i]).address, builder.integer(static_cast<int>(type.dtype)),
                     builder.integer(type.rank())};
      for (const int extent : type.shape) fields.push_back(builder.integer(extent));
      store_fields(offset(tiles, i * sizeof(PrintedTile)), fields);
    }
    builder.call_service(offsetof(Services, print),
                         {frame.services, builder.text(text), builder.integer(std::ssize(text)), tiles,
                          builder.integer(std::ssize(op.operands))});
  });
}

}  // namespace

std::pair<ir::Value, Point> origin_of(Frame& frame, const ir::Op& op, const Point& point) {
  if (const auto* insert = op.as<ir::Insert>()) {
    const std::int64_t within = point.index[point.axis].known().value() - insert->offsets[point.axis];
    const ir::Value part = ir::InsertOp(op).part();
    if (within < 0 || within >= frame.type_of(part).shape[point.axis]) return {ir::InsertOp(op).whole(), point};
    return {part, point.with(point.axis, frame.builder.integer(within))};
  }
  const std::vector<int> axes = renamed_axes(frame.plan.kernel, op).value();
  const auto* slice = op.as<ir::Slice>();
  Point source{Vecs(frame.type_of(op.source()).shape.size(), frame.builder.integer(0))};
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    if (axes[axis] == kNoAxis) continue;
    source.index[axes[axis]] = point.index[axis] + (slice == nullptr ? 0 : slice->offsets[axis]);
    if (axis == point.axis) source = {source.index, axes[axis], point.lanes};
  }
  return {op.source(), source};
}

void emit_op(Frame& frame, const ir::Op& op) {
  const auto emit_literal = [&](const ir::Literal& literal) {
    frame.bind(op.result(), frame.builder.constant(frame.type_of(op.result()).dtype, literal.value));
  };
  std::visit(Overloaded{
                 emit_literal,
                 [&](const ir::Iota&) { emit_iota(frame, op); },
                 [&](const ir::Elementwise&) { emit_elementwise(frame, op); },
                 [&](const ir::Broadcast&) { emit_rearrangement(frame, op); },
                 [&](const ir::Reshape&) { emit_rearrangement(frame, op); },
                 [&](const ir::Permute&) { emit_rearrangement(frame, op); },
                 [&](const ir::Slice&) { emit_rearrangement(frame, op); },
                 [&](const ir::Insert&) { emit_insert(frame, op); },
                 [&](const ir::Gather&) { emit_gather(frame, op); },
                 [&](const ir::Dot&) { emit_dot(frame, op); },
                 [&](const ir::Reduce&) {
                   has_short_rows(frame.plan, op) ? emit_short_rows(frame, op) : emit_reduce(frame, op);
                 },
                 [&](const ir::Scan&) { emit_scan(frame, op); },
                 [&](const ir::Load&) { emit_load(frame, op); },
                 [&](const ir::Store&) { emit_store(frame, op); },
                 [&](const ir::Atomic&) { emit_atomic(frame, op); },
                 [&](const ir::For&) { emit_for(frame, op); },
                 [&](const ir::If&) { emit_if(frame, op); },
                 [&](const ir::Assert&) { emit_assert(frame, op); },
                 [](const ir::WithGradient&) { bug("the checker left a gradient's rule"); },
                 [&](const ir::Print&) { emit_print(frame, op); },
                 [](const OneOf<ir::Argument, ir::Require, ir::Parallel> auto&) {
                   bug("an op of the kernel's own body is inside a parallel");
                 },
             },
             op.kind);
}

void emit_ops(Frame& frame, const ir::Region& region) {
  std::vector<std::vector<WorkingMemory::Loan>> due(region.ops.size() + 1);  // by the op after which they are free
  for (std::size_t position = 0; position < region.ops.size(); ++position) {
    const ir::Op& op = region.ops[position];
    std::size_t last_reader = position;
    for (const ir::Value result : op.results) last_reader = std::max(last_reader, frame.plan[result].last_reader);
    due[last_reader].push_back(frame.memory.lend([&] { emit_op(frame, op); }));
    for (const WorkingMemory::Loan loan : due[position]) frame.memory.take_back(loan);
  }
}

}  // namespace kiln::cpu
