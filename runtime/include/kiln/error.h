#pragma once

#include <stdexcept>

namespace kiln {

/// A mistake of the caller's, or a limit of the machine. The message names the cause and, where there is one, the
/// remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A bug in Kiln.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

}  // namespace kiln
