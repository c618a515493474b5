#pragma once

#include <string>
#include <vector>

#include "compiler/explanation.h"
#include "frontend/program.h"

namespace kiln::tools {

/// Each source line that has remarks, with those beneath it.
std::string report_by_line(const Explanation& explanation, const std::vector<SourceFile>& files);

/// The largest tile at `place`, which is `LINE` or `FILE:LINE`. Throws `Error` if there is none.
const Explanation::Tile& tile_at(const std::string& place, const Explanation& explanation,
                                 const std::vector<SourceFile>& files);

}  // namespace kiln::tools
