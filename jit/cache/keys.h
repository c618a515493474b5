#pragma once

#include <string>
#include <vector>

#include "jit/choose.h"

namespace kiln {

/// The names of a request's cache entries.
struct Keys {
  Keys(const CompileRequest& request, const ScheduleOverride& forced, bool line_info, bool warming);

  std::string image(const std::string& config) const;

  /// `tuning`, as it is for the same target and forced schedule in any family.
  std::string tuning_in(const std::string& some_family, const Variant& facts, const SizeClass& sizes) const;

  // Every release must work these three out in the same way.
  std::string family;
  std::string search;  ///< the target and the forced schedule
  std::string tuning;

  std::string edition;  ///< the whole text, and Kiln's own sources
  std::string setup;    ///< the edition, the target, the compilers and their options
  std::string variant;  ///< the family, the setup and the variant
  std::string choice;
};

/// Every family that may hold entries for the request's kernel: its own, and then those of version 1.
std::vector<std::string> families_of(const CompileRequest& request);

}  // namespace kiln
