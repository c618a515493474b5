#pragma once

#include <kiln/bundle.h>

#include <functional>

#include "runtime/launch/variant_source.h"
#include "runtime/store/records.h"

namespace kiln::store {

/// The position of `wanted` among the kernels of `holder`, or of the only one if `wanted` is empty. Throws `Error`.
std::size_t find_kernel(const std::vector<std::string>& names, std::string_view wanted, std::string_view holder);

const BundledKernel& find_kernel(const Bundle& bundle, std::string_view name);

/// Makes the source that takes the calls which a bundle has no image for.
using Fallback = std::function<std::shared_ptr<VariantSource>()>;

/// `arch` is the caller's override, or empty. `fallback` may be empty, and is called at the first miss.
std::shared_ptr<VariantSource> bundle_source(const Bundle& bundle, std::string_view kernel, std::string arch = {},
                                             Fallback fallback = {});

}  // namespace kiln::store
