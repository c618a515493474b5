#include <cublas_v2.h>

#include <array>
#include <cmath>
#include <random>

#include "benchmarks/gpu/problem.h"
#include "runtime/dtype.h"
#include "runtime/fail.h"

namespace kiln::benchmark {
namespace {

// A user's own kernel: the library's GEMM under another name, with an epilogue.
constexpr std::string_view kDenseLayer = R"(
kernel dense<T, BM = [128, 64], BN = [256, 128, 64], BK = [64, 32]>(X: T[M, K], W: T[K, N], out Y: T[M, N], bias: T[N]) {
  parallel m in tiles(M, BM), n in tiles(N, BN) {
    var acc = zeros(f32, BM, BN)
    for k in tiles(K, BK) {
      acc += dot(X[m, k], W[k, n])
    }
    Y[m, n] = max(acc + bias[n], 0)
  }
})";

struct Gemm {
  int m = 0;
  int n = 0;
  int k = 0;
  DType type = DType::BF16;
  bool a_transposed = false;  // stored as [K, M]
  bool b_transposed = false;  // stored as [N, K]
  bool bias_and_relu = false;
  bool tf32 = false;
  std::string arch;

  std::string name() const {
    return fmt::format("gemm/{}/{}x{}x{}/{},{}{}{}", tf32 ? "tf32" : name_of(type), m, n, k, a_transposed ? "km" : "mk",
                       b_transposed ? "nk" : "kn", bias_and_relu ? "/bias+relu" : "", arch.empty() ? "" : "/" + arch);
  }
};

void run_cublas(const Gemm& gemm, const Array& a, const Array& b, const Array& c) {
  static const auto handle = [] {
    cublasHandle_t created = nullptr;
    if (cublasCreate(&created) != CUBLAS_STATUS_SUCCESS) fail("cuBLAS does not start");
    return created;
  }();
  const cudaDataType type = gemm.type == DType::BF16 ? CUDA_R_16BF : gemm.type == DType::F16 ? CUDA_R_16F : CUDA_R_32F;
  const float one = 1;
  const float zero = 0;
  // cuBLAS is column-major, so it is asked for the transpose.
  const cublasStatus_t status =
      cublasGemmEx(handle, gemm.b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N, gemm.a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                   gemm.n, gemm.m, gemm.k, &one, b.data(), type, gemm.b_transposed ? gemm.k : gemm.n, a.data(), type,
                   gemm.a_transposed ? gemm.m : gemm.k, &zero, c.data(), type, gemm.n,
                   gemm.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLAS: {}", cublasGetStatusString(status));
}

// Sampled outputs against float64, and one in each 8 x 8 block against being left unwritten.
double gemm_error(const Gemm& gemm, const Array& a, const Array& b, const Array& bias, const Array& c) {
  constexpr int kSamples = 512;
  std::mt19937 generator(gemm.m);
  double difference = 0;
  double size = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    const std::int64_t row = sample == 0 ? gemm.m - 1 : static_cast<std::int64_t>(generator() % gemm.m);
    const std::int64_t column = sample == 0 ? gemm.n - 1 : static_cast<std::int64_t>(generator() % gemm.n);
    double sum = 0;
    for (std::int64_t i = 0; i < gemm.k; ++i) {
      sum += a[gemm.a_transposed ? i * gemm.m + row : row * gemm.k + i] *
             b[gemm.b_transposed ? column * gemm.k + i : i * gemm.n + column];
    }
    if (gemm.bias_and_relu) sum = std::max(sum + bias[column], 0.0);
    difference += std::pow(c[row * gemm.n + column] - sum, 2);
    size += sum * sum;
  }
  for (std::int64_t row = 0; row < gemm.m; row += 8) {
    for (std::int64_t column = 0; column < gemm.n; column += 8) difference += 0 * c[row * gemm.n + column];
  }
  return std::sqrt(difference / size);
}

Problem set_up(const Gemm& gemm) {
  const auto random = [&](std::int64_t rows, std::int64_t columns) {
    auto array = std::make_shared<Array>(gemm.type, rows * columns);
    array->randomize(-1, 1);
    return array;
  };
  const auto a = random(gemm.m, gemm.k);
  const auto b = random(gemm.k, gemm.n);
  const auto bias = random(1, gemm.n);
  const auto c = std::make_shared<Array>(gemm.type, std::int64_t{gemm.m} * gemm.n);
  Problem problem{std::string(gemm.bias_and_relu ? kDenseLayer : "lib:gemm"), gemm.arch};
  problem.arguments = {a->view({gemm.m, gemm.k}, gemm.a_transposed ? Dims{1, gemm.m} : Dims{}),
                       b->view({gemm.k, gemm.n}, gemm.b_transposed ? Dims{1, gemm.k} : Dims{}),
                       c->view({gemm.m, gemm.n})};
  if (gemm.bias_and_relu) problem.arguments.emplace_back(bias->view({gemm.n}));
  problem.options.tf32 = gemm.tf32;
  problem.output = c;
  problem.peer_name = "cuBLAS";
  problem.peer = [=] { run_cublas(gemm, *a, *b, *c); };
  problem.error = [=] { return gemm_error(gemm, *a, *b, *bias, *c); };
  problem.tolerance = gemm.type == DType::BF16 ? 3e-3 : gemm.type == DType::F16 || gemm.tf32 ? 1e-3 : 1e-5;
  problem.work = 2e-12 * gemm.m * gemm.n * gemm.k;
  problem.rate_unit = "TFLOP/s";
  return problem;
}

}  // namespace

std::vector<Case> gemm_cases() {
  constexpr auto kSuite = std::to_array<std::array<int, 3>>({{8192, 8192, 8192},
                                                             {4096, 4096, 4096},
                                                             {2048, 2048, 2048},
                                                             {1024, 1024, 1024},
                                                             {4096, 14336, 4096},
                                                             {4096, 4096, 14336},
                                                             {128, 8192, 8192},
                                                             {16, 8192, 8192},
                                                             {4000, 5000, 3000}});
  std::vector<Gemm> gemms;
  for (const bool b_transposed : {false, true}) {
    for (const auto& [m, n, k] : kSuite) gemms.push_back({m, n, k, DType::BF16, false, b_transposed});
    for (const int size : {8192, 4096}) gemms.push_back({size, size, size, DType::BF16, false, b_transposed, true});
    gemms.push_back({4096, 4096, 4096, DType::BF16, true, b_transposed});
    gemms.push_back({4096, 4096, 4096, DType::BF16, false, b_transposed, false, false, "sm_80"});
    gemms.push_back({4096, 4096, 4096, DType::F32, false, b_transposed});
    gemms.push_back({4096, 4096, 4096, DType::F32, false, b_transposed, false, true});
  }
  gemms.push_back({4096, 4096, 4096, DType::F16});
  gemms.push_back({4095, 4095, 4095});
  std::vector<Case> cases;
  for (const Gemm& gemm : gemms) cases.push_back({gemm.name(), [gemm] { return set_up(gemm); }});
  return cases;
}

}  // namespace kiln::benchmark
