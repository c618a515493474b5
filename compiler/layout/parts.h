#pragma once

#include "compiler/layout/shared_layout.h"

namespace kiln::layout {

/// A layout for a tile that threads move at once in `whole`, and that a loop moves part by part in `part`. The element
/// bits `steps` number the parts. Where the banks allow, each part follows the last, so a trip only adds to an address.
SharedLayout for_parts(const Layout& whole, const Layout& part, Element steps, int element_bytes);

}  // namespace kiln::layout
