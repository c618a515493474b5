#pragma once

#include <string>
#include <vector>

#include "frontend/program.h"
#include "runtime/support/os/transaction.h"

namespace kiln::tools {

/// The files that a program was read from: its own and its imports', but not the library's.
std::vector<std::string> paths_of(const Program& program);

/// The same for `PROGRAM` as a command line gives it, which may be a bundle.
std::vector<std::string> paths_of(const std::string& program);

/// The files that one command writes. None changes until `commit`, nor unless all can be written.
class Outputs {
 public:
  /// `inputs` are the command's programs and manifests.
  explicit Outputs(std::vector<std::string> inputs) : inputs_(std::move(inputs)) {}

  /// Refuses to replace an input, another output or any program.
  void add(const std::string& path, std::string bytes);
  void commit() { transaction_.commit(); }

 private:
  std::vector<std::string> inputs_;
  std::vector<std::string> paths_;
  os::FileTransaction transaction_;
};

}  // namespace kiln::tools
