#pragma once

// What the two halves of the C API share.

#include <kiln/bundle.h>
#include <kiln/kiln_c.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "runtime/support/fail.h"

struct kiln_kernel {
  explicit kiln_kernel(kiln::Kernel from) : kernel(std::move(from)), name(kernel.name()) {}

  kiln::Kernel kernel;
  std::string name;
};

struct kiln_bundle {
  explicit kiln_bundle(kiln::Bundle from) : bundle(std::move(from)), kernel_names(bundle.kernel_names()) {}

  kiln::Bundle bundle;
  std::vector<std::string> kernel_names;
};

namespace kiln::c_api {

/// Keeps the message of the exception being handled, and gives its status.
kiln_status record_failure() noexcept;

template <typename Action>
kiln_status guarded(const Action& action) noexcept {
  try {
    action();
    return KILN_OK;
  } catch (...) {
    return record_failure();
  }
}

template <typename T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) fail("`{}` is null", name);
  return pointer;
}

/// Puts a new handle on what `make` gives in `result`.
template <typename Handle, typename Make>
kiln_status create(Handle** result, const Make& make) noexcept {
  return guarded([&] {
    *required(result, "result") = nullptr;
    *result = std::make_unique<Handle>(make()).release();
  });
}

inline const char* or_empty(const char* text) { return text != nullptr ? text : ""; }

template <typename Options>
void check_reserved(const Options& options) {
  if (std::ranges::any_of(options.reserved, [](std::int32_t word) { return word != 0; })) {
    fail("the options did not start as zeros, or use a field of a later release of Kiln");
  }
}

}  // namespace kiln::c_api
