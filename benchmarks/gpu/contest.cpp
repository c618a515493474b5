// Checks and times Kiln beside its peers on one NVIDIA GPU. run.py calls this.

#include <algorithm>
#include <chrono>
#include <span>
#include <sstream>

#include "benchmarks/gpu/problem.h"
#include "runtime/support/fail.h"

namespace kiln::benchmark {
namespace {

constexpr int kRounds = 31;
constexpr std::int64_t kFlushBytes = 256 << 20;

/// `first_seconds` is from nothing compiled to the first result. If `error` is set, the contender was not timed.
using Report = void (*)(const char* contender, double seconds, double first_seconds, double rate, const char* unit,
                        const char* error);

struct Contender {
  std::string name;
  std::function<void()> run;
  double first_seconds = 0;
  std::vector<float> milliseconds;
};

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// `setting` is empty for Kiln's own choice, `tuned`, or compile-time values and a schedule: `BM=64 BN=128; warps=4`.
std::function<void()> prepare(const Problem& problem, const std::string& setting) {
  const std::size_t split = setting.find(';');
  const Jit jit({.arch = problem.arch,
                 .no_cache = true,
                 .schedule = split == std::string::npos ? "" : setting.substr(split + 1)});
  Kernel kernel = problem.program.starts_with("lib:") ? jit.load(problem.program) : jit.compile(problem.program);
  const auto words = std::make_shared<std::vector<std::string>>();
  std::istringstream constants(setting == "tuned" ? "" : setting.substr(0, split));
  for (std::string word; constants >> word;) words->push_back(word);
  std::vector<Argument> arguments = problem.arguments;
  for (const std::string_view word : *words) {
    arguments.push_back(arg(word.substr(0, word.find('=')), std::stoi(std::string(word.substr(word.find('=') + 1)))));
  }
  if (setting == "tuned") jit.tune(kernel, arguments, {.launch = problem.options, .trials = 16});
  kernel.prepare(arguments, problem.options);
  return [kernel, arguments, words, options = problem.options] { kernel.launch(arguments, options); };
}

Contender checked(const Problem& problem, std::string name, const std::function<std::function<void()>()>& make) {
  Contender contender{std::move(name)};
  problem.output->poison();
  contender.first_seconds = seconds_of([&] {
    contender.run = make();
    contender.run();
    check(cudaDeviceSynchronize());
  });
  problem.output->download();
  const double error = problem.error();
  if (!(error <= problem.tolerance))
    fail("wrong result: the relative error is {:.2g}, above {:.2g}", error, problem.tolerance);
  for (int repeat = 0; repeat < problem.repeats; ++repeat) {
    problem.output->poison();
    contender.run();
    if (!problem.output->is_unchanged()) fail("run {} gave other bits than the first", repeat + 2);
  }
  return contender;
}

// Each round runs every contender once, from a cold L2 and starting with another, so that drift in the clock is shared.
void time_interleaved(std::vector<Contender>& contenders) {
  static const Array flush(DType::U8, kFlushBytes);
  std::vector<cudaEvent_t> events(2 * contenders.size() * kRounds);
  for (cudaEvent_t& event : events) check(cudaEventCreate(&event));
  for (Contender& contender : contenders) contender.run();
  const auto each_run = [&](const auto& visit) {
    for (std::size_t run = 0; run < events.size() / 2; ++run) {
      visit(contenders[(run + run / contenders.size()) % contenders.size()], events[2 * run], events[2 * run + 1]);
    }
  };
  each_run([&](Contender& contender, cudaEvent_t start, cudaEvent_t stop) {
    check(cudaMemsetAsync(flush.data(), 0, flush.bytes()));
    check(cudaEventRecord(start));
    contender.run();
    check(cudaEventRecord(stop));
  });
  check(cudaDeviceSynchronize());
  each_run([&](Contender& contender, cudaEvent_t start, cudaEvent_t stop) {
    check(cudaEventElapsedTime(&contender.milliseconds.emplace_back(), start, stop));
  });
  for (cudaEvent_t event : events) check(cudaEventDestroy(event));
}

void run_case(const Case& request, std::span<const char* const> settings, ForeignGemm triton, Report report) {
  const Problem problem = request.set_up();
  std::vector<Contender> contenders = {{problem.peer_name, problem.peer}};
  const auto enter = [&](const std::string& name, const std::function<std::function<void()>()>& make) {
    try {
      contenders.push_back(checked(problem, name, make));
    } catch (const std::exception& error) {
      report(name.c_str(), 0, 0, 0, "", error.what());
    }
  };
  for (const std::string setting : settings) {
    enter(setting.empty() ? "Kiln" : "Kiln, " + setting, [&] { return prepare(problem, setting); });
  }
  if (triton != nullptr && problem.foreign_peer) {
    enter("Triton", [&] { return [&] { problem.foreign_peer(triton); }; });
  }
  time_interleaved(contenders);
  for (Contender& contender : contenders) {
    std::ranges::sort(contender.milliseconds);
    const double seconds = 1e-3 * contender.milliseconds[kRounds / 2];
    report(contender.name.c_str(), seconds, contender.first_seconds, problem.work / seconds, problem.rate_unit.c_str(),
           nullptr);
  }
}

const std::vector<Case>& cases() {
  static const std::vector<Case> all = [] {
    std::vector<Case> both = gemm_cases();
    for (Case& scan : scan_cases()) both.push_back(std::move(scan));
    return both;
  }();
  return all;
}

}  // namespace

/// Null past the last case.
extern "C" const char* kiln_benchmark_case_name(int index) {
  return index < std::ssize(cases()) ? cases()[index].name.c_str() : nullptr;
}

/// Null if there is no GPU.
extern "C" const char* kiln_benchmark_device_name() {
  static cudaDeviceProp device{};
  return cudaGetDeviceProperties(&device, 0) == cudaSuccess ? device.name : nullptr;
}

/// Reports the case's own peer first, then each setting of Kiln's, then Triton.
extern "C" void kiln_benchmark_run(int index, const char* const* settings, int count, ForeignGemm triton,
                                   Report report) {
  try {
    run_case(cases()[index], {settings, static_cast<std::size_t>(count)}, triton, report);
  } catch (const std::exception& error) {
    report("setting up", 0, 0, 0, "", error.what());
  }
}

}  // namespace kiln::benchmark
