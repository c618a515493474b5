#pragma once

// Checks that what was read keeps the contracts of its header, so that nothing downstream indexes out of range. Each
// throws `Error`, and takes a signature that is valid already.

#include "runtime/abi/image.h"
#include "runtime/abi/signature.h"
#include "runtime/abi/variant.h"

namespace kiln::store {

void validate(const Signature& signature);
void validate(const Variant& variant, const Signature& signature);
void validate(const SizeClass& sizes, const Signature& signature);
void validate(const LaunchPlan& launch_plan, const Signature& signature);

}  // namespace kiln::store
