#pragma once

// Variants in the words of the command line, so that a message can be pasted into `kiln bundle`.

#include <string>
#include <vector>

#include "runtime/abi/image.h"
#include "runtime/abi/variant.h"

namespace kiln::store {

std::string to_string(const Constant& constant);

/// The arch as `-arch` takes it, which tells PTX from a cubin.
std::string arch_of(const Image& image);

/// The `-arch` with which to compile for `target` ahead of time. For the CPU on Windows it also serves on Linux, where
/// that is usually done, and where `cpu` would mean that machine.
std::string arch_to_ask_for(const std::string& target);

/// `-D T=f16 -D z=absent`: all that decides whether code can serve a call at all.
std::string describe_essentials(const Signature& signature, const Variant& variant);

/// `T=f16 A=unit1/whole z=absent M=1024 --tf32`: everything.
std::string describe(const Signature& signature, const Variant& variant, const SizeClass& sizes = {});

std::string join(const std::vector<std::string>& words, std::string_view separator = " ");

}  // namespace kiln::store
