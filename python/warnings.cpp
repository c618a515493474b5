#include "python/warnings.h"

#include <atomic>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "python/gil.h"
#include "runtime/support/immortal.h"
#include "runtime/support/log.h"

namespace kiln::python {
namespace {

namespace nb = nanobind;

struct Waiting {
  os::Mutex mutex;
  std::vector<std::string> messages;
  std::atomic<bool> has_any = false;
};

Waiting& waiting() {
  return immortal([] { return Waiting(); });
}

void keep(std::string_view message) {
  const std::scoped_lock lock(waiting().mutex);
  waiting().messages.emplace_back(message);
  waiting().has_any = true;
}

std::vector<std::string> take_all() {
  const std::scoped_lock lock(waiting().mutex);
  waiting().has_any = false;
  return std::exchange(waiting().messages, {});
}

PyObject* category = nullptr;

}  // namespace

void define_warnings(nb::module_& module) {
  category = PyErr_NewException("kiln.KilnWarning", PyExc_UserWarning, nullptr);
  module.attr("KilnWarning") = nb::handle(category);
  redirect_warnings(keep);
}

void issue_warnings() {
  if (!waiting().has_any) return;
  for (const std::string& message : take_all()) {
    // Through `%s`, a path that is not UTF-8 is no error.
    const auto warn = [&] { return PyErr_WarnFormat(category, 1, "%s", message.c_str()); };
    if (surviving_shutdown(warn) != 0) nb::raise_python_error();
  }
}

}  // namespace kiln::python
