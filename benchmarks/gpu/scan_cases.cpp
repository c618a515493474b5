#include <cmath>

#include "benchmarks/gpu/cub_peer.h"
#include "benchmarks/gpu/problem.h"
#include "runtime/fail.h"

namespace kiln::benchmark {
namespace {

struct Scan {
  std::int64_t rows = 1;
  std::int64_t length = 0;
  bool decays = false;  // lib:recurrence, and not lib:cumsum

  std::string name() const { return fmt::format("{}/{}x{}", decays ? "recurrence" : "cumsum", rows, length); }
};

double scan_error(const Scan& scan, const Array& decay, const Array& x, const Array& y) {
  double difference = 0;
  double size = 0;
  for (std::int64_t row = 0; row < scan.rows; ++row) {
    double state = 0;
    for (std::int64_t at = row * scan.length; at < (row + 1) * scan.length; ++at) {
      state = (scan.decays ? decay[at] : 1) * state + x[at];
      difference += (y[at] - state) * (y[at] - state);
      size += state * state;
    }
  }
  return std::sqrt(difference / size);
}

// A copy that moves as many bytes as the kernel does, half of them each way.
void use_copy_as_peer(Problem& problem, std::size_t moved_bytes) {
  const auto buffer = std::make_shared<Array>(DType::U8, moved_bytes);
  buffer->randomize(0, 255);
  problem.peer_name = "copy";
  problem.peer = [=] {
    auto* first = static_cast<std::byte*>(buffer->data());
    check(cudaMemcpyAsync(first + moved_bytes / 2, first, moved_bytes / 2, cudaMemcpyDeviceToDevice));
  };
}

Problem set_up(const Scan& scan) {
  const std::int64_t count = scan.rows * scan.length;
  const auto decay = std::make_shared<Array>(DType::F32, scan.decays ? count : 1);
  const auto x = std::make_shared<Array>(DType::F32, count);
  const auto y = std::make_shared<Array>(DType::F32, count);
  decay->randomize(0.999, 1);
  x->randomize(-1, 1);
  const Dims shape{scan.rows, scan.length};
  const std::size_t moved_bytes = (scan.decays ? 3 : 2) * x->bytes();

  Problem problem{scan.decays ? "lib:recurrence" : "lib:cumsum"};
  if (scan.decays) problem.arguments.emplace_back(decay->view(shape));
  problem.arguments.insert(problem.arguments.end(), {x->view(shape), y->view(shape)});
  problem.output = y;
  if (scan.rows == 1 && !scan.decays) {
    std::size_t bytes = 0;
    cub_inclusive_sum(nullptr, bytes, nullptr, nullptr, static_cast<int>(count));
    problem.peer_name = "CUB";
    problem.peer = [=, scratch = Array(DType::U8, static_cast<std::int64_t>(bytes))]() mutable {
      cub_inclusive_sum(scratch.data(), bytes, static_cast<float*>(x->data()), static_cast<float*>(y->data()),
                        static_cast<int>(count));
    };
  } else {
    use_copy_as_peer(problem, moved_bytes);
  }
  problem.error = [=] { return scan_error(scan, *decay, *x, *y); };
  problem.tolerance = 1e-5;
  problem.work = 1e-9 * static_cast<double>(moved_bytes);
  problem.rate_unit = "GB/s";
  return problem;
}

}  // namespace

std::vector<Case> scan_cases() {
  std::vector<Case> cases;
  for (const Scan& scan :
       {Scan{1, 1 << 28}, Scan{16384, 8192}, Scan{1 << 19, 256}, Scan{1, 1 << 27, true}, Scan{16384, 8192, true}}) {
    cases.push_back({scan.name(), [scan] { return set_up(scan); }});
  }
  return cases;
}

}  // namespace kiln::benchmark
