#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/schedule.h"
#include "runtime/store/tuning.h"

namespace kiln {

/// Every field, under the name that it is stored and forced by.
std::vector<store::Setting> settings_of(const ParallelSchedule& schedule);

/// Sets the fields that `settings` name, where they are still fields and the values are still theirs to take.
void apply_settings(const std::vector<store::Setting>& settings, ParallelSchedule& schedule);

/// Values that a developer forces on some fields of every `ParallelSchedule`.
class ScheduleOverride {
 public:
  ScheduleOverride() = default;
  /// Reads `warps=8 stages=4 producer=1`; a bare name means 1. Throws `Error`.
  explicit ScheduleOverride(std::string_view text);

  bool empty() const { return values_.empty(); }
  void apply(ParallelSchedule& schedule) const;
  /// The same however it was written.
  std::string text() const;

 private:
  std::map<std::size_t, int> values_;  ///< by the field's position in the table
};

}  // namespace kiln
