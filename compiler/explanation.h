#pragma once

#include <string>
#include <vector>

#include "compiler/ir/ir.h"
#include "compiler/layout/layout.h"

namespace kiln {

/// What a back end did with a kernel, for people.
struct Explanation {
  struct Remark {
    ir::Position position;
    std::string text;
  };
  /// One that lies in a GPU's registers.
  struct Tile {
    ir::Position position;
    ir::Type type;
    layout::Layout layout;
  };
  struct Stage {
    std::string pass;
    std::string program;  ///< as the pass left it
  };

  std::vector<Remark> remarks;
  std::vector<Tile> tiles;
  std::vector<Stage> stages;
  std::vector<int> spills;  ///< bytes in each thread, by `parallel`, if a vendor's compiler has counted them
};

}  // namespace kiln
