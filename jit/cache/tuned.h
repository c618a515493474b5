#pragma once

// Between a choice and its stored form.

#include "jit/choose.h"
#include "runtime/store/tuning.h"

namespace kiln {

store::Tuning tuning_of(const Signature& signature, const Config& config);

/// Puts first the config that `tuning` names. A `parallel` whose schedule is no longer proposed gets its cheapest. A
/// compile-time parameter in which the configs do not differ is no choice today, and is ignored.
void put_first(const store::Tuning& tuning, const CompileRequest& request, std::vector<Config>& configs);

}  // namespace kiln
