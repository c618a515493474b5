#include "compiler/gpu/sim/tensor_map.h"

#include "compiler/gpu/sim/fault.h"

namespace kiln::gpu::sim {
namespace {

void require(bool holds, const char* rule) {
  if (!holds) fault("the driver would refuse a tensor map: {}", rule);
}

}  // namespace

EncodedMap encode(const TensorMap& map, std::span<const Bits> values) {
  const std::size_t rank = map.extents.size();
  const int element = map.element_bytes;
  const int swizzle = map.swizzle_bytes;
  require(rank >= 1 && rank <= 5 && map.box.size() == rank && map.byte_strides.size() == rank - 1,
          "it must have 1 to 5 axes");
  require(element == 1 || element == 2 || element == 4 || element == 8, "an element must have 1, 2, 4 or 8 bytes");
  require(swizzle == 0 || swizzle == 32 || swizzle == 64 || swizzle == 128, "there is no such swizzle");

  EncodedMap encoded = {element, values[map.address], {}, {static_cast<std::uint64_t>(element)}, map.box, swizzle};
  require(encoded.address != 0 && encoded.address % 16 == 0, "its address must be a multiple of 16, and not null");
  for (const Expr extent : map.extents) {
    require(values[extent] >= 1 && values[extent] <= Bits{1} << 32, "each extent must be from 1 to 2^32");
    encoded.extents.push_back(static_cast<std::int64_t>(values[extent]));
  }
  for (const Expr stride : map.byte_strides) {
    require(values[stride] % 16 == 0 && values[stride] < Bits{1} << 40,
            "each stride must be a multiple of 16 below 2^40");
    encoded.byte_strides.push_back(values[stride]);
  }
  for (const std::uint32_t side : map.box) require(side >= 1 && side <= 256, "each side of the box must be 1 to 256");
  const int row_bytes = static_cast<int>(map.box[0]) * element;
  require(row_bytes % 16 == 0, "a row of the box must be a multiple of 16 bytes");
  require(swizzle == 0 || row_bytes <= swizzle, "a row of the box must not be longer than the swizzle");
  // The driver takes a shorter row, but the manual does not say where its bytes go.
  if (row_bytes < swizzle) fault("a row of a tensor map's box is shorter than its swizzle");
  return encoded;
}

}  // namespace kiln::gpu::sim
