// Times the CPU back end beside its peers, on the same threads. Each result is checked against float64 first.

#include <fmt/core.h>
#include <kiln/kiln.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <random>
#include <thread>
#include <vector>

#include "runtime/support/fail.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/os.h"

namespace kiln {
namespace {

using Floats = std::vector<float>;

struct Bench {
  Jit jit;
  LaunchOptions launch;
  std::string onednn;
  std::string python;
};

Floats random_floats(std::int64_t count, float low = -1, float high = 1) {
  static std::minstd_rand generator(1);
  Floats values(count);
  for (float& value : values) value = std::uniform_real_distribution(low, high)(generator);
  return values;
}

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// The contenders take turns, since a shared machine's speed drifts.
std::vector<double> median_seconds(const std::vector<std::function<void()>>& contenders) {
  std::vector<std::vector<double>> times(contenders.size());
  double total = 0;
  while (times[0].size() < 3 || (total < 4 && times[0].size() < 15)) {
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(250));  // for the other side's threads to stop spinning
      total += times[i].emplace_back(seconds_of(contenders[i]));
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& sample : times) {
    std::ranges::sort(sample);
    medians.push_back(sample[sample.size() / 2]);
  }
  return medians;
}

void check(const char* name, double actual, double expected, double tolerance) {
  if (!(std::abs(actual - expected) <= tolerance)) fail("{} gave {} in place of {}", name, actual, expected);
}

void report(const std::string& name, double seconds, const char* peer, double peer_seconds) {
  fmt::print("{:<28} {:9.2f} ms   {:<8}", name, 1e3 * seconds, peer);
  fmt::print("{}\n", peer_seconds == 0
                         ? " not found"
                         : fmt::format("{:9.2f} ms   {:.2f}x", 1e3 * peer_seconds, peer_seconds / seconds));
}

using Sgemm = int(char, char, std::int64_t, std::int64_t, std::int64_t, float, const float*, std::int64_t, const float*,
                  std::int64_t, float, float*, std::int64_t);

Sgemm* find_onednn(const Bench& bench) {
  std::string problem;
  const std::optional<os::Library> library = os::Library::open(bench.onednn, problem);
  Sgemm* sgemm = nullptr;
  void (*set_threads)(int) = nullptr;
  if (!library) fmt::print(stderr, "{}\n", problem);
  if (!library || !library->find("dnnl_sgemm", sgemm)) return nullptr;
  if (!library->find("omp_set_num_threads", set_threads))
    fail("{} is not built on OpenMP, so its threads cannot be set", bench.onednn);
  set_threads(bench.launch.threads);
  return sgemm;
}

void time_gemm(const Bench& bench, std::int64_t n) {
  const Floats a = random_floats(n * n);
  const Floats b = random_floats(n * n);
  Floats c(n * n);
  const Kernel gemm = bench.jit.load("lib:gemm");
  const View views[] = {view(a.data(), {n, n}), view(b.data(), {n, n}), view(c.data(), {n, n})};
  const double compiling = seconds_of([&] { gemm.prepare(views[0], views[1], views[2], bench.launch); });
  if (n == 1024) fmt::print("{:<28} {:9.2f} ms\n", "compiling the gemm", 1e3 * compiling);

  std::vector<std::function<void()>> contenders;
  const auto enter = [&](const char* name, const std::function<void()>& work) {
    std::ranges::fill(c, 0.0F);
    work();
    for (std::int64_t row = 0; row < n; ++row) {
      const std::int64_t column = row * 37 % n;
      double sum = 0;
      for (std::int64_t k = 0; k < n; ++k) sum += double{a[row * n + k]} * b[k * n + column];
      check(name, c[row * n + column], sum, 1e-3);
    }
    contenders.push_back(work);
  };
  enter("gemm", [&] { gemm(views[0], views[1], views[2], bench.launch); });
  Sgemm* sgemm = find_onednn(bench);
  if (sgemm != nullptr) enter("oneDNN", [&] { sgemm('N', 'N', n, n, n, 1, a.data(), n, b.data(), n, 0, c.data(), n); });
  const std::vector<double> seconds = median_seconds(contenders);
  report(fmt::format("gemm f32 {}^3", n), seconds[0], "oneDNN", sgemm == nullptr ? 0 : seconds[1]);
}

void time_prefix_sum(const Bench& bench) {
  const std::int64_t n = 1 << 26;
  const Floats x = random_floats(n);
  Floats y(n);
  const Kernel cumsum = bench.jit.load("lib:cumsum");
  const auto run = [&] { cumsum(view(x.data(), {1, n}), view(y.data(), {1, n}), bench.launch); };
  run();
  double sum = 0;
  for (std::int64_t i = 0; i < n; ++i) check("cumsum", y[i], sum += x[i], 0.1);

  const auto copy = [&] {
    std::vector<std::jthread> threads;
    for (int i = 0; i < bench.launch.threads; ++i) {
      const std::int64_t first = n * i / bench.launch.threads;
      const std::int64_t count = n * (i + 1) / bench.launch.threads - first;
      threads.emplace_back([&, first, count] { std::memcpy(&y[first], &x[first], count * sizeof(float)); });
    }
  };
  const std::vector<double> seconds = median_seconds({run, copy});
  report("prefix sum f32 2^26", seconds[0], "memcpy", seconds[1]);
}

double torch_seconds(const Bench& bench, int channels, int length, int states) {
  const std::string path = os::join(os::temporary_folder(), fmt::format("kiln-torch-{}", os::process_id()));
  const std::string command = fmt::format("{} \"" KILN_BENCHMARK_FOLDER "/ssm_torch.py\" {} {} {} {} >\"{}\" 2>&1",
                                          bench.python, bench.launch.threads, channels, length, states, path);
  const double seconds = std::system(command.c_str()) == 0 ? std::strtod(os::read_file(path).c_str(), nullptr) : 0;
  os::remove(path);
  return seconds;
}

void time_selective_scan(const Bench& bench) {
  constexpr int kChannels = 1536;
  constexpr int kLength = 2048;
  constexpr int kStates = 16;
  const Floats u = random_floats(kChannels * kLength);
  const Floats delta = random_floats(kChannels * kLength);
  const Floats z = random_floats(kChannels * kLength);
  const Floats a = random_floats(kChannels * kStates, -1, 0);
  const Floats b = random_floats(kStates * kLength);
  const Floats c = random_floats(kStates * kLength);
  Floats y(u.size());
  const Kernel ssm = bench.jit.load("lib:selective_scan");
  const Dims steps{1, kChannels, kLength};
  const Dims states{1, 1, kStates, kLength};
  const auto run = [&] {
    ssm(view(u.data(), steps), view(delta.data(), steps), view(a.data(), {kChannels, kStates}), view(b.data(), states),
        view(c.data(), states), view(y.data(), steps), arg("z", view(z.data(), steps)), arg("SOFTPLUS", true),
        bench.launch);
  };
  run();
  for (int d = 0; d < kChannels; d += 37) {
    std::vector<double> h(kStates);
    for (int t = 0, at = d * kLength; t < kLength; ++t, ++at) {
      const double dt = std::log1p(std::exp(double{delta[at]}));
      double sum = 0;
      for (int s = 0; s < kStates; ++s) {
        h[s] = std::exp(dt * a[d * kStates + s]) * h[s] + dt * u[at] * b[s * kLength + t];
        sum += h[s] * c[s * kLength + t];
      }
      check("ssm", y[at], sum * z[at] / (1 + std::exp(-double{z[at]})), 1e-3);
    }
  }
  const double own = median_seconds({run})[0];
  report("selective scan 1x1536x2048", own, "PyTorch", torch_seconds(bench, kChannels, kLength, kStates));
}

int run(const std::vector<std::string>& words) {
  std::map<std::string, std::string> flags = {{"--threads", std::to_string(os::processors())},
                                              {"--arch", "cpu"},
                                              {"--largest", "4096"},
                                              {"--onednn", "libdnnl.so.3"},
                                              {"--python", "python3"}};
  for (std::size_t i = 1; i < words.size(); i += 2) {
    if (!flags.contains(words[i]) || i + 1 == words.size()) {
      fmt::print(stderr,
                 "usage: cpu_benchmark [--threads N] [--arch A] [--largest N] [--onednn LIBRARY] [--python PROGRAM]\n");
      return 2;
    }
    flags[words[i]] = words[i + 1];
  }
  const Bench bench{Jit({.arch = flags["--arch"], .no_cache = true}),
                    {.threads = std::max(std::stoi(flags["--threads"]), 1)},
                    flags["--onednn"],
                    flags["--python"]};
  fmt::print("{}, threads: {}\n", bench.jit.target(), bench.launch.threads);
  for (std::int64_t n = 1024; n <= std::stoi(flags["--largest"]); n *= 2) time_gemm(bench, n);
  time_prefix_sum(bench);
  time_selective_scan(bench);
  return 0;
}

}  // namespace
}  // namespace kiln

int main(int argc, char** argv) try {
  return kiln::run(kiln::os::arguments(argc, argv));
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
