#include "benchmarks/gpu/problem.h"

#include <cmath>
#include <random>

#include "runtime/support/fail.h"

namespace kiln::benchmark {

void check(cudaError_t status) {
  if (status != cudaSuccess) fail("CUDA: {}", cudaGetErrorString(status));
}

Array::Array(DType type, std::int64_t count) : type_(type), host_(count * size_of(type)) {
  void* address = nullptr;
  check(cudaMalloc(&address, bytes()));
  device_.reset(address, cudaFree);
}

void Array::randomize(double low, double high) {
  // A prime number of values is repeated, so that no two rows or tiles are alike.
  constexpr std::size_t kPeriod = 1'000'003;
  static std::mt19937_64 generator;  // NOLINT(bugprone-random-generator-seed): every run gets the same data
  std::uniform_real_distribution<double> uniform(low, high);
  const std::size_t period = std::min(kPeriod * size_of(type_), bytes());
  for (std::size_t at = 0; at < period; at += size_of(type_)) {
    const double value = uniform(generator);
    store_scalar(type_, &host_[at], from_double(type_, is_float(type_) ? value : std::floor(value)));
  }
  for (std::size_t at = period; at < bytes(); at += period)
    std::memcpy(&host_[at], host_.data(), std::min(period, bytes() - at));
  check(cudaMemcpy(data(), host_.data(), bytes(), cudaMemcpyHostToDevice));
}

void Array::poison() const { check(cudaMemset(data(), 0xFF, bytes())); }

void Array::download() { check(cudaMemcpy(host_.data(), data(), bytes(), cudaMemcpyDeviceToHost)); }

bool Array::is_unchanged() const {
  std::vector<std::byte> piece(std::min<std::size_t>(bytes(), 1 << 22));
  for (std::size_t at = 0; at < bytes(); at += piece.size()) {
    const std::size_t count = std::min(piece.size(), bytes() - at);
    check(cudaMemcpy(piece.data(), static_cast<std::byte*>(data()) + at, count, cudaMemcpyDeviceToHost));
    if (std::memcmp(piece.data(), &host_[at], count) != 0) return false;
  }
  return true;
}

void Array::upload(const std::vector<double>& values) {
  for (std::size_t i = 0; i < values.size(); ++i)
    store_scalar(type_, &host_[i * size_of(type_)], from_double(type_, values[i]));
  check(cudaMemcpy(data(), host_.data(), bytes(), cudaMemcpyHostToDevice));
}

}  // namespace kiln::benchmark
