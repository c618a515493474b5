#include "jit/tune/tune.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>

#include "jit/parallel.h"
#include "jit/sources.h"
#include "jit/tune/sandbox.h"
#include "jit/tune/stopwatch.h"
#include "runtime/launch/aliasing.h"
#include "runtime/support/fail.h"
#include "runtime/support/log.h"

namespace kiln {
namespace {

constexpr std::size_t kBatch = 8;
constexpr std::size_t kFinalists = 5;
constexpr double kSecondsForEach = 0.02;
constexpr double kSecondsForFinalist = 0.06;
/// What a winner must gain, since less may be noise.
constexpr double kMargin = 0.99;

/// In how many of the candidate's values and the schedule's fields two configs' texts differ.
std::size_t differences(std::string_view a, std::string_view b) {
  const auto words_of = [](std::string_view text) {
    std::set<std::string_view> words;
    for (std::size_t start = 0, end = 0; end != std::string_view::npos; start = end + 1) {
      end = text.find(' ', start);
      words.insert(text.substr(start, end - start));
    }
    return words;
  };
  const std::set<std::string_view> first = words_of(a);
  const std::set<std::string_view> second = words_of(b);
  const auto shared = std::ranges::count_if(first, [&](std::string_view word) { return second.contains(word); });
  return std::max(first.size(), second.size()) - shared;
}

class Search {
 public:
  Search(Engine& engine, const CompileRequest& request, const Binding& binding, const TuneOptions& options)
      : engine_(engine),
        request_(request),
        options_(options),
        device_(open_device(binding.device)),
        untried_(engine.configs(request)),
        budget_(std::min<std::size_t>(options.trials, untried_.size())),
        sandbox_(untried_.front().kernel(), binding, device_, options.launch),
        stopwatch_(device_) {}

  TuneResult run() {
    use_first_that_fits(request_, std::vector(untried_), [&](const Config& config) {
      take(config);
      time({config, engine_.load(request_, config, device_)});
    });
    while (left() > budget_ / 2 && try_all(cheapest_of_new_candidates())) {
    }
    while (left() > 0 && try_all(nearest_to_the_fastest())) {
    }
    return retime_finalists();
  }

 private:
  struct Trial {
    Config config;
    std::shared_ptr<const Runnable> code;
    double seconds = 0;
  };

  std::size_t left() const { return budget_ - timed_.size() - dropped_; }

  void take(const Config& config) {
    std::erase(untried_, config);
    tried_.push_back(config);
  }

  std::vector<Config> cheapest_of_new_candidates() const {
    std::set<const Menu*> seen;
    for (const Trial& trial : timed_) seen.insert(&trial.config.menu());
    std::vector<Config> batch;
    for (const Config& config : untried_) {
      if (batch.size() < left() - budget_ / 2 && seen.insert(&config.menu()).second) batch.push_back(config);
    }
    return batch;
  }

  // The fastest's own neighbours join the search, so that gains in different `parallel`s add up.
  std::vector<Config> nearest_to_the_fastest() {
    const Config& fastest = std::ranges::min_element(timed_, {}, &Trial::seconds)->config;
    for (const Config& config : fastest.neighbours()) {
      if (std::ranges::count(untried_, config) + std::ranges::count(tried_, config) == 0) untried_.push_back(config);
    }
    const std::string text = fastest.text();
    std::vector<std::tuple<std::size_t, double, std::size_t>> ranked;
    for (const Config& config : untried_)
      ranked.emplace_back(differences(text, config.text()), config.cost(), ranked.size());
    std::ranges::sort(ranked);
    std::vector<Config> batch;
    for (std::size_t i = 0; i < std::min({kBatch, left(), ranked.size()}); ++i)
      batch.push_back(untried_[std::get<2>(ranked[i])]);
    return batch;
  }

  /// Compiles together and then times one by one. Gives whether there were any.
  bool try_all(const std::vector<Config>& batch) {
    std::vector<std::shared_ptr<const Runnable>> code(batch.size());
    std::vector<std::string> failures(batch.size());
    in_parallel(batch.size(), 0, [&](std::size_t i) {
      try {
        code[i] = engine_.load(request_, batch[i], device_);
      } catch (const DoesNotFit& error) {
        log_at(LogLevel::Debug, "does not fit: {}: {}", batch[i].text(), error.what());
      } catch (const InternalError& error) {
        failures[i] = error.what();
      }
    });
    for (std::size_t i = 0; i < batch.size(); ++i) {
      take(batch[i]);
      if (code[i]) time({batch[i], code[i]});
      if (!failures[i].empty()) drop(batch[i], failures[i]);
    }
    return !batch.empty();
  }

  void drop(const Config& config, std::string_view why) {
    log_at(LogLevel::Warning, "dropping {}: {}", config.text(), why);
    ++dropped_;
  }

  void time(Trial trial) {
    if (sandbox_.gives_right_results(*trial.code)) {
      trial.seconds = median_of(stopwatch_.measure(launch_of(trial), kSecondsForEach));
      log_at(LogLevel::Info, "{:10.3f} us, estimated {:10.3f}: {}", trial.seconds * 1e6, trial.config.cost() * 1e6,
             trial.config.text());
      timed_.push_back(std::move(trial));
    } else {
      drop(trial.config, "its results differ from those of " + timed_.front().config.text());
    }
    if (options_.progress) options_.progress(static_cast<int>(budget_ - left()), static_cast<int>(budget_));
  }

  std::function<void()> launch_of(const Trial& trial) const {
    return [this, code = trial.code] { sandbox_.launch(*code); };
  }

  /// Times the fastest few again, in turns with the choice before the search, so that a drifting clock favours none.
  TuneResult retime_finalists() const {
    std::vector<Trial> finalists = timed_;
    std::ranges::sort(finalists.begin() + 1, finalists.end(), {}, &Trial::seconds);
    if (finalists.size() > kFinalists) finalists.erase(finalists.begin() + kFinalists, finalists.end());
    std::vector<std::function<void()>> launches;
    for (const Trial& trial : finalists) launches.push_back(launch_of(trial));
    const std::vector<double> seconds = stopwatch_.compare(launches, kSecondsForFinalist);
    for (std::size_t i = 0; i < finalists.size(); ++i) finalists[i].seconds = seconds[i];
    const Trial& before = finalists.front();
    const Trial& fastest = *std::ranges::min_element(finalists, {}, &Trial::seconds);
    const Trial& winner = fastest.seconds < kMargin * before.seconds ? fastest : before;
    engine_.remember_tuning(request_, winner.config);
    return {winner.config.text(), winner.seconds, before.seconds, static_cast<int>(timed_.size()), dropped_};
  }

  Engine& engine_;
  const CompileRequest& request_;
  const TuneOptions& options_;
  DeviceApi& device_;
  std::vector<Config> untried_;  ///< cheapest first
  const std::size_t budget_;
  TuningSandbox sandbox_;
  const Stopwatch stopwatch_;

  std::vector<Config> tried_;
  std::vector<Trial> timed_;  ///< The first is the choice before the search.
  int dropped_ = 0;
};

}  // namespace

TuneResult tune(Engine& engine, const KernelSource& kernel_source, std::span<const Argument> arguments,
                const TuneOptions& options) {
  if (options.trials < 1) fail("tuning needs at least one trial, not {}", options.trials);
  Binding binding = bind_arguments(kernel_source.signature, arguments, options.launch);
  set_processors(binding.sizes, binding.call, processors_of(open_device(binding.device).info(), options.launch));
  // The search leaves the caller's tensors as they are, so an input that a launch would copy needs no copy here.
  separate_aliases(kernel_source.signature, binding.variant,
                   [&](const Variant& aliased) { return is_safe_in_place({kernel_source, aliased}); });
  const CompileRequest request{kernel_source, binding.variant, binding.sizes,
                               backend_for(engine.options().arch, binding.device)};
  if (!request.backend.identity()) fail("tuning needs a compiler, and {}", request.backend.why_no_compiler());
  return Search(engine, request, binding, options).run();
}

}  // namespace kiln
