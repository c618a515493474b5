#include <kiln/view.h>

#include <array>

#include "runtime/abi/signature.h"
#include "runtime/support/fail.h"

namespace kiln {

static_assert(Dims::kCapacity == kMaxTensorRank);

void Dims::refuse_rank() { fail("a tensor can have at most {} axes", kCapacity); }

namespace detail {

// The numbers are those of DLDataTypeCode and DLDeviceType, which no version of DLPack changes.

DType dtype_from_dlpack(int code, int bits, int lanes) {
  struct Row {
    int code;
    int bits;
    DType type;
  };
  using enum DType;
  // clang-format off
  constexpr auto rows = std::to_array<Row>({
      {2, 32, F32}, {4, 16, BF16}, {2, 16, F16}, {2, 64, F64}, {10, 8, F8E4M3}, {12, 8, F8E5M2}, {6, 8, Bool},
      {0, 8, I8}, {0, 16, I16}, {0, 32, I32}, {0, 64, I64}, {1, 8, U8}, {1, 16, U16}, {1, 32, U32}, {1, 64, U64},
      {11, 8, F8E4M3FNUZ}, {13, 8, F8E5M2FNUZ}, {14, 8, E8M0}, {0, 4, I4}, {1, 4, U4}, {17, 4, F4E2M1},
      {1, 1, Bool},  // as TVM wrote it before DLPack had a code
  });
  // clang-format on
  for (const Row& row : rows) {
    if (row.code == code && row.bits == bits && (lanes == 1 || (lanes == 2 && bits == 4))) return row.type;
  }
  fail("Kiln has no element type for DLPack's type code {} with {} bits and {} lanes", code, bits, lanes);
}

Device device_from_dlpack(int type, int id) {
  enum : std::uint8_t { Cpu = 1, Cuda = 2, CudaHost = 3, Rocm = 10, RocmHost = 11, CudaManaged = 13 };
  if (type == Cpu || type == CudaHost || type == RocmHost) return {};
  if (type == Cuda || type == CudaManaged) return cuda(id);
  if (type == Rocm) return hip(id);
  fail("Kiln cannot run on DLPack's device type {}", type);
}

}  // namespace detail
}  // namespace kiln
