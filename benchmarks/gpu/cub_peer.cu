#include <cub/device/device_scan.cuh>
#include <stdexcept>

#include "benchmarks/gpu/cub_peer.h"

namespace kiln::benchmark {

void cub_inclusive_sum(void* scratch, std::size_t& scratch_bytes, const float* x, float* y, int count) {
  const cudaError_t status = cub::DeviceScan::InclusiveSum(scratch, scratch_bytes, x, y, count);
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

}  // namespace kiln::benchmark
