#include "tests/compiler/gradient/finite_differences.h"

#include <kiln/kiln.h>

#include <cmath>
#include <numeric>

#include "frontend/program.h"
#include "tests/support/backend.h"

namespace kiln::test {
namespace {

using Tensors = std::map<std::string, HostTensor>;

constexpr double kStep = 1e-6;
constexpr double kTolerance = 2e-6;
constexpr std::int64_t kTapeWords = 1 << 16;

HostTensor tensor_for(const Parameter& parameter, const Differentiable& problem, std::uint64_t seed) {
  Extents extents;
  for (const Extent& extent : parameter.extents)
    extents.push_back(problem.sizes.contains(extent.text) ? problem.sizes.at(extent.text) : std::stoll(extent.text));
  HostTensor tensor(parameter.type, extents);
  const auto given = problem.given.find(parameter.name);
  return given != problem.given.end() ? tensor.fill(given->second) : tensor.randomize(seed);
}

HostTensor copy_of(const HostTensor& tensor) {
  return HostTensor(tensor.type(), tensor.extents()).fill(tensor.values());
}

double inner_product(const HostTensor& a, const HostTensor& b) {
  const std::vector<double> left = a.values();
  return std::inner_product(left.begin(), left.end(), b.values().begin(), 0.0);
}

Program with_derived_kernels(const Differentiable& problem) {
  const Program program = Program::parse(problem.text);
  return problem.has_tape ? program.with_tape("k").with_gradient("k_taped") : program.with_gradient("k");
}

class Check {
 public:
  explicit Check(const Differentiable& problem)
      : problem_(problem),
        program_(with_derived_kernels(problem)),
        forward_(program_.signature("k")),
        kernel_(Jit({.arch = "cpu", .mode = Mode::Interpret, .no_cache = true}).compile(problem.text, "k")) {
    for (const Parameter& parameter : forward_.parameters) {
      if (!parameter.is_tensor || is_left_out(parameter.name)) continue;
      tensors_.emplace(parameter.name, tensor_for(parameter, problem, 2 * tensors_.size() + 1));
      if (parameter.access != Access::In && is_float(parameter.type) && !is_left_out("d" + parameter.name))
        weights_.emplace(parameter.name, tensor_for(parameter, problem, 2 * tensors_.size()));
    }
  }

  testing::AssertionResult run(const std::string& backend) const {
    const Tensors gradients = run_backward(backend);
    for (const Parameter& parameter : forward_.parameters) {
      const auto gradient = gradients.find("d" + parameter.name);
      if (parameter.access == Access::Out || gradient == gradients.end()) continue;
      const HostTensor direction = copy_of(gradient->second).randomize(99);
      const double expected =
          (loss(parameter.name, direction, kStep) - loss(parameter.name, direction, -kStep)) / (2 * kStep);
      const double actual = inner_product(gradient->second, direction);
      if (!(std::abs(actual - expected) <= kTolerance * (1 + std::abs(expected))))
        return testing::AssertionFailure() << gradient->first << " gives " << actual << ", not " << expected << "\n"
                                           << problem_.text;
    }
    return testing::AssertionSuccess();
  }

 private:
  bool is_left_out(const std::string& name) const { return std::ranges::count(problem_.left_out, name) != 0; }

  Tensors run_forward(Tensors tensors) const {
    std::vector<Argument> arguments;
    for (const Parameter& parameter : forward_.parameters) {
      if (!tensors.contains(parameter.name)) continue;
      HostTensor& tensor = tensors.at(parameter.name);
      if (parameter.access != Access::In) tensor = copy_of(tensor);
      arguments.push_back(arg(parameter.name, tensor.view()));
    }
    kernel_.launch(arguments, {});
    return tensors;
  }

  double loss(const std::string& input, const HostTensor& direction, double step) const {
    Tensors moved = tensors_;
    moved.at(input) = copy_of(direction).fill([&](At at) { return tensors_.at(input)(at) + step * direction(at); });
    moved = run_forward(moved);
    double total = 0;
    for (const auto& [name, weight] : weights_) total += inner_product(moved.at(name), weight);
    return total;
  }

  Tensors run_backward(const std::string& backend) const {
    const Tensors after = run_forward(tensors_);
    Tensors all;
    for (const Parameter& parameter : forward_.parameters) {
      const std::string& name = parameter.name;
      if (!tensors_.contains(name)) continue;
      all.emplace(name, (parameter.access == Access::Out ? after : tensors_).at(name));
      if (weights_.contains(name)) all.emplace("d" + name, copy_of(weights_.at(name)));
      if (parameter.access == Access::In && !is_left_out("d" + name))
        all.emplace("d" + name, HostTensor(parameter.type, all.at(name).extents()));
    }
    if (!problem_.has_tape) return run_kernel(backend, "k_backward", all);
    Tensors forward = {{"tape", HostTensor(DType::I32, {kTapeWords})}};
    for (const auto& [name, tensor] : tensors_) forward.emplace(name, copy_of(tensor));
    all.emplace("tape", run_kernel(backend, "k_taped", forward).at("tape"));
    return run_kernel(backend, "k_taped_backward", all);
  }

  // Gives those of the tensors that it takes.
  Tensors run_kernel(const std::string& backend, const std::string& kernel, const Tensors& all) const {
    Tensors used;
    std::vector<Given> arguments;
    for (const Parameter& parameter : program_.signature(kernel).parameters) {
      if (all.contains(parameter.name)) {
        arguments.emplace_back(used.emplace(parameter.name, all.at(parameter.name)).first->second);
      } else {
        arguments.emplace_back(absent);
      }
    }
    run_on(backend, program_.files()[0].text, arguments, {}, kernel);
    return used;
  }

  const Differentiable& problem_;
  Program program_;
  Signature forward_;
  Kernel kernel_;
  Tensors tensors_;
  Tensors weights_;  // The loss is the sum of the outputs times these.
};

}  // namespace

testing::AssertionResult matches_finite_differences(const std::string& backend, const Differentiable& problem) {
  try {
    return Check(problem).run(backend);
  } catch (const std::exception& error) {
    return testing::AssertionFailure() << error.what() << "\n" << problem.text;
  }
}

}  // namespace kiln::test
