#pragma once

#include <string>
#include <vector>

namespace kiln::tools {

/// The whole of the `kiln` command. Gives its exit status.
int run_command(std::vector<std::string> arguments);

}  // namespace kiln::tools
