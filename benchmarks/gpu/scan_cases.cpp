#include <array>
#include <cmath>

#include "benchmarks/gpu/cub_peer.h"
#include "benchmarks/gpu/problem.h"
#include "runtime/support/fail.h"

namespace kiln::benchmark {
namespace {

struct Scan {
  enum class Form : std::uint8_t { Sum, Reversed, Columns, Segmented, Recurrence };
  Form form = Form::Sum;
  std::int64_t rows = 1;
  std::int64_t length = 0;
  bool is_beside_cub = false;  // and not a copy

  std::string name() const {
    constexpr std::array kNames = {"cumsum", "cumsum-reversed", "cumsum-columns", "cumsum-segmented", "recurrence"};
    return fmt::format("{}/{}x{}{}", kNames[static_cast<int>(form)], rows, length, is_beside_cub ? "/cub" : "");
  }
};
using enum Scan::Form;

// Worked out in float64. `other` holds the decays of a recurrence, or the starts of segments.
std::vector<float> expected_of(const Scan& scan, const Array& other, const Array& x) {
  std::vector<float> expected(scan.rows * scan.length);
  std::vector<double> states(scan.rows);
  const std::int64_t outer_count = scan.form == Columns ? scan.length : scan.rows;
  const std::int64_t inner_count = std::ssize(expected) / outer_count;
  for (std::int64_t outer = 0; outer < outer_count; ++outer) {
    for (std::int64_t inner = 0; inner < inner_count; ++inner) {
      const std::int64_t at = outer * inner_count + (scan.form == Reversed ? inner_count - 1 - inner : inner);
      double& state = states[scan.form == Columns ? inner : outer];
      state = (scan.form == Recurrence ? other[at] : scan.form == Segmented ? 1 - other[at] : 1) * state + x[at];
      expected[at] = static_cast<float>(state);
    }
  }
  return expected;
}

double relative_error(const Array& y, const std::vector<float>& expected) {
  double difference = 0;
  double size = 0;
  for (std::int64_t at = 0; at < std::ssize(expected); ++at) {
    const double wanted = expected[at];
    difference += (y[at] - wanted) * (y[at] - wanted);
    size += wanted * wanted;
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
  const bool has_other = scan.form == Recurrence || scan.form == Segmented;
  const auto other = std::make_shared<Array>(scan.form == Segmented ? DType::Bool : DType::F32, has_other ? count : 1);
  const auto x = std::make_shared<Array>(DType::F32, count);
  const auto y = std::make_shared<Array>(DType::F32, count);
  other->randomize(scan.form == Segmented ? 0 : 0.999, scan.form == Segmented ? 1.001 : 1);
  x->randomize(-1, 1);
  const Dims shape{scan.rows, scan.length};
  const Dims strides = scan.form == Columns ? Dims{1, scan.rows} : Dims{};
  const std::size_t moved_bytes = 2 * x->bytes() + (has_other ? other->bytes() : 0);

  Problem problem{scan.form == Recurrence  ? "lib:recurrence"
                  : scan.form == Segmented ? "lib:segmented_cumsum"
                                           : "lib:cumsum"};
  problem.arguments = {x->view(shape, strides), y->view(shape, strides)};
  if (has_other)
    problem.arguments.insert(problem.arguments.begin() + (scan.form == Segmented ? 1 : 0), other->view(shape));
  if (scan.form == Reversed) problem.arguments.push_back(arg("REVERSE", true));
  problem.output = y;
  if (scan.is_beside_cub) {
    std::size_t bytes = 0;
    cub_inclusive_sum(nullptr, bytes, nullptr, nullptr, static_cast<int>(count));
    problem.peer_name = "CUB";
    problem.repeats = 20;  // Its blocks wait for one another, so timing has the most chances to show.
    problem.peer = [=, scratch = Array(DType::U8, static_cast<std::int64_t>(bytes))]() mutable {
      cub_inclusive_sum(scratch.data(), bytes, static_cast<float*>(x->data()), static_cast<float*>(y->data()),
                        static_cast<int>(count));
    };
  } else {
    use_copy_as_peer(problem, moved_bytes);
  }
  problem.error = [x, other, y, expected = expected_of(scan, *other, *x)] { return relative_error(*y, expected); };
  problem.tolerance = 1e-5;
  problem.work = 1e-9 * static_cast<double>(moved_bytes);
  problem.rate_unit = "GB/s";
  return problem;
}

}  // namespace

std::vector<Case> scan_cases() {
  std::vector<Case> cases;
  for (const Scan& scan : std::vector<Scan>{{Sum, 1, 1 << 28, true},
                                            {Sum, 1, 1 << 28},
                                            {Sum, 16384, 8192},
                                            {Sum, 1 << 19, 256},
                                            {Reversed, 1, 1 << 27},
                                            {Columns, 16384, 8192},
                                            {Segmented, 1, 1 << 27},
                                            {Recurrence, 1, 1 << 27},
                                            {Recurrence, 16384, 8192}}) {
    cases.push_back({scan.name(), [scan] { return set_up(scan); }});
  }
  return cases;
}

}  // namespace kiln::benchmark
