// Shared memory allocation: buffers whose live ranges do not meet may have the same addresses.

#include <algorithm>
#include <numeric>
#include <set>

#include "compiler/gpu/thread_ir/passes/passes.h"
#include "compiler/schedule.h"
#include "runtime/support/fail.h"

namespace kiln::gpu {
namespace {

constexpr std::int64_t kSpareBytes = 16384;

// From a buffer's first mark to its last, counted in marks.
struct Lifetime {
  int first = INT32_MAX;
  int last = -1;

  bool overlaps(const Lifetime& other) const { return first <= other.last && other.first <= last; }
};

class Lifetimes {
 public:
  /// The buffers of an innermost loop are kept apart if they take at most `spare_bytes`, which saves barriers.
  Lifetimes(const Function& function, const std::vector<SharedBuffer>& buffers, std::int64_t spare_bytes)
      : of(buffers.size()), buffers_(buffers), spare_bytes_(spare_bytes) {
    visit(function.body);
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      if (buffers[i].permanent) of[i] = {0, INT32_MAX};
    }
  }

  std::vector<Lifetime> of;

 private:
  void visit(const Block& block) {
    for (const Instruction& instruction : block) {
      if (const auto* effect = instruction.as<inst::MemoryEffect>();
          effect != nullptr && effect->space == Space::Shared) {
        of[effect->resource] = {std::min(of[effect->resource].first, now_), now_};
        marked_.push_back(effect->resource);
        ++now_;
      }
      const int start = now_;
      const int earlier_loops = loops_;
      for (const Block& inner : instruction.blocks) visit(inner);
      if (instruction.as<inst::For>() == nullptr && (instruction.as<inst::While>() == nullptr || now_ == start))
        continue;
      // What a loop finds in memory, it needs again on its next trip.
      for (int time = start; time < now_; ++time) {
        if (of[marked_[time]].first < start) of[marked_[time]].last = now_ - 1;
      }
      if (loops_++ == earlier_loops) keep_apart(start);
    }
  }

  void keep_apart(int start) {
    std::set<int> own(marked_.begin() + start, marked_.end());
    std::erase_if(own, [&](int buffer) { return of[buffer].first < start; });
    std::int64_t bytes = 0;
    for (const int buffer : own) bytes += buffers_[buffer].bytes;
    if (bytes > spare_bytes_) return;
    for (const int buffer : own) of[buffer] = {start, now_ - 1};
  }

  const std::vector<SharedBuffer>& buffers_;
  std::int64_t spare_bytes_;
  int loops_ = 0;
  int now_ = 0;
  std::vector<int> marked_;
};

void resolve_addresses(Block& block, const std::vector<SharedInterval>& places, std::int64_t end, Function& function) {
  std::erase_if(block, [&](const Instruction& instruction) {
    const auto* address = instruction.as<inst::BufferAddress>();
    if (address != nullptr)
      function.registers[index_of(instruction.results[0])].constant =
          address->buffer ? places[*address->buffer].begin : end;
    return address != nullptr;
  });
  for (Instruction& instruction : block) {
    for (Block& inner : instruction.blocks) resolve_addresses(inner, places, end, function);
  }
}

std::vector<SharedInterval> place(const std::vector<SharedBuffer>& buffers, const std::vector<Lifetime>& lifetimes) {
  std::vector<int> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int buffer) { return buffers[buffer].bytes; });

  std::vector<SharedInterval> places(buffers.size());
  std::vector<int> placed;  // by address
  for (const int buffer : order) {
    const std::int64_t alignment = buffers[buffer].alignment;
    std::int64_t begin = 0;
    for (const int other : placed) {
      if (!lifetimes[buffer].overlaps(lifetimes[other]) || begin + buffers[buffer].bytes <= places[other].begin)
        continue;
      begin = std::max(begin, (places[other].end + alignment - 1) / alignment * alignment);
    }
    places[buffer] = {begin, begin + buffers[buffer].bytes};
    placed.insert(std::ranges::upper_bound(placed, begin, {}, [&](int other) { return places[other].begin; }), buffer);
  }
  return places;
}

std::int64_t end_of(const std::vector<SharedInterval>& places) {
  return places.empty() ? 0 : std::ranges::max(places, {}, &SharedInterval::end).end;
}

}  // namespace

std::vector<SharedInterval> plan_shared_memory(Function& function, const std::vector<SharedBuffer>& buffers,
                                               const Target& target) {
  std::vector<SharedInterval> places = place(buffers, Lifetimes(function, buffers, kSpareBytes).of);
  if (end_of(places) * function.packed > target.shared_bytes)
    places = place(buffers, Lifetimes(function, buffers, 0).of);
  std::int64_t alignment = 1;
  for (const SharedBuffer& buffer : buffers) alignment = std::max<std::int64_t>(alignment, buffer.alignment);
  const std::int64_t each = (end_of(places) + alignment - 1) / alignment * alignment;
  const std::int64_t total = each * (function.packed - 1) + end_of(places);
  if (total > target.shared_bytes) {
    const SharedBuffer& largest = *std::ranges::max_element(buffers, {}, &SharedBuffer::bytes);
    throw DoesNotFit(
        fmt::format("the kernel needs {} bytes of shared memory and {} has {}; the largest part is {} bytes for {}",
                    total, target.name, target.shared_bytes, largest.bytes, largest.purpose));
  }
  function.shared_bytes = static_cast<int>(total);
  resolve_addresses(function.body, places, each, function);
  return places;
}

}  // namespace kiln::gpu
