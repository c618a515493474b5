#include "jit/price_book.h"

#include <algorithm>
#include <mutex>
#include <tuple>

#include "runtime/store/describe.h"

namespace kiln {

PriceBook::PriceBook(const std::vector<Config>& configs) : latest_(configs.front().menu().place) {
  for (const Config& config : configs) {
    const Menu& menu = config.menu();
    pages_.resize(std::max(pages_.size(), menu.place + 1));
    if (!pages_[menu.place].prices) pages_[menu.place] = {menu.text, menu.prices};
  }
}

void PriceBook::refuse(const Menu& menu, std::size_t parallel, const ParallelSchedule& schedule) {
  const std::scoped_lock lock(mutex_);
  auto& unfit = pages_[menu.place].unfit;
  const std::pair part(parallel, schedule);
  if (std::ranges::count(unfit, part) == 0) unfit.push_back(part);
}

// Branch and bound. The last winner goes first, since it is likely to set a bound that rules out most of the rest.
std::optional<std::string> PriceBook::cheapest(const SizeClass& sizes) {
  const std::scoped_lock lock(mutex_);
  const std::size_t first = latest_;
  double least = std::numeric_limits<double>::infinity();
  std::optional<Schedule> best;
  for (std::size_t turn = 0; turn < pages_.size(); ++turn) {
    const std::size_t place = (first + turn) % pages_.size();
    const Page& page = pages_[place];
    const Proposals proposals = page.prices->propose(sizes, least);
    Schedule schedule;
    double cost = 0;
    for (const std::vector<Proposal>& own : proposals) {
      const auto fit = std::ranges::find_if(own, [&](const Proposal& one) {
        return std::ranges::count(page.unfit, std::pair(schedule.size(), one.schedule)) == 0;
      });
      if (fit == own.end()) break;
      schedule.push_back(fit->schedule);
      cost += fit->cost;
    }
    if (schedule.size() < proposals.size() || (best && std::tie(least, latest_) < std::tie(cost, place))) continue;
    std::tie(best, least, latest_) = std::tuple(std::move(schedule), cost, place);
  }
  return best ? std::optional(store::join({pages_[latest_].candidate, to_string(*best)})) : std::nullopt;
}

}  // namespace kiln
