#pragma once

#include "benchmarks/gpu/problem.h"

namespace kiln::benchmark {

/// A row-major C = A B, `batch` times over.
struct Product {
  int m = 0;
  int n = 0;
  int k = 0;
  DType type = DType::BF16;
  bool a_transposed = false;  ///< stored as [K, M]
  bool b_transposed = false;  ///< stored as [N, K]
  int batch = 1;
  bool tf32 = false;

  DType output_type() const { return type == DType::I8 ? DType::I32 : size_of(type) == 1 ? DType::BF16 : type; }
};

/// Runs the product with the algorithm that cuBLASLt recommends.
std::function<void()> cublas_product(const Product& product, const void* a, const void* b, void* c);

}  // namespace kiln::benchmark
