// The extension module `kiln._kiln`. Its documentation is in kiln/_kiln.pyi.

#include <kiln/kiln.h>
#include <kiln/version.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "python/call.h"
#include "python/gil.h"
#include "python/pickling.h"
#include "python/signatures.h"
#include "python/warm_calls.h"
#include "python/warnings.h"
#include "python/xla_handler.h"
#include "runtime/support/fail.h"
#include "runtime/support/log.h"
#include "runtime/support/os/files.h"
#include "tools/command.h"
#include "tools/commands/doctor.h"

namespace kiln::python {
namespace {

using namespace nb::literals;
using tools::LoadedKernel;

struct PythonJit {
  Jit jit;
  JitOptions options;  ///< as they were given, since a pickle goes to another environment
};

std::string text_of_path(nb::handle path) {
  if (path.is_none()) return {};
  const nb::bytes bytes(surviving_shutdown([&] { return nb::module_::import_("os").attr("fsencode")(path); }));
  return {bytes.c_str(), bytes.size()};
}

Mode mode_named(std::string_view name) {
  const auto found = std::ranges::find(kModeNames, name) - kModeNames.begin();
  if (found < std::ssize(kModeNames)) return static_cast<Mode>(found);
  fail("`mode` is 'native', 'interpret' or 'simulate', and not '{}'", name);
}

/// As `without_gil`, and then issues the warnings that arose, even if `work` has failed.
template <typename Work>
auto in_kiln(const Work& work) {
  try {
    auto result = without_gil(work);
    issue_warnings();
    return result;
  } catch (const Error&) {
    issue_warnings();
    throw;
  }
}

// These copy the kernel, since another thread may tune the original once the GIL is released.

void run(const LoadedKernel& self, const nb::args& positional, const nb::kwargs& named) {
  launch(self.kernel, positional, named);
}

std::size_t prepare(const LoadedKernel& self, const nb::args& positional, const nb::kwargs& named) {
  const Kernel kernel = self.kernel;
  const PythonCall call(kernel, positional, named);
  return in_kiln([&](GilRelease&) { return kernel.prepare(std::span<const Argument>(call.arguments), call.options); });
}

std::string explain(const LoadedKernel& self, const nb::args& positional, const nb::kwargs& named) {
  const LoadedKernel copy = self;  // NOLINT(performance-unnecessary-copy-initialization)
  const PythonCall call(copy.kernel, positional, named);
  return in_kiln([&](GilRelease&) { return explain_call(copy, call.arguments, call.options); });
}

LoadedKernel specialize(LoadedKernel self, const nb::kwargs& named) {
  for (const auto [name, value] : named) {
    const auto parameter = nb::cast<std::string>(name);
    const auto text = nb::cast<std::string>(nb::module_::import_("kiln._frameworks").attr("source_text")(value));
    self = in_kiln([&](GilRelease&) { return tools::specialize(self, parameter, text); });
  }
  return self;
}

LoadedKernel gradient_kernel(LoadedKernel self) {
  return in_kiln([&](GilRelease&) { return tools::gradient(self); });
}

TuneResult tune(const PythonJit& self, LoadedKernel& kernel, const nb::args& positional, int trials,
                nb::handle progress, const nb::kwargs& named) {
  Kernel tuned = kernel.kernel;
  const PythonCall call(tuned, positional, named);
  TuneResult result = in_kiln([&](GilRelease& released) {
    const auto report = [&](int done, int total) {
      if (!progress.is_none()) released.with_gil([&] { progress(done, total); });
    };
    return self.jit.tune(tuned, call.arguments, {.launch = call.options, .trials = trials, .progress = report});
  });
  kernel.kernel = tuned;
  return result;
}

LoadedKernel load(const PythonJit& self, nb::handle program, std::string_view kernel) {
  const auto from = [&](const Bundle& bundle) {
    return LoadedKernel{self.jit.load(bundle, kernel), self.options, bundle};
  };
  if (nb::isinstance<Bundle>(program)) return from(nb::cast<const Bundle&>(program));
  const std::string path = text_of_path(program);
  return in_kiln([&](GilRelease&) {
    return store::is_bundle(path) ? from(Bundle(path)) : LoadedKernel{self.jit.load(path, kernel), self.options};
  });
}

LoadedKernel compile(const PythonJit& self, std::string_view source, std::string_view kernel) {
  return {in_kiln([&](GilRelease&) { return self.jit.compile(source, kernel); }), self.options};
}

LoadedKernel kernel_from_files(const PythonJit& jit, const nb::list& files, std::string_view kernel) {
  return tools::kernel_from_files(jit.options, files_in(files), kernel);
}

void construct(PythonJit* self, const std::string& arch, std::string_view mode, nb::handle cache_dir,
               std::uint64_t cache_size, const std::string& cache_url, bool no_cache, bool trust_cache, bool strict,
               nb::handle record, bool line_info, const std::string& schedule) {
  const JitOptions options{
      arch,        mode_named(mode), os::fixed_path(text_of_path(cache_dir)), cache_size, cache_url, no_cache,
      trust_cache, strict,           os::fixed_path(text_of_path(record)),    schedule,   line_info};
  new (self) PythonJit{Jit(options), options};
  issue_warnings();
}

void define_kernels(nb::module_& module) {
  nb::class_<LoadedKernel> kernel(module, "Kernel");
  define_signatures(module, kernel);
  kernel.def_prop_ro("name", [](const LoadedKernel& self) { return self.kernel.name(); })
      .def("__call__", run)
      .def("prepare", prepare)
      .def("explain", explain)
      .def("specialize", specialize)
      .def("gradient", gradient_kernel)
      .def("__reduce__", reduce)
      .def("__copy__", [](const LoadedKernel& self) { return self; })
      .def("__deepcopy__", [](const LoadedKernel& self, nb::handle /*memo*/) { return self; })
      .def("__repr__", [](const LoadedKernel& self) { return fmt::format("<kiln.Kernel {}>", self.kernel.name()); });

  nb::class_<Bundle>(module, "Bundle")
      .def(
          "__init__", [](Bundle* bundle, nb::handle path) { new (bundle) Bundle(text_of_path(path)); }, "path"_a)
      .def_static(
          "from_bytes", [](const nb::bytes& data) { return Bundle::from_bytes({data.c_str(), data.size()}); }, "data"_a)
      .def_prop_ro("kernel_names", &Bundle::kernel_names)
      .def(
          "kernel",
          [](const Bundle& bundle, std::string_view name) { return LoadedKernel{bundle.kernel(name), {}, bundle}; },
          "name"_a = "");
}

void define_jit(nb::module_& module) {
  nb::class_<TuneResult>(module, "TuneResult")
      .def_ro("choice", &TuneResult::choice)
      .def_ro("seconds", &TuneResult::seconds)
      .def_ro("seconds_before", &TuneResult::seconds_before)
      .def_ro("timed", &TuneResult::timed)
      .def_ro("dropped", &TuneResult::dropped);

  nb::class_<PythonJit>(module, "Jit")
      .def("__init__", construct, "arch"_a = "", nb::kw_only(), "mode"_a = "native", "cache_dir"_a.none() = nb::none(),
           "cache_size"_a = 0, "cache_url"_a = "", "no_cache"_a = false, "trust_cache"_a = false, "strict"_a = false,
           "record"_a.none() = nb::none(), "line_info"_a = false, "schedule"_a = "")
      .def("load", load, "program"_a, "kernel"_a = "")
      .def("compile", compile, "source"_a, "kernel"_a = "")
      .def("tune", tune, "kernel"_a, "arguments"_a, "trials"_a = TuneOptions().trials, "progress"_a.none() = nb::none(),
           "named"_a)
      .def_prop_ro("target", [](const PythonJit& self) { return self.jit.target(); })
      .def_prop_ro("compiled", [](const PythonJit& self) { return self.jit.statistics().compiled; })
      .def_prop_ro("recalled", [](const PythonJit& self) { return self.jit.statistics().recalled; });
}

std::optional<tools::Finding> check_torch(const DeviceInfo& device) {
  const nb::object found = nb::module_::import_("kiln._doctor").attr("check_torch")(device.name, device.arch);
  if (found.is_none()) return std::nullopt;
  return tools::Finding{nb::cast<std::string>(found[0]), nb::cast<std::string>(found[1]), nb::cast<bool>(found[2])};
}

int run_command(const nb::list& words) {
  tools::set_framework_check(check_torch);
  std::vector<std::string> arguments;
  for (const nb::handle word : words) arguments.push_back(text_of_path(word));
  const WarningHandler handler = redirect_warnings(nullptr);  // The command prints its own.
  const int status = tools::run_command(std::move(arguments),
                                        {text_of_path(nb::module_::import_("sys").attr("executable")), "-m", "kiln"});
  redirect_warnings(handler);
  return status;
}

}  // namespace
}  // namespace kiln::python

NB_MODULE(_kiln, module) {  // NOLINT: nanobind's macro
  namespace nb = nanobind;
  nb::set_leak_warnings(false);  // Frameworks keep operators, and so kernels, past the interpreter's end.
  module.attr("__version__") = KILN_VERSION;
  const nb::exception<kiln::Error> error(module, "Error", PyExc_RuntimeError);
  const nb::exception<kiln::InternalError> internal_error(module, "InternalError", PyExc_RuntimeError);
  kiln::python::define_warnings(module);
  kiln::python::define_kernels(module);
  kiln::python::define_warm_calls(module);
  kiln::python::define_jit(module);
  kiln::python::define_xla_handler(module);
  module.def("synchronize", kiln::python::synchronize_with, nb::arg("array"), nb::arg("stream").none() = nb::none());
  module.def("kernel_from_files", kiln::python::kernel_from_files);
  module.def("run_command", kiln::python::run_command);
}
