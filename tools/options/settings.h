#pragma once

// The NAME=VALUE words of a command line, read against a kernel's signature.

#include <kiln/kernel.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "jit/kernel_source.h"
#include "tools/tensors/array.h"

namespace kiln::tools {

/// The text given for each name of a signature.
struct Settings {
  /// Throws `Error` for a name that the kernel lacks, or one that is given twice.
  Settings(const Signature& signature, const std::vector<std::string>& words);

  std::vector<std::optional<std::string>> constants;
  std::vector<std::optional<std::string>> sizes;
  std::vector<std::optional<std::string>> parameters;
};

/// By parameter. An optional tensor is absent unless a setting names it, but a gradient goes with its tensor.
std::vector<bool> presence_of(const Signature& signature, const std::optional<Program>& program,
                              const Settings& settings);

std::string name_in(const std::string& setting);
bool has_name(const Signature& signature, const std::string& name);

/// A type, `true`, `false`, an integer or a float, as `setting` is called in messages.
Argument parse_value(std::string_view text, std::string_view setting);
Argument argument_of(const Constant& constant);

/// The values that a kernel's shapes and types are made of, as far as they are known.
struct Dimensions {
  /// Reads the constants and the sizes that were given.
  Dimensions(const Signature& kernel, const Settings& settings);

  /// Fills in the constants that are still open as a launch would. `present` says which parameters are.
  /// `text` is called only for a default that uses other parameters, such as `U = T`.
  void settle_constants(const std::vector<bool>& present, const std::function<KernelSource()>& text);

  // These need settled constants.
  DType type_of(const Parameter& parameter) const;
  /// Sizes that are not known are taken as `unknown`; with none, they are an error.
  Shape shape_of(const Parameter& parameter, std::optional<std::int64_t> unknown = std::nullopt) const;

  const Signature& signature;
  std::vector<std::optional<Constant>> constants;
  std::vector<std::optional<std::int64_t>> sizes;
  std::vector<Argument> scalars;  ///< by `Signature::parameters`; empty unless given
};

}  // namespace kiln::tools
