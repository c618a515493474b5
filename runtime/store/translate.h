#pragma once

// A library kernel's signature may grow from one release to the next: it gains a type parameter or an optional tensor,
// or a default changes. Stored entries keep the signature that they were made for, and these match the two by name.

#include <kiln/view.h>

#include <memory>
#include <vector>

#include "runtime/launch/variant_source.h"

namespace kiln::store {

/// The variants of `to` that stand for the same calls as `variant` of `from`; none if `to` cannot take such calls.
/// There are two where a default differs: first with the value kept, and then with the default of `to`.
std::vector<Variant> translate(const Variant& variant, const Signature& from, const Signature& to);

/// Not known, if `to` has a size that `from` lacks.
SizeClass translate(const SizeClass& sizes, const Signature& from, const Signature& to);

struct SignedVariant {
  Signature signature;
  Variant variant;
};

/// Lets `code`, made for `built`, take the calls of `called`, of which `built` is a translation. Each call is checked
/// against the code's own signature too, since a shape may have changed.
std::shared_ptr<const Runnable> adapt(std::shared_ptr<const Runnable> code, SignedVariant built, SignedVariant called,
                                      Device device);

}  // namespace kiln::store
