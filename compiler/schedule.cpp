#include "compiler/schedule.h"

namespace kiln {

// Ranking a kernel's configs names thousands of schedules, so no format string is parsed here.
std::string to_string(const ParallelSchedule& schedule) {
  std::string text;
  const auto field = [&](const char* name, int value) { text.append(name).append(std::to_string(value)); };
  field("warps=", schedule.warps);
  field(" stages=", schedule.stages);
  field(" cluster=", schedule.cluster);
  field(" group=", schedule.group);
  field(" scan_lanes=", schedule.scan_lanes);
  field(" resident=", schedule.resident);
  field(" splits=", schedule.splits);
  if (schedule.wave > 0) field(" wave=", schedule.wave);
  if (schedule.packed > 1) field(" packed=", schedule.packed);
  if (schedule.producer) text += " producer";
  if (schedule.carry_across) text += " carry_across";
  if (schedule.lookahead) text += " lookahead";
  if (schedule.sliced) text += " sliced";
  return text;
}

std::string to_string(const Schedule& schedule) {
  std::string text;
  for (const ParallelSchedule& one : schedule) text.append(text.empty() ? "" : "; ").append(to_string(one));
  return text;
}

}  // namespace kiln
