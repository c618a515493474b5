#include "tools/commands/save.h"

#include "jit/kernel_source.h"
#include "runtime/store/records.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/files.h"

namespace kiln::tools {

std::vector<std::string> paths_of(const Program& program) {
  std::vector<std::string> paths;
  for (const SourceFile& file : program.files()) {
    if (!is_from_library(file)) paths.push_back(file.name);
  }
  return paths;
}

std::vector<std::string> paths_of(const std::string& program) {
  // What has no size is the library's, or a pipe that cannot be read again.
  const bool has_size = os::status(program).value_or(os::FileStatus{}).bytes != 0;
  return has_size && !store::is_bundle(program) ? paths_of(Program::load(program)) : std::vector{program};
}

void Outputs::add(const std::string& path, std::string bytes) {
  if (os::status(path).value_or(os::FileStatus{}).bytes != 0) {
    for (const std::string& input : inputs_) {
      if (os::is_same_file(path, input))
        fail("{} is this command's input {}, and would be lost; name another file", path, input);
    }
    if (path.ends_with(".kiln") || os::canonical(path).ends_with(".kiln"))
      fail("{} is a program, and would be lost; name another file", path);
  }
  for (const std::string& other : paths_) {
    if (os::is_same_file(path, other)) fail("two outputs would both be saved to {}", path);
  }
  transaction_.add(path, std::move(bytes));
  paths_.push_back(path);
}

}  // namespace kiln::tools
