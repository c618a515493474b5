#include "compiler/gpu/units/copy_engines.h"

#include <algorithm>
#include <array>

namespace kiln::gpu {
namespace {

// The best come first.
constexpr auto kEngines = std::to_array<CopyEngine>({
    {.name = "TMA",
     .features = set_of(Feature::TensorCopy),
     .most_stages = 12,
     .is_asynchronous = true,
     .is_bulk = true,
     .most_box_rows = 256,
     .store_piece_bytes = 2048},
    {.name = "cp.async",
     .features = set_of(Feature::AsyncCopy),
     .most_stages = 4,
     .is_asynchronous = true,
     .least_bytes = 4},
    {.name = "plain loads"},
});

const CopyEngine* best_engine(const Target& target, bool is_bulk) {
  const auto engine = std::ranges::find_if(kEngines, [&](const CopyEngine& row) {
    return row.is_bulk == is_bulk && (row.features & ~target.features) == 0;
  });
  return engine == kEngines.end() ? nullptr : &*engine;
}

}  // namespace

const CopyEngine& thread_engine(const Target& target) { return *best_engine(target, false); }

const CopyEngine* bulk_engine(const Target& target) { return best_engine(target, true); }

}  // namespace kiln::gpu
