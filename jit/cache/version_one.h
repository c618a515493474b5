#pragma once

// Version 1 of the cache filed a program under a digest of all its text, the library's too. To find such entries after
// the library has changed takes the text that the library had then, which version_one_library.bin holds: a list of
// strings, as runtime/store/codec.h encodes it, with each file's name and then its text. It is never compiled, and it
// never changes. Later versions file a library file under its name.

#include <optional>

#include "jit/kernel_source.h"

namespace kiln {

/// The same kernel with the library of version 1. Nothing if it uses no library, or needs more than that one had.
std::optional<KernelSource> with_library_of_version_one(const KernelSource& kernel_source);

}  // namespace kiln
