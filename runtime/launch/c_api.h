#pragma once

// What the parts of the C API share.

#include <kiln/bundle.h>
#include <kiln/kiln_c.h>

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/support/fail.h"

struct kiln_kernel {
  explicit kiln_kernel(kiln::Kernel from)
      : kernel(std::move(from)), name(kernel.name()), signature(kernel.signature()), declared(kernel.parameters()) {
    for (const kiln::ParameterInfo& info : declared) {
      parameters.push_back({info.name.c_str(), info.type.c_str(), static_cast<std::int32_t>(info.kind),
                            static_cast<std::int32_t>(info.extents.size()), info.optional ? 1 : 0});
    }
  }

  kiln::Kernel kernel;
  std::string name;
  std::string signature;
  std::vector<kiln::ParameterInfo> declared;
  std::vector<kiln_parameter> parameters;  ///< whose text is that of `declared`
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

Device device_from(int kind, int index);
LaunchOptions options_from(const kiln_launch_options* options);
/// Throws `Error` if it is no tensor.
View tensor_of(const kiln_argument& argument);
/// Points to the extents and strides in `tensor`.
kiln_argument argument_of(const View& tensor);

/// The C++ form of a call's arguments. Those of most kernels need no heap.
class Arguments {
 public:
  Arguments(const kiln_argument* arguments, std::size_t count);

  std::span<const Argument> all() const { return all_; }

 private:
  std::array<Argument, 32> few_;
  std::vector<Argument> many_;
  std::span<Argument> all_;
};

}  // namespace kiln::c_api
