#pragma once

#include <string>

#include "frontend/jit/choose.h"

namespace kiln {

/// The names of a job's cache entries.
struct Keys {
  Keys(const Job& job, const ScheduleOverride& forced, bool line_info, bool warming);

  std::string image(const Choice& chosen) const;

  // Every release must work these two out in the same way.
  std::string family;
  std::string tuning;

  std::string setup;    ///< the target, the compilers and their options
  std::string variant;  ///< the family, the setup and the variant
  std::string choice;
};

}  // namespace kiln
