#include "python/signatures.h"

#include <kiln/view_ops.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <ranges>

#include "python/call.h"
#include "runtime/launch/binding.h"
#include "runtime/launch/variant_source.h"
#include "runtime/launch/view_ops.h"
#include "runtime/support/fail.h"
#include "runtime/support/float_mode.h"
#include "runtime/support/overloaded.h"
#include "tools/commands/taped_kernel.h"

namespace kiln::python {
namespace {

using tools::Survey;

using namespace nb::literals;
using tools::LoadedKernel;

constexpr std::array<std::string_view, 5> kKindNames = {"in", "out", "inout", "scalar", "constant"};

nb::object object_of(const std::optional<Constant>& constant) {
  if (!constant) return nb::none();
  return std::visit(
      Overloaded{[](DType type) { return nb::cast(name_of(type)); }, [](auto number) { return nb::cast(number); }},
      *constant);
}

template <typename Items>
nb::tuple tuple_of(const Items& items) {
  nb::list list;
  for (const auto& item : items) list.append(item);
  return nb::tuple(list);
}

const std::string& name_read(const Signature& signature, const Input& input) {
  if (input.kind == Input::Kind::Size) return signature.sizes[input.index];
  if (input.kind == Input::Kind::Scalar) return signature.parameters[input.index].name;
  return signature.constants[input.index].name;
}

/// Each node of a formula, as `Parameter.formulas` shows it.
std::vector<nb::object> trees_of(const Formula& formula, const Signature& signature) {
  std::vector<nb::object> trees;
  for (const Formula::Node& node : formula.nodes) {
    if (node.kind == Formula::Node::Kind::Literal) {
      trees.push_back(is_float(node.type) ? nb::cast(to_double(node.type, node.literal))
                                          : nb::cast(static_cast<std::int64_t>(node.literal)));
    } else if (node.kind == Formula::Node::Kind::Input) {
      trees.push_back(nb::cast(name_read(signature, node.input)));
    } else {
      std::vector<nb::object> items = {nb::cast(name_of(node.op)), nb::cast(name_of(node.type))};
      for (int i = 0; i < arity_of(node.op); ++i) items.push_back(trees[node.operands[i]]);
      trees.push_back(tuple_of(items));
    }
  }
  return trees;
}

nb::tuple parameters(const LoadedKernel& self) {
  const Signature& signature = self.kernel.source()->signature();
  const nb::object make = nb::module_::import_("kiln._signatures").attr("Parameter");
  const std::vector<nb::object> trees = trees_of(signature.formula, signature);
  const std::size_t count = signature.parameters.size();
  std::vector<nb::object> all;
  for (const ParameterInfo& info : self.kernel.parameters()) {
    const std::size_t i = all.size();
    nb::list formulas;
    for (std::size_t axis = 0; axis < info.extents.size(); ++axis) {
      const Extent& extent = signature.parameters[i].extents[axis];
      formulas.append(extent.kind == Extent::Kind::Expression ? trees[extent.index] : nb::cast(extent.text));
    }
    const auto& fallback = i < count ? signature.parameters[i].fallback : signature.constants[i - count].fallback;
    all.push_back(make(info.name, kKindNames[static_cast<std::size_t>(info.kind)], info.type, tuple_of(info.extents),
                       info.optional, object_of(fallback), nb::tuple(formulas)));
  }
  return tuple_of(all);
}

nb::dict outputs(const LoadedKernel& self, const nb::args& positional, const nb::kwargs& named) {
  const Kernel kernel = self.kernel;
  const PythonCall call(kernel, positional, named);
  nb::dict all;
  for (const OutputShape& output : kernel.outputs(std::span<const Argument>(call.arguments)))
    all[output.name.c_str()] = Placeholder{placeholder({}, output.type, output.extents)};
  return all;
}

nb::dict constants(const LoadedKernel& self, const nb::args& positional, const nb::kwargs& named) {
  const Kernel kernel = self.kernel;
  const PythonCall call(kernel, positional, named);
  const DefaultFloatMode float_mode;
  const Signature& signature = kernel.source()->signature();
  const CheckedCall checked(signature, call.arguments, Demand::InputShapes);
  const auto values = kernel.source()->with_defaults({checked.constants.begin(), checked.constants.end()});
  nb::dict all;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i]) all[signature.constants[i].name.c_str()] = object_of(values[i]);
  }
  return all;
}

Survey survey_call(const LoadedKernel& self, const nb::args& positional, const nb::kwargs& named) {
  const LoadedKernel copy = self;  // NOLINT(performance-unnecessary-copy-initialization): `tune` may change `self`
  const PythonCall call(copy.kernel, positional, named);
  return without_gil([&](GilRelease&) { return tools::survey(copy, call.arguments, call.options); });
}

nb::tuple tape_size(const LoadedKernel& self, const nb::kwargs& named) {
  const LoadedKernel copy = self;  // NOLINT(performance-unnecessary-copy-initialization)
  const PythonCall call(copy.kernel, {}, named);
  const auto [size, words] = without_gil([&](GilRelease&) { return tools::tape_size(copy, call.arguments); });
  return nb::make_tuple(trees_of(size.formula, copy.kernel.source()->signature())[size.words], words);
}

nb::dict prices(const LoadedKernel& self, std::optional<int> gpu, const nb::kwargs& named) {
  const LoadedKernel copy = self;  // NOLINT(performance-unnecessary-copy-initialization)
  const PythonCall call(copy.kernel, {}, named);
  const auto found =
      without_gil([&](GilRelease&) { return tools::price_candidates(copy, call.arguments, call.options, gpu); });
  nb::dict all;
  for (const auto& [candidate, seconds] : found) all[tuple_of(candidate | std::views::transform(object_of))] = seconds;
  return all;
}

void construct(Placeholder* self, nb::handle type, const std::vector<std::int64_t>& shape) {
  new (self) Placeholder{placeholder({}, element_type_of(type), shape)};
}

}  // namespace

void define_signatures(nb::module_& module, nb::class_<LoadedKernel>& kernel) {
  nb::class_<Placeholder>(module, "Placeholder")
      .def("__init__", construct, "type"_a, "shape"_a)
      .def_prop_ro("type", [](const Placeholder& self) { return name_of(self.view.type); })
      .def_prop_ro("shape", [](const Placeholder& self) { return tuple_of(self.view.extents); })
      .def("__repr__", [](const Placeholder& self) {
        return fmt::format("<kiln.Placeholder {}{}>", name_of(self.view.type), dims_text(self.view.extents));
      });

  nb::class_<Survey>(module, "Survey").def_ro("filled", &Survey::filled).def_ro("has_dot", &Survey::has_dot);
  module.def("survey", survey_call);
  module.def("with_tape", tools::with_tape);
  module.def("tape_size", tape_size);
  module.def("price_candidates", prices, nb::arg(), nb::arg().none(), "named"_a);

  kernel.def_prop_ro("parameters", parameters)
      .def_prop_ro("sizes", [](const LoadedKernel& self) { return tuple_of(self.kernel.source()->signature().sizes); })
      .def("outputs", outputs)
      .def("constants", constants);
}

}  // namespace kiln::python
