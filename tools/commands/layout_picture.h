#pragma once

#include <string>

#include "compiler/explanation.h"

namespace kiln::tools {

/// SVG that shows which thread holds each element of the tile's last two axes, or of as much of them as fits.
std::string draw_layout(const Explanation::Tile& tile);

}  // namespace kiln::tools
