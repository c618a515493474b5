#include "python/torch_tensors.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "runtime/support/fail.h"

namespace kiln::python {
namespace {

namespace nb = nanobind;

struct Functions {
  nb::handle is_negated;
  nb::handle is_negated_keeping_gil;
  nb::handle bump_versions;
  nb::handle is_tracing;
  std::array<nb::handle, 3> signs_of_tracing;  ///< Each is quick, and any tracer makes one of them true.
  unsigned long main_thread = 0;
};

// Looking them up by name would cost more than calling them.
const Functions& functions() {
  static Functions found;  // Guarded by the GIL.
  if (!found.is_negated) {
    const nb::handle all = nb::module_::import_("kiln._frameworks").attr("torch_functions")().release();
    const nb::object main_thread = nb::module_::import_("threading").attr("main_thread")();
    found = {all[0].ptr(),
             all[1].ptr(),
             all[2].ptr(),
             all[3].ptr(),
             {all[4].ptr(), all[5].ptr(), all[6].ptr()},
             nb::cast<unsigned long>(main_thread.attr("ident"))};
  }
  return found;
}

/// The quicker way releases the GIL, and PyTorch aborts if a daemon thread takes it back while Python shuts down.
bool is_negated(nb::handle tensor) {
  const Functions& torch = functions();
  const bool may_release_gil = PyThread_get_thread_ident() == torch.main_thread;
  return (may_release_gil ? torch.is_negated : torch.is_negated_keeping_gil)(tensor).ptr() == Py_True;
}

/// Functional tensors and lazy zeros have no memory, and give their offset from a null pointer as an address.
bool lacks_memory(nb::handle tensor, std::uintptr_t address) {
  constexpr std::uint64_t past_any_offset = std::uint64_t{1} << 40;
  if (address >= past_any_offset) return false;
  const auto ask = [&](const char* method) { return nb::cast<std::uint64_t>(tensor.attr(method)()); };
  const std::uint64_t offset = ask("storage_offset");
  return address == (offset == 0 ? 0 : offset * ask("element_size")) && ask("numel") != 0;
}

}  // namespace

void expect_value_in_memory(nb::handle tensor, const View& memory) {
  if (is_negated(tensor)) fail("it is lazily negated; call `resolve_neg()` on it");
  if (lacks_memory(tensor, reinterpret_cast<std::uintptr_t>(memory.data)))
    fail("it has no memory; use `kiln.torch.operator`, or a `torch.library.custom_op`");
}

bool is_value_in_memory(nb::handle tensor, std::uintptr_t address) {
  return functions().is_negated(tensor).ptr() != Py_True && !lacks_memory(tensor, address);
}

void expect_no_tracer(std::string_view kernel) {
  const auto holds = [](nb::handle function) { return PyObject_IsTrue(function().ptr()) == 1; };
  if (std::ranges::none_of(functions().signs_of_tracing, holds) || !holds(functions().is_tracing)) return;
  fail("{}: PyTorch's tracers cannot see a bare Kernel; use `kiln.torch.operator`, or a `torch.library.custom_op`",
       kernel);
}

void bump_versions(const nb::tuple& tensors) { functions().bump_versions(tensors); }

}  // namespace kiln::python
