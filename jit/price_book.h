#pragma once

// Chooses a config for new sizes in microseconds, from what ranking the variant's configs once has left: no candidate
// is checked or planned again.

#include <optional>

#include "jit/choose.h"
#include "runtime/support/os/process.h"

namespace kiln {

/// Any thread may call.
class PriceBook {
 public:
  /// `configs` are all those of one request, with no schedule forced.
  explicit PriceBook(const std::vector<Config>& configs);

  /// Notes that the schedule of that `parallel` does not fit, or spills too much.
  void refuse(const Menu& menu, std::size_t parallel, const ParallelSchedule& schedule);

  /// The text of the config that `choose_by_compiling` would come to, unless that one turns out to be refused too.
  std::optional<std::string> cheapest(const SizeClass& sizes);

 private:
  struct Page {
    std::string candidate;
    std::shared_ptr<const PriceList> prices;
    std::vector<std::pair<std::size_t, ParallelSchedule>> unfit;  ///< with the index of a `parallel`
  };

  os::Mutex mutex_;
  std::vector<Page> pages_;  ///< by candidate
  std::size_t latest_ = 0;   ///< that was the cheapest
};

}  // namespace kiln
