#include <array>
#include <cmath>
#include <random>

#include "benchmarks/gpu/cublas_peer.h"
#include "runtime/support/fail.h"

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

enum class Form : std::uint8_t { Plain, BiasAndRelu, Grouped, Int4 };

struct Gemm : Product {
  Form form = Form::Plain;
  std::string arch;

  std::string name() const {
    constexpr std::array kForms = {"", "/bias+relu", "/grouped", "/int4"};
    return fmt::format("gemm/{}/{}{}x{}x{}/{},{}{}{}", tf32 ? "tf32" : name_of(type),
                       batch > 1 ? fmt::format("{}x", batch) : "", m, n, k, a_transposed ? "km" : "mk",
                       b_transposed ? "nk" : "kn", kForms[static_cast<int>(form)], arch.empty() ? "" : "/" + arch);
  }
};

std::shared_ptr<Array> random_array(DType type, std::int64_t count) {
  auto array = std::make_shared<Array>(type, count);
  array->randomize(is_float(type)      ? -1
                   : type == DType::U8 ? 0
                                       : -128,
                   is_float(type)      ? 1
                   : type == DType::U8 ? 256
                                       : 128);
  return array;
}

// Sampled outputs against float64, and one in each 8 x 8 block against being left unwritten. The rows of a batch are
// counted as those of one tall matrix.
double sampled_error(const Gemm& gemm, const Array& c,
                     const std::function<double(std::int64_t, std::int64_t)>& expected) {
  constexpr int kSamples = 256;
  const std::int64_t rows = std::int64_t{gemm.batch} * gemm.m;
  std::mt19937 generator(gemm.m);
  double difference = 0;
  double size = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    const std::int64_t row = sample == 0 ? rows - 1 : static_cast<std::int64_t>(generator() % rows);
    const std::int64_t column = sample == 0 ? gemm.n - 1 : static_cast<std::int64_t>(generator() % gemm.n);
    const double wanted = expected(row, column);
    difference += std::pow(c[row * gemm.n + column] - wanted, 2);
    size += wanted * wanted;
  }
  for (std::int64_t row = 0; row < rows; row += 8) {
    for (std::int64_t column = 0; column < gemm.n; column += 8) difference += 0 * c[row * gemm.n + column];
  }
  return std::sqrt(difference / size);
}

double inner_product(const Gemm& gemm, const Array& a, const Array& b, std::int64_t row, std::int64_t matrix,
                     std::int64_t column) {
  double sum = 0;
  for (std::int64_t i = 0; i < gemm.k; ++i) {
    sum += a[gemm.a_transposed ? i * gemm.m + row : row * gemm.k + i] *
           b[matrix * gemm.k * gemm.n + (gemm.b_transposed ? column * gemm.k + i : i * gemm.n + column)];
  }
  return sum;
}

// Experts get uneven shares of the rows. The peer is one batched product of as many rows, which is the easier job.
void group_rows(Problem& problem, const Gemm& gemm, const std::shared_ptr<Array>& a, const std::shared_ptr<Array>& b) {
  std::vector<double> firsts;
  const int extra = gemm.m / 3;
  for (int group = 0; group <= gemm.batch; ++group) firsts.push_back(group * gemm.m + group % 2 * (extra + group));
  const auto offsets = std::make_shared<Array>(DType::I32, gemm.batch + 1);
  offsets->upload(firsts);
  const int rows = gemm.batch * gemm.m;
  problem.program = "lib:grouped_gemm";
  problem.arguments = {a->view({rows, gemm.k}), problem.arguments[1], offsets->view({gemm.batch + 1}),
                       problem.output->view({rows, gemm.n})};
  problem.error = [=, c = problem.output] {
    return sampled_error(gemm, *c, [&](std::int64_t row, std::int64_t column) {
      int group = 0;
      while ((*offsets)[group + 1] <= static_cast<double>(row)) ++group;
      return inner_product(gemm, *a, *b, row, group, column);
    });
  };
}

// The peer keeps its weights in bf16.
void quantize_weights(Problem& problem, const Gemm& gemm, const std::shared_ptr<Array>& a) {
  constexpr int kGroup = 128;
  const auto weights = random_array(DType::U8, std::int64_t{gemm.n} * gemm.k / 2);
  const auto scales = random_array(gemm.type, std::int64_t{gemm.n} * gemm.k / kGroup);
  problem.program = "lib:quantized_gemm";
  problem.arguments = {problem.arguments[0], weights->view({gemm.n, gemm.k / 2}),
                       scales->view({gemm.k / kGroup, gemm.n}), problem.arguments[2]};
  problem.error = [=, c = problem.output] {
    return sampled_error(gemm, *c, [&](std::int64_t row, std::int64_t column) {
      double sum = 0;
      for (std::int64_t i = 0; i < gemm.k; ++i) {
        const int field = static_cast<int>((*weights)[(column * gemm.k + i) / 2]) >> (i % 2 * 4) & 15;
        sum += (*a)[row * gemm.k + i] * ((field ^ 8) - 8) * (*scales)[i / kGroup * gemm.n + column];
      }
      return sum;
    });
  };
}

Problem set_up(const Gemm& gemm) {
  const std::int64_t rows = std::int64_t{gemm.batch} * gemm.m;
  const auto a = random_array(gemm.type, rows * gemm.k);
  const auto b = random_array(gemm.type, std::int64_t{gemm.batch} * gemm.k * gemm.n);
  const auto bias = random_array(gemm.type, gemm.n);
  const auto c = std::make_shared<Array>(gemm.output_type(), rows * gemm.n);
  const auto matrices = [&](const Array& array, int height, int width, bool transposed) {
    const Dims strides = transposed ? Dims{1, height} : Dims{width, 1};
    if (gemm.batch == 1) return array.view({height, width}, strides);
    return array.view({gemm.batch, height, width}, {std::int64_t{height} * width, strides[0], strides[1]});
  };

  Problem problem{gemm.batch > 1 ? "lib:batched_gemm" : "lib:gemm", gemm.arch};
  problem.arguments = {matrices(*a, gemm.m, gemm.k, gemm.a_transposed), matrices(*b, gemm.k, gemm.n, gemm.b_transposed),
                       matrices(*c, gemm.m, gemm.n, false)};
  problem.options.tf32 = gemm.tf32;
  problem.output = c;
  problem.peer_name = "cuBLAS";
  problem.peer = [a, b, run = cublas_product(gemm, a->data(), b->data(), c->data())] { run(); };
  problem.error = [=] {
    return sampled_error(gemm, *c, [&](std::int64_t row, std::int64_t column) {
      const double sum = inner_product(gemm, *a, *b, row, row / gemm.m, column);
      return gemm.form == Form::BiasAndRelu ? std::max(sum + (*bias)[column], 0.0) : sum;
    });
  };
  const DType output = gemm.output_type();
  problem.tolerance = output == DType::BF16               ? 3e-3
                      : output == DType::F16 || gemm.tf32 ? 1e-3
                      : output == DType::F32              ? 1e-5
                                                          : 1e-13;
  problem.work = 2e-12 * static_cast<double>(rows) * gemm.n * gemm.k;
  problem.rate_unit = "TFLOP/s";
  if (gemm.form == Form::Plain && gemm.type == DType::BF16 && gemm.batch == 1 && !gemm.a_transposed &&
      gemm.arch.empty() && gemm.k % 8 == 0) {
    problem.foreign_peer = [=](ForeignGemm run) {
      run(a->data(), b->data(), c->data(), gemm.m, gemm.n, gemm.k, gemm.b_transposed);
    };
  }
  if (gemm.form == Form::BiasAndRelu) {
    problem.program = kDenseLayer;
    problem.arguments.emplace_back(bias->view({gemm.n}));
  }
  if (gemm.form == Form::Grouped) group_rows(problem, gemm, a, b);
  if (gemm.form == Form::Int4) quantize_weights(problem, gemm, a);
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
    for (const auto& [m, n, k] : kSuite) gemms.push_back({{m, n, k, DType::BF16, false, b_transposed}});
    for (const int size : {8192, 4096})
      gemms.push_back({{size, size, size, DType::BF16, false, b_transposed}, Form::BiasAndRelu});
    gemms.push_back({{4096, 4096, 4096, DType::BF16, true, b_transposed}});
    gemms.push_back({{4096, 4096, 4096, DType::BF16, false, b_transposed}, Form::Plain, "sm_80"});
    gemms.push_back({{4096, 4096, 4096, DType::BF16, false, b_transposed}, Form::Plain, "sm_90"});
    gemms.push_back({{4096, 4096, 4096, DType::F32, false, b_transposed}});
  }
  gemms.insert(gemms.end(), {{{4096, 4096, 4096, DType::F16}},
                             {{4096, 4096, 4096, DType::F32, false, true, 1, true}},
                             {{4096, 4096, 4096, DType::F64}},
                             {{8192, 8192, 8192, DType::F8E4M3, false, true}},
                             {{8192, 8192, 8192, DType::I8, false, true}},
                             {{4095, 4095, 4095}},
                             {{256, 256, 65536}},
                             {{1024, 1024, 1024, DType::BF16, false, false, 32}},
                             {{1024, 4096, 4096, DType::BF16, false, true, 8}, Form::Grouped},
                             {{16, 8192, 8192, DType::BF16, false, true}, Form::Int4}});
  std::vector<Case> cases;
  for (const Gemm& gemm : gemms) cases.push_back({gemm.name(), [gemm] { return set_up(gemm); }});
  return cases;
}

}  // namespace kiln::benchmark
