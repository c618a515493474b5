// Times Kiln beside its peers on one NVIDIA GPU.
//
//   kiln_gpu_benchmark [--json FILE] [--try "BM=64 BN=128; warps=4 stages=6"]... [PATTERN]...
//
// A pattern is a regular expression that picks cases by name. Each `--try` adds a contender with those compile-time
// values and that schedule.

#include <algorithm>
#include <fstream>
#include <future>
#include <regex>
#include <sstream>

#include "benchmarks/gpu/problem.h"
#include "runtime/fail.h"

namespace kiln::benchmark {
namespace {

constexpr int kRounds = 31;
constexpr std::int64_t kFlushBytes = 256 << 20;

struct Contender {
  std::string name;
  std::function<void()> run;
  std::vector<float> milliseconds;

  double median_seconds() {
    std::ranges::sort(milliseconds);
    return 1e-3 * milliseconds[milliseconds.size() / 2];
  }
};

std::function<void()> prepare(const Problem& problem, const std::string& settings) {
  const std::size_t split = settings.find(';');
  const Jit jit({.arch = problem.arch, .schedule = split == std::string::npos ? "" : settings.substr(split + 1)});
  const Kernel kernel = problem.program.starts_with("lib:") ? jit.load(problem.program) : jit.compile(problem.program);
  const auto words = std::make_shared<std::vector<std::string>>();
  std::istringstream constants(settings.substr(0, split));
  for (std::string word; constants >> word;) words->push_back(word);
  std::vector<Argument> arguments = problem.arguments;
  for (const std::string_view word : *words) {
    arguments.push_back(arg(word.substr(0, word.find('=')), std::stoi(std::string(word.substr(word.find('=') + 1)))));
  }
  kernel.prepare(arguments, problem.options);
  return [kernel, arguments, words, options = problem.options] { kernel.launch(arguments, options); };
}

void check_result(const Problem& problem, const std::function<void()>& run) {
  problem.output->poison();
  run();
  problem.output->download();
  const double error = problem.error();
  if (!(error <= problem.tolerance))
    fail("wrong result: the relative error is {:.2g}, above {:.2g}", error, problem.tolerance);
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

// Adds a JSON object for each contender to `records`, and gives whether all were right.
bool run_case(const Case& job, const std::vector<std::string>& settings, std::vector<std::string>& records) {
  const Problem problem = job.set_up();
  std::vector<std::future<std::function<void()>>> prepared;
  for (const std::string& setting : settings)
    prepared.push_back(std::async(std::launch::async, [&] { return prepare(problem, setting); }));
  std::vector<Contender> contenders = {{problem.peer_name, problem.peer}};
  for (std::size_t i = 0; i < settings.size(); ++i) {
    try {
      const std::function<void()> run = prepared[i].get();
      check_result(problem, run);
      contenders.push_back({settings[i].empty() ? "Kiln" : settings[i], run});
    } catch (const std::exception& error) {
      fmt::print(stderr, "{} {}: {}\n", job.name, settings[i], error.what());
    }
  }
  time_interleaved(contenders);
  const double peer_seconds = contenders[0].median_seconds();
  for (Contender& contender : contenders) {
    const double seconds = contender.median_seconds();
    fmt::print("{:44} {:9.1f} us {:7.1f} {:7} {:6.3f}x  {}\n", job.name, 1e6 * seconds, problem.work / seconds,
               problem.rate_unit, peer_seconds / seconds, contender.name);
    records.push_back(fmt::format(R"({{"case": "{}", "contender": "{}", "seconds": {}, "speed_of_peer": {}}})",
                                  job.name, contender.name, seconds, peer_seconds / seconds));
  }
  std::fflush(stdout);
  return contenders.size() == settings.size() + 1;
}

int run(const std::vector<std::string>& words) {
  std::vector<std::string> settings = {""};
  std::string json_path;
  std::string pattern;
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (words[i] == "--try" && i + 1 < words.size()) {
      settings.push_back(words[++i]);
    } else if (words[i] == "--json" && i + 1 < words.size()) {
      json_path = words[++i];
    } else {
      pattern += (pattern.empty() ? "" : "|") + words[i];
    }
  }
  cudaDeviceProp device{};
  check(cudaGetDeviceProperties(&device, 0));
  fmt::print("{}: medians of {} interleaved runs with L2 flushed\n", device.name, kRounds);

  bool all_right = true;
  std::vector<std::string> records;
  for (const std::vector<Case>& family : {gemm_cases(), scan_cases()}) {
    for (const Case& job : family) {
      if (std::regex_search(job.name, std::regex(pattern))) all_right = run_case(job, settings, records) && all_right;
    }
  }
  if (!json_path.empty()) {
    std::ofstream json(json_path);
    json << R"({"device": ")" << device.name << R"(", "results": [)";
    for (const std::string& record : records) json << (&record == records.data() ? "\n" : ",\n") << record;
    json << "\n]}\n";
  }
  return all_right ? 0 : 1;
}

}  // namespace
}  // namespace kiln::benchmark

int main(int argc, char** argv) {
  try {
    return kiln::benchmark::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
