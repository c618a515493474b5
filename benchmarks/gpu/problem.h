#pragma once

#include <cuda_runtime_api.h>
#include <kiln/kiln.h>

#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/types/scalar.h"

namespace kiln::benchmark {

void check(cudaError_t status);

/// Memory on the GPU, with a copy on the host for checking.
class Array {
 public:
  Array(DType type, std::int64_t count);

  /// Uniform from `low` to `high`, and different on each call.
  void randomize(double low, double high);
  /// Fills it with NaN, or -1, so that an element that is never written shows.
  void poison() const;
  void download();
  /// Whether the device holds the very bits that were last downloaded.
  bool is_unchanged() const;

  double operator[](std::int64_t index) const {
    // Long scans are checked whole, so their types are worth reading inline.
    if (type_ == DType::Bool) return std::to_integer<int>(host_[index]);
    if (type_ != DType::F32) return to_double(type_, load_scalar(type_, &host_[index * size_of(type_)]));
    float value = 0;
    std::memcpy(&value, &host_[index * sizeof value], sizeof value);
    return value;
  }
  void upload(const std::vector<double>& values);
  void* data() const { return device_.get(); }
  std::size_t bytes() const { return host_.size(); }
  View view(const Dims& extents, const Dims& strides = {}) const {
    return kiln::view(data(), type_, extents, strides).on(cuda());
  }

 private:
  DType type_;
  std::vector<std::byte> host_;
  std::shared_ptr<void> device_;
};

/// Queues a row-major bf16 C = A B on the default stream. B is stored as [N, K] if it is transposed.
using ForeignGemm = void (*)(const void* a, const void* b, void* c, int m, int n, int k, bool b_transposed);

/// One job, set up for Kiln and for its peer.
struct Problem {
  std::string program;  ///< `lib:NAME`, or source text
  std::string arch;     ///< empty for the device's own
  std::vector<Argument> arguments;
  LaunchOptions options;
  std::shared_ptr<Array> output;

  std::string peer_name;
  std::function<void()> peer;
  std::function<void(ForeignGemm)> foreign_peer;  ///< set if the job is such a product

  /// The output's error against a float64 reference, relative to its size.
  std::function<double()> error;
  double tolerance = 0;
  int repeats = 2;  ///< further runs, which must give the first one's bits

  double work = 0;  ///< in units of `rate_unit` times seconds
  std::string rate_unit;
};

struct Case {
  std::string name;
  std::function<Problem()> set_up;
};

std::vector<Case> gemm_cases();
std::vector<Case> scan_cases();

}  // namespace kiln::benchmark
