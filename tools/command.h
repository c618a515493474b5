#pragma once

#include <string>
#include <vector>

namespace kiln::tools {

/// The whole of the `kiln` command. Gives its exit status. `own_command` would start another.
int run_command(std::vector<std::string> arguments, std::vector<std::string> own_command = {"kiln"});

}  // namespace kiln::tools
