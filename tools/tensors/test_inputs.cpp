#include "tools/tensors/test_inputs.h"

#include "compiler/interpreter/interpret.h"
#include "runtime/store/describe.h"
#include "runtime/support/fail.h"

namespace kiln::tools {
namespace {

std::string argument_for(const std::string& name, const std::string& function, const Dimensions& dimensions) {
  if (name == "x") return "tensor[part]";
  if (name == "position") return "index(part)";
  if (name == "count") return "count";
  const Signature& signature = dimensions.signature;
  for (std::size_t i = 0; i < signature.sizes.size(); ++i) {
    if (signature.sizes[i] == name) return fmt::format("i64({})", dimensions.sizes[i].value_or(0));
  }
  for (std::size_t i = 0; i < signature.constants.size(); ++i) {
    const std::optional<Constant>& constant = dimensions.constants[i];
    if (signature.constants[i].name == name && constant && std::holds_alternative<std::int64_t>(*constant))
      return fmt::format("i64({})", std::get<std::int64_t>(*constant));
  }
  fail("the parameter `{}` of `{}` is not `x`, `position`, `count` or a size of `{}`", name, function, signature.name);
}

}  // namespace

void suit_to_kernel(Array& array, const Parameter& parameter, const Program& program, const Dimensions& dimensions) {
  const std::string function = "test_input_" + parameter.name;
  std::optional<std::vector<std::string>> arguments = program.parameters_of(function);
  if (!arguments) return;
  for (std::string& argument : *arguments) argument = argument_for(argument, function, dimensions);
  std::vector<SourceFile> files = program.portable_files();
  files[0].text += fmt::format(
      "\nkernel apply_{0}(inout tensor: {1}[count]) {{\n"
      "  parallel part in tiles(count, 4096) {{ tensor[part] = {0}({2}) }}\n}}\n",
      function, name_of(array.type()), store::join(*arguments, ", "));
  Call call{};
  call.sizes[0] = static_cast<std::int64_t>(array.size());
  call.arguments[0] = {reinterpret_cast<Bits>(array.data()), {call.sizes[0]}, {1}};
  ir::interpret(Program::from_files(files).instantiate("apply_" + function, {}, {}), call);
}

}  // namespace kiln::tools
