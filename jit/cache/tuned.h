#pragma once

// Between a choice and its stored form.

#include "jit/choose.h"
#include "runtime/store/tuning.h"

namespace kiln {

store::Tuning tuning_of(const Signature& signature, const Config& config);

/// Moves to the front the first of `configs` that `tuning` names or, if its schedule is not among them, the first with
/// its candidate. A setting in which the choices do not differ is no choice today, and is ignored.
void put_first(const store::Tuning& tuning, const Signature& signature, std::vector<Config>& configs);

}  // namespace kiln
