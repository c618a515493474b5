#include "benchmarks/gpu/cublas_peer.h"

#include <cublasLt.h>

#include "runtime/support/fail.h"

namespace kiln::benchmark {
namespace {

constexpr std::size_t kWorkspaceBytes = 32 << 20;  // what NVIDIA advises for Hopper

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLAS: {}", cublasLtGetStatusString(status));
}

cudaDataType cuda_type(DType type) {
  switch (type) {
    case DType::I8: return CUDA_R_8I;
    case DType::I32: return CUDA_R_32I;
    case DType::F8E4M3: return CUDA_R_8F_E4M3;
    case DType::F16: return CUDA_R_16F;
    case DType::BF16: return CUDA_R_16BF;
    case DType::F64: return CUDA_R_64F;
    default: return CUDA_R_32F;
  }
}

// cuBLAS is column-major, so a row-major matrix is its own transpose there.
std::shared_ptr<cublasLtMatrixLayoutOpaque_t> describe(DType type, std::int64_t rows, std::int64_t columns,
                                                       bool transposed, int batch) {
  if (transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublasLtMatrixLayoutCreate(&layout, cuda_type(type), columns, rows, columns));
  const std::int64_t stride = rows * columns;
  check(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof batch));
  check(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof stride));
  return {layout, cublasLtMatrixLayoutDestroy};
}

}  // namespace

std::function<void()> cublas_product(const Product& product, const void* a, const void* b, void* c) {
  static const Array workspace(DType::U8, kWorkspaceBytes);
  static cublasLtHandle_t handle = nullptr;
  if (handle == nullptr) check(cublasLtCreate(&handle));

  const DType scale_type = product.type == DType::I8 ? DType::I32 : widened(product.type);
  const cublasComputeType_t compute = scale_type == DType::I32   ? CUBLAS_COMPUTE_32I
                                      : scale_type == DType::F64 ? CUBLAS_COMPUTE_64F
                                      : product.tf32             ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                 : CUBLAS_COMPUTE_32F;
  cublasLtMatmulDesc_t created = nullptr;
  check(cublasLtMatmulDescCreate(&created, compute, cuda_type(scale_type)));
  const std::shared_ptr<cublasLtMatmulDescOpaque_t> operation(created, cublasLtMatmulDescDestroy);
  const cublasOperation_t first = product.b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  const cublasOperation_t second = product.a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  check(cublasLtMatmulDescSetAttribute(created, CUBLASLT_MATMUL_DESC_TRANSA, &first, sizeof first));
  check(cublasLtMatmulDescSetAttribute(created, CUBLASLT_MATMUL_DESC_TRANSB, &second, sizeof second));
  const auto a_layout = describe(product.type, product.m, product.k, product.a_transposed, product.batch);
  const auto b_layout = describe(product.type, product.k, product.n, product.b_transposed, product.batch);
  const auto c_layout = describe(product.output_type(), product.m, product.n, false, product.batch);

  cublasLtMatmulPreference_t preference = nullptr;
  check(cublasLtMatmulPreferenceCreate(&preference));
  check(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &kWorkspaceBytes,
                                             sizeof kWorkspaceBytes));
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  check(cublasLtMatmulAlgoGetHeuristic(handle, created, b_layout.get(), a_layout.get(), c_layout.get(), c_layout.get(),
                                       preference, 1, &best, &found));
  check(cublasLtMatmulPreferenceDestroy(preference));
  if (found == 0) fail("cuBLAS has no algorithm for this product");

  return [=] {
    const Bits one = from_double(scale_type, 1);
    const Bits zero = 0;
    check(cublasLtMatmul(handle, operation.get(), &one, b, b_layout.get(), a, a_layout.get(), &zero, c, c_layout.get(),
                         c, c_layout.get(), &best.algo, workspace.data(), kWorkspaceBytes, nullptr));
  };
}

}  // namespace kiln::benchmark
