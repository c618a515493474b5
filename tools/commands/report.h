#pragma once

#include <string>
#include <vector>

#include "compiler/explanation.h"
#include "frontend/program.h"
#include "jit/engine.h"

namespace kiln::tools {

/// Of the config that a launch would take. With `compiles`, the vendor's compiler is asked for registers and spills.
std::pair<Config, Explanation> explain_config(const CompileRequest& request, Engine& engine, bool compiles);

/// That config, and each source line that has remarks, with those beneath it.
std::string explain_in_words(const CompileRequest& request, Engine& engine);

/// The largest tile at `place`, which is `LINE` or `FILE:LINE`. Throws `Error` if there is none.
const Explanation::Tile& tile_at(const std::string& place, const Explanation& explanation,
                                 const std::vector<SourceFile>& files);

}  // namespace kiln::tools
