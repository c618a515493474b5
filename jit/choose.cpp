#include "jit/choose.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <tuple>
#include <unordered_set>
#include <utility>

#include "compiler/analysis/in_place.h"
#include "jit/parallel.h"
#include "runtime/launch/aliasing.h"
#include "runtime/store/describe.h"
#include "runtime/support/fail.h"
#include "runtime/support/log.h"
#include "runtime/support/os/os.h"

namespace kiln {
namespace {

constexpr int kMaxPricingThreads = 8;
constexpr int kMostCompiled = 4;
constexpr double kSpilledBytesToDouble = 512;  // the time
// A compiler spills last of all. By then it has given up starting loads early, and works values out again.
constexpr double kLeastSpillSlowdown = 1.15;

double spill_slowdown(int bytes) { return bytes == 0 ? 1 : kLeastSpillSlowdown + bytes / kSpilledBytesToDouble; }

std::string describe_candidate(const Signature& signature, const Candidate& candidate) {
  std::vector<std::string> words;
  for (std::size_t i = 0; i < candidate.size(); ++i) {
    words.push_back(signature.constants[i].name + "=" + store::to_string(candidate[i]));
  }
  return store::join(words);
}

void force(const ScheduleOverride& forced, const CompileRequest& request, Menu& menu) {
  const auto drop_repeats = [&] {
    for (std::vector<Proposal>& proposals : menu.proposals) {
      std::unordered_set<std::string> seen;
      std::erase_if(proposals, [&](const Proposal& one) { return !seen.insert(to_string(one.schedule)).second; });
    }
  };
  for (std::vector<Proposal>& proposals : menu.proposals) {
    for (Proposal& proposal : proposals) forced.apply(proposal.schedule);
  }
  drop_repeats();
  request.backend.settle(menu.proposals, menu.kernel, request.variant);
  drop_repeats();
}

std::shared_ptr<const Menu> menu_for(const CompileRequest& request, const Candidate& candidate, std::size_t place,
                                     const ScheduleOverride& forced) {
  const KernelSource& kernel_source = request.kernel_source;
  const auto menu =
      std::make_shared<Menu>(Menu{kernel_source.generator->instantiate(request.variant, candidate), candidate,
                                  describe_candidate(kernel_source.signature, candidate), place});
  menu->prices = request.backend.price_list(menu->kernel, request.variant);
  menu->proposals = menu->prices->propose(request.sizes);
  if (!forced.empty()) force(forced, request, *menu);
  return menu;
}

// The configs that are left to try, as it turns out which schedules do not fit.
class Queue {
 public:
  explicit Queue(const std::vector<Config>& configs) : rest_(configs) {}

  std::optional<Config> next() {
    while (!rest_.empty() && has_unfit_part(rest_.front())) rest_ = rest_.subspan(1);
    std::erase_if(mended_, [&](const Config& config) { return has_unfit_part(config); });
    const auto mended = std::ranges::min_element(mended_, {}, &Config::cost);
    if (mended != mended_.end() && (rest_.empty() || mended->cost() < rest_.front().cost())) return *mended;
    return rest_.empty() ? std::nullopt : std::optional(rest_.front());
  }

  // With `fewer_warps`, so go the schedules that give the same tiles no more threads.
  void refuse(const Config& config, std::size_t parallel, bool fewer_warps = false) {
    const std::vector<Proposal>& proposals = config.menu().proposals[parallel];
    const Proposal& own = proposals[config.rank(parallel)];
    for (const Proposal& one : proposals) {
      const bool is_tighter =
          one.schedule.warps <= own.schedule.warps && one.schedule.resident >= own.schedule.resident;
      if ((&one == &own || (fewer_warps && is_tighter)) && unfit_.insert(&one).second)
        refusals.push_back({&config.menu(), parallel, one.schedule});
    }
    const auto other = std::ranges::find_if(proposals, [&](const Proposal& one) { return !unfit_.contains(&one); });
    if (other != proposals.end()) mended_.push_back(config.with(parallel, other - proposals.begin()));
  }

  std::vector<std::tuple<const Menu*, std::size_t, ParallelSchedule>> refusals;

 private:
  bool has_unfit_part(const Config& config) const {
    const Proposals& proposals = config.menu().proposals;
    for (std::size_t i = 0; i < proposals.size(); ++i) {
      if (unfit_.contains(&proposals[i][config.rank(i)])) return true;
    }
    return false;
  }

  std::span<const Config> rest_;
  std::vector<Config> mended_;
  std::unordered_set<const Proposal*> unfit_;
};

[[noreturn]] void report_misfits(const CompileRequest& request, std::vector<std::string> misfits) {
  constexpr std::ptrdiff_t shown_at_each_end = 2;
  if (std::ssize(misfits) > 2 * shown_at_each_end + 1) {
    const std::ptrdiff_t left_out = std::ssize(misfits) - 2 * shown_at_each_end;
    misfits.erase(misfits.begin() + shown_at_each_end + 1, misfits.end() - shown_at_each_end);
    misfits[shown_at_each_end] = fmt::format("({} more)", left_out);
  }
  fail("kernel {} does not fit {}; give it smaller tiles. These were tried:\n  {}", request.kernel_source.name(),
       request.backend.target.name, store::join(misfits, "\n  "));
}

}  // namespace

Config::Config(std::shared_ptr<const Menu> menu) : menu_(std::move(menu)), ranks_(menu_->proposals.size()) {
  add_up_cost();
}

void Config::add_up_cost() {
  cost_ = 0;
  for (std::size_t i = 0; i < ranks_.size(); ++i) cost_ += menu_->proposals[i][ranks_[i]].cost;
}

Schedule Config::schedule() const {
  Schedule schedule;
  for (std::size_t i = 0; i < ranks_.size(); ++i) schedule.push_back(menu_->proposals[i][ranks_[i]].schedule);
  return schedule;
}

std::string Config::text() const { return store::join({menu_->text, to_string(schedule())}); }

Config Config::with(std::size_t parallel, std::size_t rank) const {
  Config other = *this;
  other.ranks_[parallel] = rank;
  other.add_up_cost();
  return other;
}

std::vector<Config> Config::neighbours() const {
  std::vector<Config> all;
  for (std::size_t i = 0; i < ranks_.size(); ++i) {
    for (std::size_t rank = 0; rank < menu_->proposals[i].size(); ++rank) {
      if (rank != ranks_[i]) all.push_back(with(i, rank));
    }
  }
  return all;
}

std::vector<Config> rank_configs(const CompileRequest& request, const ScheduleOverride& forced) {
  const std::vector<Candidate> candidates = request.kernel_source.generator->candidates(request.variant);
  std::vector<std::shared_ptr<const Menu>> menus(candidates.size());
  in_parallel(candidates.size(), std::min(os::processors(), kMaxPricingThreads),
              [&](std::size_t i) { menus[i] = menu_for(request, candidates[i], i, forced); });
  std::vector<Config> configs;
  for (const std::shared_ptr<const Menu>& menu : menus) {
    std::vector<Config> others = configs.emplace_back(menu).neighbours();
    std::ranges::move(others, std::back_inserter(configs));
  }
  std::ranges::stable_sort(configs, {}, &Config::cost);
  if (logs(LogLevel::Debug)) {
    for (const Config& config : configs) log_at(LogLevel::Debug, "{:10.3f} us  {}", config.cost() * 1e6, config.text());
  }
  return configs;
}

std::vector<Alias> safe_aliases(const CompileRequest& request, const ir::Kernel& kernel) {
  std::vector<Alias> aliases = aliases_of(request.kernel_source.signature, request.variant);
  std::erase_if(aliases, [&](const Alias& alias) { return !is_safe_in_place(kernel, alias.input, alias.output); });
  return aliases;
}

bool is_safe_in_place(const CompileRequest& request) {
  const KernelSource& kernel_source = request.kernel_source;
  const std::vector<Alias> aliases = aliases_of(kernel_source.signature, request.variant);
  return std::ranges::all_of(kernel_source.generator->candidates(request.variant), [&](const Candidate& one) {
    return safe_aliases(request, kernel_source.generator->instantiate(request.variant, one)) == aliases;
  });
}

void use_first_that_fits(const CompileRequest& request, const std::vector<Config>& configs,
                         const std::function<void(const Config&)>& use) {
  choose_by_compiling(request, configs, [&](const Config& config) {
    use(config);
    return std::vector<int>{};
  });
}

Config choose_by_compiling(const CompileRequest& request, const std::vector<Config>& configs,
                           const CountSpills& compile, const OnRefusal& refused) {
  std::vector<std::string> misfits;
  std::optional<Config> best;
  double least = std::numeric_limits<double>::infinity();
  Queue queue(configs);
  for (int compiled = 0; compiled < kMostCompiled;) {
    const std::optional<Config> config = queue.next();
    if (!config || (best && config->cost() >= least)) break;
    try {
      const std::vector<int> spills = compile(*config);
      const int bytes = std::accumulate(spills.begin(), spills.end(), 0);
      if (const double cost = config->cost() * spill_slowdown(bytes); !best || cost < least) {
        std::tie(best, least) = std::pair(config, cost);
        for (const auto& [menu, parallel, schedule] : std::exchange(queue.refusals, {})) {
          if (refused) refused(*menu, parallel, schedule);
        }
      }
      if (bytes == 0) break;
      log_at(LogLevel::Debug, "spills {} bytes: {}", bytes, config->text());
      queue.refuse(*config, std::ranges::max_element(spills) - spills.begin(), /*fewer_warps=*/true);
      ++compiled;
    } catch (const DoesNotFit& error) {
      queue.refuse(*config, error.parallel);
      misfits.push_back(fmt::format("{}: {}", config->text(), error.what()));
      log_at(LogLevel::Debug, "does not fit: {}", misfits.back());
    }
  }
  if (!best) report_misfits(request, std::move(misfits));
  return *best;
}

}  // namespace kiln
