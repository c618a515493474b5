#pragma once

#include <kiln/kernel.h>
#include <nanobind/nanobind.h>

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "3rdparty/dlpack_api.h"
#include "python/gil.h"
#include "runtime/abi/signature.h"

namespace kiln::python {

namespace nb = nanobind;

/// Null if the class has none. With this table, which PyTorch has from 2.10 on, no Python code runs.
const dlpack::ExchangeTable* exchange_table_of(nb::handle type);

/// `kiln.Placeholder`
struct Placeholder {
  View view;
};

/// Of its name, or a framework's type.
DType element_type_of(nb::handle type);

/// Those of torch_tensors.h. An operator has seen to them for its inputs, and its outputs are new.
enum class TorchChecks : bool { Needed, Done };

/// The arguments of a Python call, as Kiln takes them. It borrows the arrays' memory, and is made and destroyed with
/// the GIL held.
class PythonCall {
 public:
  PythonCall(const Kernel& kernel, const nb::args& positional, const nb::kwargs& named,
             TorchChecks checks = TorchChecks::Needed);

  /// Refuses a launch that a tracer would miss, and scratch on another device, which would cost a GPU its context.
  void expect_launchable() const;
  /// If `scratch` was given as a function, asks it for what the launch needs. The GIL must be released.
  void obtain_scratch(GilRelease& released);
  /// Waits for the launch if an array's framework has no stream on which to order it.
  void finish() const;
  /// Tells PyTorch which of its tensors the launch writes.
  void mark_written() const;

  std::vector<Argument> arguments;
  LaunchOptions options;

 private:
  /// An array that only Python code can describe.
  struct Pending {
    std::size_t position;
    nb::handle array;
    bool is_torch;
    bool has_stream = false;
  };

  bool take_option(std::string_view name, nb::handle value);
  void add(std::string_view name, nb::handle value);
  Argument convert(nb::handle value);
  void take_scratch(nb::handle array);
  void expect_scratch_with_tensors() const;
  void note_torch_tensor(nb::handle tensor);
  void export_pending();
  /// Null if the argument at `position` is for none.
  const Parameter* parameter_at(std::size_t position) const;
  std::string describe(std::size_t position) const;
  /// Runs `work`, and puts the argument's name in what it throws.
  template <typename Work>
  void on_argument(std::size_t position, Work work) const;

  const Kernel& kernel_;
  TorchChecks checks_;
  std::vector<Pending> pending_;
  std::vector<nb::object> capsules_;
  bool has_torch_tensors_ = false;
  std::array<PyObject*, kMaxParameters> written_;  ///< those of them that are outputs
  std::size_t written_count_ = 0;
  std::optional<Device> unordered_device_;
  bool knows_stream_ = false;
  bool was_given_stream_ = false;
  std::optional<bool> scratch_is_on_gpu_;
  nb::handle make_scratch_;
  nb::object scratch_;
};

/// `Kernel.__call__`
void launch(Kernel kernel, const nb::args& positional, const nb::kwargs& named,
            TorchChecks checks = TorchChecks::Needed);

/// `kiln.synchronize`
void synchronize_with(nb::handle array, nb::handle stream);

}  // namespace kiln::python
