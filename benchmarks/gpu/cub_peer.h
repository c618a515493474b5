#pragma once

#include <cstddef>

namespace kiln::benchmark {

/// CUB's inclusive sum. With no `scratch` it only sets `scratch_bytes`.
void cub_inclusive_sum(void* scratch, std::size_t& scratch_bytes, const float* x, float* y, int count);

}  // namespace kiln::benchmark
