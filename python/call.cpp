#include "python/call.h"

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <unordered_map>

#include "python/gil.h"
#include "python/torch_tensors.h"
#include "python/warnings.h"
#include "runtime/launch/variant_source.h"
#include "runtime/support/fail.h"
#include "runtime/types/dtype.h"

namespace kiln::python {
namespace {

/// What only Python knows of each framework.
nb::handle frameworks() {
  static PyObject* module = nullptr;  // Guarded by the GIL. A static's own guard could deadlock with it.
  if (module == nullptr) module = nb::module_::import_("kiln._frameworks").release().ptr();
  return module;
}

struct ArrayClass {
  const dlpack::ExchangeTable* table = nullptr;
  bool is_torch = false;
};

/// Nothing if `type` is not that of an array.
std::optional<ArrayClass> array_class_of(nb::handle type) {
  static auto& known = *new std::unordered_map<PyObject*, ArrayClass>;
  if (const auto found = known.find(type.ptr()); found != known.end()) return found->second;
  const dlpack::ExchangeTable* table = exchange_table_of(type);
  if (table == nullptr && !nb::hasattr(type, "__dlpack__")) return std::nullopt;
  const bool is_torch = nb::cast<bool>(frameworks().attr("is_torch_class")(type));
  return known[type.inc_ref().ptr()] = {table, is_torch};
}

/// The capsule is left unconsumed, so that it frees its tensor itself.
View view_in(nb::handle capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor") != 0)
    return view(*static_cast<const dlpack::Tensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor")));
  const auto* managed =
      static_cast<const dlpack::VersionedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
  if (managed == nullptr) nb::raise_python_error();
  if (managed->version.major != dlpack::kMajorVersion) fail("it uses DLPack {}", managed->version.major);
  View result = view(managed->tensor);
  if (is_packed(result.type) && (managed->flags & dlpack::kPadded) != 0)
    fail("its 4-bit elements have a byte each, and must be packed");
  result.writable = (managed->flags & dlpack::kReadOnly) == 0;
  return result;
}

Argument integer_of(nb::handle value) {
  if (std::int64_t number = 0; nb::try_cast(value, number)) return number;
  if (std::uint64_t number = 0; nb::try_cast(value, number)) return number;
  fail("it does not fit in 64 bits");
}

DType type_named(std::string_view name) {
  if (const std::optional<DType> type = parse_dtype(name)) return *type;
  fail("'{}' is not the name of a type, such as 'f32' or 'bf16'", name);
}

void* address_of(nb::handle integer) { return reinterpret_cast<void*>(nb::cast<std::uintptr_t>(integer)); }

}  // namespace

const dlpack::ExchangeTable* exchange_table_of(nb::handle type) {
  constexpr const char* capsule_name = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), capsule_name) == 0) return nullptr;
  const auto* table = static_cast<const dlpack::ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), capsule_name));
  while (table != nullptr && table->version.major != dlpack::kMajorVersion) table = table->older;
  return table != nullptr && table->describe != nullptr ? table : nullptr;
}

DType element_type_of(nb::handle type) {
  const nb::object name = nb::isinstance<nb::str>(type) ? nb::borrow(type) : frameworks().attr("plain_value")(type);
  return type_named(nb::str(name).c_str());
}

template <typename Work>
void PythonCall::on_argument(std::size_t position, Work work) const {
  try {
    surviving_shutdown(work);
  } catch (const Error& error) {
    fail("{}: {}", describe(position), error.what());
  } catch (nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    std::string message = fmt::format("{}: {}", describe(position), nb::str(error.value()).c_str());
    message.resize(std::min(message.find('\n'), message.size()));  // PyTorch adds its C++ stack.
    nb::raise_from(error, PyExc_TypeError, "%s", message.c_str());
  }
}

PythonCall::PythonCall(const Kernel& kernel, const nb::args& positional, const nb::kwargs& named, TorchChecks checks)
    : kernel_(kernel), checks_(checks) {
  arguments.reserve(positional.size() + named.size());
  for (const nb::handle value : positional) add({}, value);
  for (const auto [key, value] : named) {
    const auto name = nb::cast<std::string_view>(key);
    if (!surviving_shutdown([&, option = value] { return take_option(name, option); })) add(name, value);
  }
  if (!pending_.empty()) export_pending();
}

void PythonCall::expect_launchable() const {
  if (has_torch_tensors_) surviving_shutdown([this] { expect_no_tracer(kernel_.name()); });
  expect_scratch_with_tensors();
}

void PythonCall::obtain_scratch(GilRelease& released) {
  if (!make_scratch_) return;
  LaunchOptions asking = options;
  asking.scratch = &asking;  // Told of any, `prepare` sets none aside in Kiln's own pool.
  const std::size_t bytes = kernel_.prepare(std::span<const Argument>(arguments), asking);
  if (bytes == 0) return;
  released.with_gil([&] { take_scratch(make_scratch_(bytes)); });
  expect_scratch_with_tensors();
}

void PythonCall::take_scratch(nb::handle array) {
  const nb::object range = frameworks().attr("scratch_range")(array);
  options.scratch = address_of(range[0]);
  options.scratch_bytes = nb::cast<std::size_t>(range[1]);
  scratch_is_on_gpu_ = nb::cast<bool>(range[2]);
  scratch_ = nb::borrow(array);
}

void PythonCall::expect_scratch_with_tensors() const {
  if (!scratch_is_on_gpu_) return;
  for (const Argument& argument : arguments) {
    const auto* tensor = std::get_if<View>(&argument.value);
    if (tensor != nullptr && (tensor->device.kind != DeviceKind::Cpu) != *scratch_is_on_gpu_)
      fail("`scratch` must be on the device of the tensors");
  }
}

void PythonCall::finish() const {
  if (unordered_device_ && !was_given_stream_) synchronize(*unordered_device_, options.stream);
}

void PythonCall::mark_written() const {
  if (written_count_ == 0) return;
  const auto tensors = nb::steal<nb::tuple>(PyTuple_New(static_cast<Py_ssize_t>(written_count_)));
  if (!tensors.is_valid()) nb::raise_python_error();
  for (std::size_t i = 0; i < written_count_; ++i) {
    PyTuple_SetItem(tensors.ptr(), static_cast<Py_ssize_t>(i), Py_NewRef(written_[i]));
  }
  surviving_shutdown([&] { bump_versions(tensors); });
}

// A kernel's own parameters hide these.
bool PythonCall::take_option(std::string_view name, nb::handle value) {
  bool* const flag = name == "tf32"              ? &options.tf32
                     : name == "debug"           ? &options.debug
                     : name == "batch_invariant" ? &options.batch_invariant
                                                 : nullptr;
  if (flag == nullptr && name != "stream" && name != "threads" && name != "scratch") return false;
  const Signature& signature = kernel_.source()->signature();
  if (std::ranges::count(signature.parameters, name, &Parameter::name) != 0 ||
      std::ranges::count(signature.constants, name, &ConstantParameter::name) != 0) {
    return false;
  }
  if (value.is_none()) return true;
  if (name == "stream") {
    options.stream = address_of(frameworks().attr("stream_handle")(value));
    knows_stream_ = was_given_stream_ = true;
  } else if (name == "scratch" && PyCallable_Check(value.ptr()) != 0) {
    make_scratch_ = value;
  } else if (name == "scratch") {
    take_scratch(value);
  } else if (name == "threads") {
    if (!nb::try_cast(value, options.threads)) throw nb::type_error("`threads` must be an integer");
  } else {
    *flag = static_cast<bool>(nb::bool_(value));
  }
  return true;
}

void PythonCall::add(std::string_view name, nb::handle value) {
  arguments.emplace_back().name = name;
  on_argument(arguments.size() - 1, [&] { arguments.back().value = convert(value).value; });
}

Argument PythonCall::convert(nb::handle value) {
  if (value.is_none()) return absent;
  if (PyBool_Check(value.ptr())) return value.ptr() == Py_True;
  if (PyLong_Check(value.ptr())) return integer_of(value);
  if (PyFloat_CheckExact(value.ptr())) return nb::cast<double>(value);
  if (PyUnicode_Check(value.ptr())) return type_named(nb::cast<std::string_view>(value));

  const std::optional<ArrayClass> array_class = array_class_of(value.type());
  if (!array_class && nb::isinstance<Placeholder>(value)) return nb::cast<const Placeholder&>(value).view;
  if (!array_class) return convert(frameworks().attr("plain_value")(value));
  const dlpack::ExchangeTable* table = array_class->table;
  const bool is_torch = array_class->is_torch && checks_ == TorchChecks::Needed;
  if (is_torch) note_torch_tensor(value);
  if (table != nullptr) {
    dlpack::Tensor tensor{};
    if (table->describe(value.ptr(), &tensor) != 0) nb::raise_python_error();
    const View result = view(tensor);
    if (is_torch) expect_value_in_memory(value, result);
    if (result.device.kind != DeviceKind::Cpu && !std::exchange(knows_stream_, true) &&
        table->current_stream(tensor.device.device_type, tensor.device.device_id, &options.stream) != 0) {
      nb::raise_python_error();
    }
    return result;
  }
  pending_.push_back({arguments.size() - 1, value, is_torch});
  return absent;
}

void PythonCall::note_torch_tensor(nb::handle tensor) {
  has_torch_tensors_ = true;
  const Parameter* parameter = parameter_at(arguments.size() - 1);
  if (parameter != nullptr && parameter->access != Access::In && written_count_ < written_.size()) {
    written_[written_count_++] = tensor.ptr();
  }
}

// An array is told the stream on which it will be used, so that must be settled first.
void PythonCall::export_pending() {
  for (Pending& pending : pending_) {
    on_argument(pending.position, [&] {
      const nb::object stream = frameworks().attr("current_stream")(pending.array);
      pending.has_stream = !stream.is_none();
      if (pending.has_stream && !std::exchange(knows_stream_, true)) options.stream = address_of(stream);
    });
  }
  const auto stream = reinterpret_cast<std::uintptr_t>(options.stream);
  for (const Pending& pending : pending_) {
    on_argument(pending.position, [&] {
      const nb::object& exported = capsules_.emplace_back(frameworks().attr("export")(pending.array, stream));
      View tensor = view_in(exported[0]);
      if (!exported[1].is_none()) tensor.type = type_named(nb::cast<std::string_view>(exported[1]));
      if (!exported[2].is_none()) tensor.writable = nb::cast<bool>(exported[2]);
      if (pending.is_torch) expect_value_in_memory(pending.array, tensor);
      arguments[pending.position].value = tensor;
      if (tensor.device.kind != DeviceKind::Cpu && !pending.has_stream) unordered_device_ = tensor.device;
    });
  }
}

const Parameter* PythonCall::parameter_at(std::size_t position) const {
  const std::vector<Parameter>& parameters = kernel_.source()->signature().parameters;
  if (const std::string_view name = arguments[position].name; !name.empty()) {
    position = static_cast<std::size_t>(std::ranges::find(parameters, name, &Parameter::name) - parameters.begin());
  }
  return position < parameters.size() ? &parameters[position] : nullptr;
}

std::string PythonCall::describe(std::size_t position) const {
  const Parameter* parameter = parameter_at(position);
  const std::string_view name = parameter != nullptr ? parameter->name : arguments[position].name;
  return name.empty() ? fmt::format("{}: argument {}", kernel_.name(), position + 1)
                      : fmt::format("{}: argument `{}`", kernel_.name(), name);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): another thread may tune the original once the GIL is released
void launch(Kernel kernel, const nb::args& positional, const nb::kwargs& named, TorchChecks checks) {
  PythonCall call(kernel, positional, named, checks);
  call.expect_launchable();
  try {
    without_gil([&](GilRelease& released) {
      call.obtain_scratch(released);
      kernel.launch(call.arguments, call.options);
      call.finish();
    });
  } catch (const Error&) {
    issue_warnings();
    throw;
  }
  call.mark_written();
  issue_warnings();
}

void synchronize_with(nb::handle array, nb::handle stream) {
  const auto [device, handle] = surviving_shutdown([&] {
    const nb::object place = frameworks().attr("place_of")(array, stream);
    return std::pair(detail::device_from_dlpack(nb::cast<int>(place[0]), nb::cast<int>(place[1])),
                     address_of(place[2]));
  });
  without_gil([device = device, handle = handle](GilRelease&) { synchronize(device, handle); });
}

}  // namespace kiln::python
