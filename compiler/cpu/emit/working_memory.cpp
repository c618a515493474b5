#include "compiler/cpu/emit/working_memory.h"

#include <algorithm>
#include <utility>

#include "compiler/schedule.h"
#include "runtime/abi/cpu_abi.h"

namespace kiln::cpu {
namespace {

constexpr std::int64_t kMostWorkingMemory = std::int64_t{1} << 30;

}  // namespace

Vec WorkingMemory::place(std::int64_t bytes, std::int64_t lowest, int number) {
  bytes = (bytes + kMemoryAlignment - 1) / kMemoryAlignment * kMemoryAlignment;
  std::int64_t start = lowest;
  auto next = pieces_.begin();
  for (; next != pieces_.end() && next->start < start + bytes; ++next) start = std::max(start, next->end);
  pieces_.insert(next, {start, start + bytes, number});
  most_used_ = std::max(most_used_, start + bytes);
  if (most_used_ > kMostWorkingMemory) {
    throw DoesNotFit("the kernel's tiles need more than 1 GiB on each CPU thread; use smaller tiles");
  }
  return offset(base_, start);
}

Vec WorkingMemory::allocate(std::int64_t bytes) { return place(bytes, 0, allocations_++); }

Vec WorkingMemory::allocate_for_good(std::int64_t bytes) { return place(bytes, most_used_, -1); }

View WorkingMemory::allocate(const ir::Type& type, int lane_axis) {
  Builder& builder = *base_.builder;
  const int size = size_of(type.dtype);
  Vecs strides(type.shape.size(), builder.integer(1));
  std::int64_t elements = lane_axis == kNoAxis ? 1 : type.shape[lane_axis];
  for (int axis = type.rank() - 1; axis >= 0; --axis) {
    if (axis == lane_axis) continue;
    // Rows that lie a large power of two apart would compete for one set of the cache.
    if (type.shape[axis] > 1 && elements * size % 512 == 0) elements += kMemoryAlignment / size;
    strides[axis] = builder.integer(elements);
    elements *= type.shape[axis];
  }
  return {allocate(elements * size), type.dtype, std::move(strides)};
}

View WorkingMemory::allocate_row_major(const ir::Type& type) {
  return row_major_view(allocate(type.elements() * size_of(type.dtype)), type);
}

WorkingMemory::Loan WorkingMemory::lend(const std::function<void()>& body) {
  const int first = allocations_;
  body();
  return {first, allocations_};
}

void WorkingMemory::take_back(Loan loan) {
  std::erase_if(pieces_, [&](const Piece& piece) { return piece.number >= loan.first && piece.number < loan.end; });
}

}  // namespace kiln::cpu
