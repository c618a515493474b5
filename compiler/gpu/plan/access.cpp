#include "compiler/gpu/plan/access.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/operands.h"
#include "runtime/abi/variant.h"

namespace kiln::gpu {
namespace {

constexpr int kSectorBytes = 32;
constexpr int kLongestRecordBytes = 128;
constexpr int kSwizzledRows = 8;
constexpr int kMostPlanes = 16;
constexpr int kLongestLoneRowBytes = 1024;

// Whether `start` is that of a trip of `for _ in tiles(first, limit, length)`, and so below the limit.
bool starts_a_trip(const Analysis& analysis, ir::Value start, ir::Value limit, int length) {
  const auto without = [&](ir::Value value, ScalarOp kind, Bits rhs) {
    const ir::Op* op = analysis.defined_by(value, kind);
    return op != nullptr && analysis.literal(op->rhs()) == rhs ? std::optional(op->lhs()) : std::nullopt;
  };
  const ir::Op* sum = analysis.defined_by(start, ScalarOp::Add);
  const std::optional<ir::Value> index = without(sum != nullptr ? sum->rhs() : start, ScalarOp::Mul, length);
  const ir::Op* loop = index && analysis.definition(*index) == nullptr ? analysis.owner(*index) : nullptr;
  if (loop == nullptr || !loop->is<ir::For>() || *index != ir::LoopOp(*loop).index()) return false;
  const std::optional<ir::Value> clamped = without(ir::LoopOp(*loop).count(), ScalarOp::CeilDiv, length);
  if (!clamped) return false;
  const ir::Value whole = without(*clamped, ScalarOp::Max, 0).value_or(*clamped);
  const ir::Op* difference = analysis.defined_by(whole, ScalarOp::Sub);
  return sum == nullptr ? whole == limit
                        : difference != nullptr && difference->operands == std::vector{limit, sum->lhs()};
}

// Whether a limit is the tensor's end, or lies between two tiles.
bool cuts_no_tile(const Analysis& analysis, ir::Value limit, ir::Value extent, int length) {
  if (limit == extent || analysis.range(limit).is_multiple_of(length)) return true;
  const ir::Op* least = analysis.defined_by(limit, ScalarOp::Min);
  return least != nullptr && cuts_no_tile(analysis, least->lhs(), extent, length) &&
         cuts_no_tile(analysis, least->rhs(), extent, length);
}

// Whether the span's own limit leaves out nothing that is inside the tensor.
bool is_limited_by_tensor(const Analysis& analysis, const ir::Op& op, int axis) {
  const ir::Subscript& subscript = op.access()->subscripts[axis];
  const ir::Value start = ir::AccessOp(op).index(subscript);
  const ir::Value limit = ir::AccessOp(op).limit(subscript);
  const int length = analysis.access_type(op).shape[subscript.tile_axis];
  const ir::Value extent = analysis.kernel.tensors[op.access()->tensor].extents[axis];
  if (limit == extent) return true;
  if (std::has_single_bit(static_cast<unsigned>(length)) && analysis.range(start).is_multiple_of(length) &&
      cuts_no_tile(analysis, limit, extent, length) && starts_a_trip(analysis, start, limit, length)) {
    return true;
  }
  if (analysis.range(limit).min >= length && analysis.range(start).max <= analysis.range(limit).min - length)
    return true;
  const ir::Op* sum = analysis.defined_by(limit, ScalarOp::Add);
  if (sum == nullptr) return false;
  const int other = sum->lhs() == start ? 1 : 0;
  return sum->operands[1 - other] == start && analysis.range(sum->operands[other]).min >= length;
}

// A parameter's variant vouches for it. Nothing checks scratch at launch, so the ranges of its extents must. Its
// strides are small enough if it can be allocated.
bool fits_tensor_map(const Analysis& analysis, int tensor, bool is_stored) {
  const TensorPlace& place = analysis.host.tensors[tensor];
  const int element_bytes = size_of(analysis.kernel.tensors[tensor].dtype);
  // A store must not clip inside a vector of 16 bytes. Its starts and limits are checked as it runs.
  const auto is_compact = [&](Expr size) { return analysis.host.range(size).max < kCompactLimit; };
  if (analysis.kernel.tensors[tensor].view && !std::ranges::all_of(place.extents, is_compact)) return false;
  if (analysis.kernel.tensors[tensor].parameter)
    return analysis.variant.compact && place.alignment >= (is_stored ? Alignment::Whole : Alignment::Rows);
  return std::ranges::all_of(place.extents, is_compact) &&
         (!is_stored || analysis.host.range(place.extents.back()).is_multiple_of(kVectorBytes / element_bytes));
}

// How many of the lowest bits of an axis are held within one warp, and divide the axis evenly.
int bits_within_warp(const layout::Layout& layout, const ir::Shape& shape, int axis) {
  const auto held = static_cast<unsigned>(layout::Numbering(shape).coordinate(~layout::span_of(layout.warps), axis));
  return std::min(std::countr_one(held), std::countr_zero(static_cast<unsigned>(shape[axis])));
}

const ir::Op* scan_behind(const Analysis& analysis, ir::Value value, int depth = 6) {
  const ir::Op* op = analysis.definition(value);
  if (op == nullptr || depth == 0 || analysis.type_of(value).is_scalar()) return nullptr;
  if (op->is<ir::Scan>()) return op;
  for (const ir::Value operand : op->is<ir::Elementwise>() ? op->operands : std::vector<ir::Value>{}) {
    if (const ir::Op* scan = scan_behind(analysis, operand, depth - 1)) return scan;
  }
  return nullptr;
}

// The scan that a scatter's indices along memory come from, if there is one.
const ir::Op* scan_behind_scatter(const Analysis& analysis, const ir::Op& store) {
  const int unit_axis = analysis.host.tensors[store.access()->tensor].unit_axis;
  if (unit_axis < 0 || store.access()->subscripts[unit_axis].kind != ir::Subscript::Kind::Gather) return nullptr;
  return scan_behind(analysis, ir::AccessOp(store).index(store.access()->subscripts[unit_axis]));
}

}  // namespace

std::optional<std::string_view> obstacle_to_tma(const Analysis& analysis, const ir::Op& op) {
  const ir::TensorAccess& access = *op.access();
  const TensorPlace& place = analysis.host.tensors[access.tensor];
  const ir::Type& type = analysis.access_type(op);
  const std::optional<int> inner = analysis.contiguous_axis(op);
  if (!inner) return "the tile does not run along an axis of stride 1";
  if (!fits_tensor_map(analysis, access.tensor, !op.is<ir::Load>()))
    return "the rows are not known to be 16-byte aligned, with sizes and strides under 2^30";
  if (access.subscripts.size() > kMaxTensorMapRank) return "the tensor has more than five axes";
  if (type.dtype == DType::Bool) return "the tensor holds bool";
  if (type.shape[*inner] * size_of(type.dtype) % kVectorBytes != 0)
    return "the tile's rows are not a multiple of 16 bytes";
  int outer_axes = 0;
  std::int64_t planes = 1;
  int rows = 1;
  for (int axis = 0; axis < std::ssize(access.subscripts); ++axis) {
    const ir::Subscript& subscript = access.subscripts[axis];
    const Range& start = analysis.range(ir::AccessOp(op).index(subscript));
    if (subscript.kind == ir::Subscript::Kind::Gather) return "it is a gather";
    if (subscript.kind == ir::Subscript::Kind::Point) continue;
    if (axis == place.unit_axis) {
      if (!start.is_multiple_of(kVectorBytes / size_of(type.dtype)))
        return "a row may not start at a multiple of 16 bytes";
    } else if (type.shape[subscript.tile_axis] > 1) {
      ++outer_axes;
      planes *= std::exchange(rows, type.shape[subscript.tile_axis]);
    }
  }
  // A box has two axes, so each plane of the tile takes its own.
  if (planes > 1 &&
      (!op.is<ir::Load>() || *inner != type.rank() - 1 || rows % kSwizzledRows != 0 || planes > kMostPlanes))
    return "the tile has more than two axes, and is not a load of a few planes of whole rows";
  if (outer_axes == 0 && type.shape[*inner] * size_of(type.dtype) > kLongestLoneRowBytes)
    return "the tile is one long row, which would take a copy for every 128 bytes";
  return std::nullopt;
}

std::vector<int> axes_that_may_end_early(const Analysis& analysis, const ir::Op& load) {
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(load.access()->subscripts); ++axis) {
    if (load.access()->subscripts[axis].kind == ir::Subscript::Kind::Span &&
        !is_limited_by_tensor(analysis, load, axis))
      axes.push_back(axis);
  }
  return axes;
}

std::optional<Boxes> box_axes(const Analysis& analysis, const ir::Op& op) {
  if (obstacle_to_tma(analysis, op)) return std::nullopt;
  Boxes axes{*analysis.contiguous_axis(op)};
  const std::vector<ir::Subscript>& subscripts = op.access()->subscripts;
  for (int axis = 0; axis < std::ssize(subscripts); ++axis) {
    const bool is_outer = subscripts[axis].kind == ir::Subscript::Kind::Span &&
                          axis != analysis.host.tensors[op.access()->tensor].unit_axis;
    if (is_outer && analysis.access_type(op).shape[subscripts[axis].tile_axis] > 1)
      axes.outer_axis = subscripts[axis].tile_axis;
  }
  return axes;
}

std::optional<Boxes> store_boxes(const Analysis& analysis, const CopyEngine& engine, const ir::Op& store,
                                 const layout::Layout& layout) {
  std::optional<Boxes> boxes = box_axes(analysis, store);
  if (!boxes || !boxes->outer_axis || layout.replica_bits() != 0 || !analysis.is_only_access(store) ||
      !analysis.never_overlaps_itself(store))
    return std::nullopt;
  const ir::Type& type = analysis.access_type(store);
  const layout::Numbering numbering(type.shape);
  const int row_bytes =
      layout::row_bytes(1 << bits_within_warp(layout, type.shape, boxes->inner_axis), size_of(type.dtype));
  boxes->width = row_bytes / size_of(type.dtype);
  boxes->rows =
      std::min(1 << bits_within_warp(layout, type.shape, *boxes->outer_axis), engine.store_piece_bytes / row_bytes);
  const layout::Element piece =
      numbering.element(boxes->inner_axis, boxes->width - 1) | numbering.element(*boxes->outer_axis, boxes->rows - 1);
  if (row_bytes < kSectorBytes || boxes->rows < kSwizzledRows || (layout::span_of(layout.lanes) & ~piece) != 0)
    return std::nullopt;
  return boxes;
}

layout::Layout coalesced_layout(const Analysis& analysis, const ir::Op& op, layout::Threads threads) {
  const ir::Type& type = analysis.access_type(op);
  const bool is_aligned = analysis.host.tensors[op.access()->tensor].alignment >= Alignment::Rows;
  const int vector_bits = is_aligned ? layout::ceil_log2(kVectorBytes / size_of(type.dtype)) : 0;
  return layout::blocked(type.shape, threads, {analysis.contiguous_axis(op).value_or(type.rank() - 1), vector_bits});
}

bool loads_records(const Analysis& analysis, const ir::Op& op) {
  const std::optional<int> axis = analysis.contiguous_axis(op);
  const int unit_axis = analysis.host.tensors[op.access()->tensor].unit_axis;
  const ir::Type& type = analysis.access_type(op);
  return op.is<ir::Load>() && axis && unit_axis >= 0 && !analysis.may_be_written(op) && size_of(type.dtype) < 4 &&
         type.shape[*axis] * size_of(type.dtype) <= kLongestRecordBytes &&
         analysis.literal(ir::AccessOp(op).index(op.access()->subscripts[unit_axis]));
}

layout::Layout access_layout(const Analysis& analysis, const ir::Op& op, const layout::Layout& wanted) {
  const ir::Type& type = analysis.access_type(op);
  const layout::Numbering numbering(type.shape);
  const layout::Threads threads{static_cast<int>(wanted.lanes.size()), static_cast<int>(wanted.warps.size())};
  const std::optional<int> axis = analysis.contiguous_axis(op);
  if (type.elements() <= 2 * threads.count()) return wanted;
  // A compaction sends neighbours along its scan to neighbouring places, so lanes take those.
  if (const ir::Op* scan = op.is<ir::Store>() && !axis ? scan_behind_scatter(analysis, op) : nullptr)
    return layout::blocked(type.shape, threads, {ir::FoldOp(*scan).axis(), 0});
  if (!axis) return wanted;

  // The cache serves the rest of a sector to a later load, but each store should fill its sectors itself.
  const int in_thread = layout::register_run(wanted, numbering, *axis);
  const bool is_aligned = analysis.host.tensors[op.access()->tensor].alignment >= Alignment::Rows;
  const int element_bytes = size_of(type.dtype);
  const bool leaves_gaps = is_aligned ? element_bytes << in_thread > kSectorBytes : in_thread > 1;
  if (!op.is<ir::Load>() && leaves_gaps) return coalesced_layout(analysis, op, threads);
  const layout::Element registers =
      op.is<ir::Load>() ? layout::span_of(wanted.registers) : numbering.element(*axis, (1 << in_thread) - 1);
  const int in_warp =
      std::countr_one(static_cast<unsigned>(numbering.coordinate(registers | layout::span_of(wanted.lanes), *axis)));
  const bool is_efficient = element_bytes << in_thread >= kVectorBytes || element_bytes << in_warp >= kSectorBytes ||
                            in_warp == numbering.bits(*axis);
  return is_efficient ? wanted : coalesced_layout(analysis, op, threads);
}

int aligned_vector_width(const Analysis& analysis, const ir::Op& op, const layout::Layout& layout) {
  const TensorPlace& place = analysis.host.tensors[op.access()->tensor];
  const std::optional<int> axis = analysis.contiguous_axis(op);
  if (!axis || place.alignment < Alignment::Rows) return 1;
  const ir::Type& type = analysis.access_type(op);
  const Range& start = analysis.range(ir::AccessOp(op).index(op.access()->subscripts[place.unit_axis]));
  const int bits = std::min(layout::register_run(layout, layout::Numbering(type.shape), *axis), start.trailing_zeros);
  return std::min(1 << bits, kVectorBytes / size_of(type.dtype));
}

}  // namespace kiln::gpu
