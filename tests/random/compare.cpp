#include "tests/random/compare.h"

#include <fmt/core.h>

#include <cstdlib>

#include "compiler/interpreter/interpret.h"
#include "compiler/ir/verify.h"
#include "compiler/passes/split_across_reductions.h"
#include "frontend/check/kernel.h"
#include "frontend/syntax/loader.h"
#include "tests/support/backend.h"

namespace kiln::test {

constexpr double kFunctionTolerance = 4e-6;

std::uint64_t setting(const char* name, std::uint64_t fallback) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr && *text != '\0' ? std::stoull(text) : fallback;
}

std::vector<HostTensor> interpreted(const RandomProgram& program, const std::function<void(ir::Kernel&)>& pass) {
  const auto sources = syntax::load_sources("<random>", program.text());
  const check::KernelChecker checker(*sources, sources->modules[0].kernels[0]);
  ir::Kernel kernel = checker.lower({}, {}, nullptr);
  split_across_reductions(kernel);
  if (pass) pass(kernel);
  ir::verify(kernel);
  std::vector<HostTensor> tensors;
  Call call{};
  for (std::size_t i = 0; i < program.tensors.size(); ++i) {
    const View view = tensors.emplace_back(program.tensors[i].make()).view();
    call.arguments[i].value = reinterpret_cast<Bits>(view.data);
    for (int axis = 0; axis < view.extents.size(); ++axis) {
      const Extent& extent = checker.signature().parameters[i].extents[axis];
      if (extent.kind == Extent::Kind::Size) call.sizes[extent.index] = view.extents[axis];
      call.arguments[i].strides[axis] = view.strides[axis];
    }
  }
  ir::interpret(kernel, call);
  return tensors;
}

std::string disagreement(const std::string& backend, const RandomProgram& program) {
  const std::vector<HostTensor> expected = interpreted(program);
  std::vector<Given> arguments;
  for (const RandomTensor& tensor : program.tensors) arguments.emplace_back(tensor.make());
  try {
    run_on(backend, program.text(), arguments);
  } catch (const std::exception& error) {
    return error.what();
  }
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const HostTensor& actual = *arguments[i].tensor;
    const testing::AssertionResult result =
        is_float(actual.type())
            ? matches(actual, expected[i].values(), program.tensors[i].is_approximate ? kFunctionTolerance : 0)
            : matches_bits(actual, [&](At at) { return expected[i].bits(at); });
    if (!result) return fmt::format("`{}`: {}", program.tensors[i].name, result.message());
  }
  return "";
}

std::string describe(const RandomProgram& program) {
  constexpr std::array kNames = {"rows", "columns", "aligned", "padded", "shifted", "reversed", "spread"};
  std::string text = program.text();
  const std::string body = text.substr(program.heading.size());
  for (const RandomTensor& tensor : program.tensors) {
    if (body.find(tensor.name + "[") == std::string::npos) continue;
    text += fmt::format("// {}: {}, {}\n", tensor.name, testing::PrintToString(tensor.extents),
                        kNames[static_cast<std::size_t>(tensor.strides)]);
  }
  return text;
}

}  // namespace kiln::test
