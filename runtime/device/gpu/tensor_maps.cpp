#include "runtime/device/gpu/tensor_maps.h"

#include <algorithm>

#include "runtime/support/per_thread.h"

namespace kiln::driver {
namespace {

using EncodedMap = api::Cuda::TensorMap;

/// Each map has a few places, so that a kernel can be called on several shapes in turn.
class MapCache {
 public:
  const EncodedMap& get(Driver& driver, Bits serial, const TensorMap& map, std::span<const Bits> values) {
    Set& set = sets_[(serial + serial / kSets) % kSets];
    const Bits address = values[map.address];
    for (Entry& entry : set.entries) {
      if (entry.serial != serial || !has_shape(entry, map, values)) continue;
      if (entry.address != address && !driver.readdress(entry.encoded, address))
        return fill(entry, driver, serial, map, values);
      entry.address = address;
      return entry.encoded;
    }
    return fill(set.entries[set.turn++ % kWays], driver, serial, map, values);
  }

 private:
  static constexpr std::size_t kSets = 32;
  static constexpr std::size_t kWays = 8;

  struct Entry {
    Bits serial = 0;
    Bits address = 0;
    std::array<Bits, 2 * kMaxTensorMapRank - 1> shape = {};  // the extents, and then the strides
    EncodedMap encoded = {};
  };
  struct Set {
    std::array<Entry, kWays> entries;
    std::size_t turn = 0;
  };

  static bool has_shape(const Entry& entry, const TensorMap& map, std::span<const Bits> values) {
    const Bits* known = entry.shape.data();
    Bits difference = 0;
    for (const Expr extent : map.extents) difference |= *known++ ^ values[extent];
    for (const Expr stride : map.byte_strides) difference |= *known++ ^ values[stride];
    return difference == 0;
  }

  static const EncodedMap& fill(Entry& entry, Driver& driver, Bits serial, const TensorMap& map,
                                std::span<const Bits> values) {
    entry.serial = 0;  // in case the driver refuses
    driver.encode(map, values, entry.encoded);
    const auto value_of = [&](Expr node) { return values[node]; };
    std::ranges::transform(map.byte_strides, std::ranges::transform(map.extents, entry.shape.begin(), value_of).out,
                           value_of);
    entry.address = values[map.address];
    entry.serial = serial;
    return entry.encoded;
  }

  std::array<Set, kSets> sets_;
};

}  // namespace

void encode_tensor_maps(Driver& driver, Bits first_serial, std::span<const TensorMap> maps,
                        std::span<const Bits> values, EncodedMap* encoded) {
  MapCache* const cache = maps.empty() ? nullptr : per_thread<MapCache>();
  for (std::size_t i = 0; i < maps.size(); ++i) {
    if (cache != nullptr) {
      encoded[i] = cache->get(driver, first_serial + i, maps[i], values);
    } else {
      driver.encode(maps[i], values, encoded[i]);
    }
  }
}

}  // namespace kiln::driver
