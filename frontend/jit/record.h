#pragma once

#include <string>

#include "frontend/jit/definition.h"

namespace kiln {

/// Adds a line for this use to the manifest at `path`, unless it is there. A failure is a warning.
void record_use(const std::string& path, const Definition& definition, const Variant& variant, const SizeClass& sizes);

}  // namespace kiln
