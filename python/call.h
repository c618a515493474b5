#pragma once

#include <kiln/kernel.h>
#include <nanobind/nanobind.h>

#include <optional>
#include <string>
#include <vector>

namespace kiln::python {

namespace nb = nanobind;

/// The arguments of a Python call, as Kiln takes them. It borrows the arrays' memory, and is made and destroyed with
/// the GIL held.
class PythonCall {
 public:
  PythonCall(const Kernel& kernel, const nb::args& positional, const nb::kwargs& named);

  /// A GPU that wrote to the host's memory would lose its context.
  void expect_reachable_scratch() const;
  /// Waits for the launch if an array's framework has no stream on which to order it.
  void finish() const;

  std::vector<Argument> arguments;
  LaunchOptions options;

 private:
  /// An array that only Python code can describe.
  struct Pending {
    std::size_t position;
    nb::handle array;
    bool has_stream = false;
  };

  bool take_option(std::string_view name, nb::handle value);
  void add(std::string_view name, nb::handle value);
  Argument convert(nb::handle value);
  void export_pending();
  std::string describe(std::size_t position) const;
  /// Runs `work`, and puts the argument's name in what it throws.
  template <typename Work>
  void on_argument(std::size_t position, Work work) const;

  const Kernel& kernel_;
  std::vector<Pending> pending_;
  std::vector<nb::object> capsules_;
  std::optional<Device> unordered_device_;
  bool knows_stream_ = false;
  bool was_given_stream_ = false;
  std::optional<bool> scratch_is_on_gpu_;
};

}  // namespace kiln::python
