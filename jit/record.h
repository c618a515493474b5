#pragma once

#include <string>

#include "jit/kernel_source.h"

namespace kiln {

/// `lib:NAME` or the whole path of the program's file; empty for text that came from none.
std::string origin_of(const KernelSource& kernel_source);

/// Adds a line for this use to the manifest at `path`, unless it is there. A failure is a warning. `origin` is the
/// program's `origin_of` when it was loaded.
void record_use(const std::string& path, const KernelSource& kernel_source, const std::string& origin,
                const Variant& variant, const SizeClass& sizes);

}  // namespace kiln
