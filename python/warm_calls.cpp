#include "python/warm_calls.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <unordered_map>

#include "3rdparty/dlpack_api.h"
#include "python/call.h"
#include "python/torch_tensors.h"
#include "runtime/support/hash_words.h"
#include "tools/commands/loaded_kernel.h"

namespace kiln::python {
namespace {

constexpr std::size_t kMostCalls = 512;

Bits identity_of(PyObject* object) { return reinterpret_cast<std::uintptr_t>(object); }

/// All that decides what a call does, as words: all but where its tensors lie and the values of most scalars.
using Form = std::vector<Bits>;

struct FormHash {
  std::size_t operator()(const Form& form) const { return hash_words(form); }
};

struct Recipe {
  nb::object kernel;
  std::vector<nb::object> makers;  ///< Each gives an output.
  std::vector<int> places;         ///< of each argument among the call's values and then its outputs; -1 for `None`
  nb::kwargs settings;
  nb::object guard;  ///< Unless it is `None`, it must still give `expected`.
  nb::object expected;
  std::vector<nb::object> held;  ///< The form has their addresses, which nothing else must come to have.
};

struct Tensor {
  nb::handle array;
  std::uintptr_t address;
};

class WarmCalls {
 public:
  explicit WarmCalls(nb::tuple array_classes)
      : classes_(std::move(array_classes)), table_(exchange_table_of(classes_[0])) {}

  nb::object run(const nb::dict& call) {
    const auto found = describe(call) ? recipes_.find(form_) : recipes_.end();
    if (found == recipes_.end()) return nb::none();
    const std::shared_ptr<const Recipe> recipe = found->second;  // Other threads may run from here on.
    const std::vector<Tensor> tensors = tensors_;
    std::vector<nb::handle> values;
    values.reserve(call.size() + recipe->makers.size());
    for (const auto [name, value] : call) values.push_back(value);

    nb::list outputs;
    const bool is_current = surviving_shutdown([&] {
      if (!recipe->guard.is_none() && !recipe->guard().is(recipe->expected)) return false;
      if (!std::ranges::all_of(tensors, [](const Tensor& one) { return is_value_in_memory(one.array, one.address); }))
        return false;
      for (const nb::object& make : recipe->makers) {
        const nb::object output = make();
        outputs.append(output);
        values.push_back(output);
      }
      return true;
    });
    if (!is_current) return nb::none();

    const auto arguments = nb::steal<nb::args>(PyTuple_New(std::ssize(recipe->places)));
    if (!arguments.is_valid()) nb::raise_python_error();
    for (Py_ssize_t i = 0; const int place : recipe->places)
      PyTuple_SetItem(arguments.ptr(), i++, Py_NewRef(place < 0 ? Py_None : values.at(place).ptr()));
    launch(nb::cast<const tools::LoadedKernel&>(recipe->kernel).kernel, arguments, recipe->settings, TorchChecks::Done);
    return outputs;
  }

  void remember(const nb::dict& call, nb::set free_scalars, nb::object kernel, std::vector<nb::object> makers,
                std::vector<int> places, const nb::dict& settings, const nb::object& guard) {
    free_scalars_ = std::move(free_scalars);
    Recipe recipe{std::move(kernel),
                  std::move(makers),
                  std::move(places),
                  nb::borrow<nb::kwargs>(settings),
                  guard,
                  guard.is_none() ? guard : guard()};
    for (const auto [name, value] : call) {
      recipe.held.push_back(nb::borrow(name));
      if (is_array(value)) continue;
      if (nb::hasattr(value, "__dlpack__")) return;  // of another class
      recipe.held.push_back(nb::borrow(value));
    }
    if (recipes_.size() >= kMostCalls) forget();
    if (describe(call)) std::exchange(recipes_[form_], std::make_shared<const Recipe>(std::move(recipe)));
  }

  void forget() { std::exchange(recipes_, {}); }

 private:
  bool is_array(nb::handle value) const {
    for (const nb::handle one : classes_) {
      if (value.type().is(one)) return true;
    }
    return false;
  }

  /// Sets `form_` and `tensors_`. False if the call has none.
  bool describe(const nb::dict& call) {
    if (table_ == nullptr) return false;
    form_.clear();
    tensors_.clear();
    for (const auto [name, value] : call) {
      form_.push_back(identity_of(name.ptr()));
      form_.push_back(identity_of(value.type().ptr()));
      if (!(is_array(value) ? describe_array(value) : describe_other(name, value))) {
        PyErr_Clear();  // The operator meets the same fault, and names it.
        return false;
      }
    }
    return true;
  }

  bool describe_array(nb::handle array) {
    dlpack::Tensor tensor{};
    if (table_->describe(array.ptr(), &tensor) != 0) return false;
    tensors_.push_back({array, reinterpret_cast<std::uintptr_t>(tensor.data) + tensor.byte_offset});
    form_.push_back(std::bit_cast<Bits>(tensor.device));
    form_.push_back(Bits{std::bit_cast<std::uint32_t>(tensor.dtype)} << 32 | static_cast<Bits>(tensor.ndim));
    form_.insert(form_.end(), tensor.shape, tensor.shape + tensor.ndim);
    if (tensor.strides != nullptr) form_.insert(form_.end(), tensor.strides, tensor.strides + tensor.ndim);
    return tensor.strides != nullptr || tensor.ndim == 0;
  }

  bool describe_other(nb::handle name, nb::handle value) {
    const bool is_integer = PyLong_CheckExact(value.ptr());
    if (!is_integer && !PyFloat_CheckExact(value.ptr())) {
      form_.push_back(identity_of(value.ptr()));
    } else if (!free_scalars_.contains(name)) {
      form_.push_back(is_integer ? static_cast<Bits>(PyLong_AsLongLong(value.ptr()))
                                 : std::bit_cast<Bits>(PyFloat_AsDouble(value.ptr())));
    }
    return PyErr_Occurred() == nullptr;
  }

  nb::tuple classes_;
  nb::set free_scalars_;
  const dlpack::ExchangeTable* table_;
  // These two are kept for their memory, and guarded by the GIL.
  Form form_;
  std::vector<Tensor> tensors_;
  std::unordered_map<Form, std::shared_ptr<const Recipe>, FormHash> recipes_;
};

}  // namespace

void define_warm_calls(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<WarmCalls>(module, "WarmCalls")
      .def(nb::init<nb::tuple>())
      .def("run", &WarmCalls::run)
      .def("remember", &WarmCalls::remember, "call"_a, "free_scalars"_a, "kernel"_a, "makers"_a, "places"_a,
           "settings"_a, "guard"_a.none())
      .def("forget", &WarmCalls::forget);
}

}  // namespace kiln::python
