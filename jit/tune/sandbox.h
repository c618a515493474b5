#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "jit/tolerance.h"
#include "runtime/device/device.h"

namespace kiln {

/// A call whose written tensors are copies, so that it can be run again and again without the caller seeing it.
class TuningSandbox {
 public:
  TuningSandbox(const ir::Kernel& kernel, const Binding& binding, DeviceApi& device, const LaunchOptions& options);

  /// Queues one launch on the default stream. It starts from what earlier ones left, which may break a `require` that
  /// the caller's own values meet, so failures are ignored.
  void launch(const Runnable& code) const;

  /// Runs `code` from the caller's own values. The first code's results are kept, and any other's must agree with them.
  bool gives_right_results(const Runnable& code);

 private:
  struct Output {
    DType type;
    int rank;
    BoundArgument view;  ///< `value` is the offset of element [0, 0, ...] in the bytes below
    std::shared_ptr<void> memory;
    char* copy;  ///< in `memory`, and aligned as the caller's bytes are
    std::string original;
    std::string expected;
    std::optional<Tolerance> tolerance;  ///< once there are results to expect
  };

  void substitute(const ir::Kernel& kernel, const ir::Tensor& tensor, const Binding& binding);
  bool accept(Output& output, std::string actual) const;

  DeviceApi& device_;
  Call call_;
  Call repeated_call_;
  LaunchOptions options_;
  double error_;
  double input_scale_ = 0;  ///< found only if an output has too few elements to show its own
  std::vector<Output> outputs_;
};

}  // namespace kiln
