#pragma once

// Makes the contents of a bundle, for `kiln bundle` and `Jit::bundle`.

#include "jit/build_plan.h"
#include "runtime/store/records.h"

namespace kiln {

/// `wanted_targets`, with PTX for the cards that they leave out.
std::vector<TargetRequest> bundle_targets(const BundleOptions& options);

/// Builds the plan, and the winners of the searches that bear on it.
store::BundleContents make_bundle(Engine& engine, BuildPlan& plan, const BundleOptions& options,
                                  const BuildPlan::Progress& progress = {});

}  // namespace kiln
