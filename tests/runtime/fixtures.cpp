#include "tests/runtime/fixtures.h"

#include <random>

#include "runtime/support/os/files.h"

namespace kiln::test {
namespace {

void remove_tree(const std::string& path) {
  if (os::remove(path)) return;
  for (const std::string& name : os::list_folder(path)) remove_tree(os::join(path, name));
  os::remove(path);
}

}  // namespace

TemporaryFolder::TemporaryFolder()
    : path_(os::join(os::temporary_folder(), "kiln-test-" + std::to_string(std::random_device()()))) {
  os::make_folders(path_);
  path_ = os::canonical(path_);
}

TemporaryFolder::~TemporaryFolder() { remove_tree(path_); }

std::string TemporaryFolder::operator/(std::string_view name) const { return os::join(path_, name); }

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(no error)";
}

}  // namespace kiln::test
