#pragma once

#include <string>
#include <string_view>

#include "frontend/program.h"

namespace kiln {

class Bundle;

/// One kernel of a program.
struct Definition {
  /// `kernel` may be empty if the program has only one.
  Definition(Program text, std::string_view kernel);

  const std::string& name() const { return signature.name; }
  /// For those that have no back end to choose one.
  ir::Kernel first_candidate(const Variant& variant) const;
  /// The same before any pass, so that the interpreter shares no mistake with the code that it checks.
  ir::Kernel reference(const Variant& variant) const;

  Program program;
  Signature signature;
  std::string digest;  ///< of the kernel's name and of every file's text, but not of where the files are
};

/// From the text that a bundle carries. Throws `Error` if it was left out.
Definition definition_in(const Bundle& bundle, std::string_view kernel);

}  // namespace kiln
