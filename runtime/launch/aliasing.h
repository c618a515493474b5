#pragma once

// An input that shares memory with an output gives what a separate tensor would. Where the two are the very same view
// and the code is known to be right for that, the call runs in place. Any other such input is copied first.

#include <functional>
#include <span>
#include <vector>

#include "runtime/abi/image.h"
#include "runtime/abi/variant.h"

namespace kiln {

/// The pairs that `variant` lets be the very same view: by `same_as` or, with `may_alias`, all of one type and rank.
std::vector<Alias> aliases_of(const Signature& signature, const Variant& variant);

/// With `same_as` set for these, and no others.
Variant with_aliases(Variant variant, std::span<const Alias> aliases);

/// Whether `image` is right for calls that have all of `aliases`.
bool is_right_with(const Image& image, std::span<const Alias> aliases);

/// Takes out of a call's `variant` the aliases without which `runs_in_place` accepts it, and gives their inputs.
ParameterSet separate_aliases(const Signature& signature, Variant& variant,
                              const std::function<bool(const Variant&)>& runs_in_place);

}  // namespace kiln
