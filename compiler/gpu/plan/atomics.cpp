// Which atomics are privatised. Where a tile scatters into a table with far fewer entries than it has elements, as in a
// histogram, its updates collide in L2. A table whose length is known only at run time gets as many entries as would
// pay.

#include "compiler/gpu/plan/atomics.h"

namespace kiln::gpu {
namespace {

using Kind = ir::Subscript::Kind;

constexpr std::int64_t kLeastTileElements = 256;
constexpr std::int64_t kLeastUpdatesOfAnEntry = 2;
constexpr std::int64_t kMostBytes = 8192;

}  // namespace

int private_entries(const Analysis& analysis, const ir::Op& atomic) {
  const auto& [tensor, subscripts] = *atomic.access();
  const ir::Type& tile = analysis.access_type(atomic);
  const AtomicOp op = atomic.as<ir::Atomic>()->op;
  const bool has_instruction = atomic.results.empty() && combiner_of(op) &&
                               (is_integer(tile.dtype) || (tile.dtype == DType::F32 && op == AtomicOp::Add));
  const auto count = [&](Kind kind) {
    return std::ranges::count(atomic.access()->subscripts, kind, &ir::Subscript::kind);
  };
  if (!has_instruction || count(Kind::Gather) != 1 || count(Kind::Span) != 0 || analysis.contiguous_axis(atomic) ||
      tile.elements() < kLeastTileElements) {
    return 0;
  }
  const std::int64_t most = std::min(tile.elements() / kLeastUpdatesOfAnEntry, kMostBytes / size_of(tile.dtype));
  const auto axis = std::ranges::find(subscripts, Kind::Gather, &ir::Subscript::kind) - subscripts.begin();
  const std::optional<Bits> length = analysis.literal(analysis.kernel.tensors[tensor].extents[axis]);
  const auto entries = static_cast<std::int64_t>(length.value_or(most));
  return entries <= most ? static_cast<int>(entries) : 0;
}

}  // namespace kiln::gpu
