#include "compiler/schedule.h"

#include <fmt/compile.h>

namespace kiln {

std::string to_string(const Schedule& schedule) {
  std::string text;
  for (const BlockSchedule& block : schedule) {
    // Ranking a kernel's choices names thousands of schedules, so the format is compiled.
    text +=
        fmt::format(FMT_COMPILE("{}warps={} stages={} cluster={} group={} scan_lanes={} resident={} splits={}{}{}{}"),
                    text.empty() ? "" : "; ", block.warps, block.stages, block.cluster, block.group, block.scan_lanes,
                    block.resident, block.splits, block.producer ? " producer" : "",
                    block.carry_across ? " carry_across" : "", block.sliced ? " sliced" : "");
  }
  return text;
}

}  // namespace kiln
