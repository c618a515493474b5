#include "tests/kernels/mamba/selective_scan_problem.h"

#include <cmath>
#include <complex>

namespace kiln::test {
namespace {

using Number = std::complex<double>;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// One channel of one sequence. It keeps every state, and goes back through them by the chain rule.
class Channel {
 public:
  Channel(const ScanProblem& problem, Tensors& results, std::int64_t sequence, std::int64_t channel)
      : shape_(problem.shape),
        inputs_(problem.inputs),
        results_(results),
        parts_(shape_.is_complex ? 2 : 1),
        s_(sequence),
        d_(channel),
        b_(shape_.offsets.empty() ? sequence : 0),
        first_(shape_.offsets.empty() ? 0 : std::llround(shape_.offsets[sequence])),
        end_(shape_.offsets.empty() ? shape_.length : std::llround(shape_.offsets[sequence + 1])) {}

  void forward() {
    std::vector<Number> h(shape_.states);
    for (int n = 0; n < shape_.states; ++n) h[n] = number("initial_state", n);
    history_ = {h};
    for (std::int64_t t = first_; t < end_; ++t) {
      const At at{b_, d_, t};
      double y = real("D", {d_}) * real("u", at);
      for (int n = 0; n < shape_.states; ++n) {
        h[n] = std::exp(dt(t) * number("A", n)) * h[n] + dt(t) * real("u", at) * number("B", n, t);
        y += parts_ * (number("C", n, t) * h[n]).real();
      }
      history_.push_back(h);
      add("ungated", at, y);
      add("y", at, y * gate(at));
    }
    for (int n = 0; n < shape_.states; ++n) add_number("final_state", n, 0, h[n]);
  }

  void backward() {
    std::vector<Number> dh(shape_.states);
    for (int n = 0; n < shape_.states; ++n) dh[n] = number("dfinal_state", n);
    for (std::int64_t t = end_ - 1; t >= first_; --t) step_back(t, dh);
    for (int n = 0; n < shape_.states; ++n) add_number("dinitial_state", n, 0, dh[n]);
  }

 private:
  void step_back(std::int64_t t, std::vector<Number>& dh) {
    const At at{b_, d_, t};
    const double u = real("u", at);
    const double z = real("z", at);
    const double e = real("dy", at) * gate(at);
    double du = e * real("D", {d_});
    double ddt = 0;
    for (int n = 0; n < shape_.states; ++n) {
      const Number decay = std::exp(dt(t) * number("A", n));
      const Number previous = history_[t - first_][n];
      dh[n] += parts_ * e * std::conj(number("C", n, t));
      add_number("dC", n, t, parts_ * e * std::conj(history_[t - first_ + 1][n]));
      add_number("dB", n, t, dh[n] * dt(t) * u);
      add_number("dA", n, t, dh[n] * std::conj(dt(t) * decay * previous));
      du += (std::conj(dh[n]) * dt(t) * number("B", n, t)).real();
      ddt += (std::conj(dh[n]) * (number("A", n) * decay * previous + u * number("B", n, t))).real();
      dh[n] *= std::conj(decay);
    }
    if (!shape_.is_plain) ddt *= sigmoid(biased(t));
    add("du", at, du);
    add("ddelta", at, ddt);
    add("ddelta_bias", {d_}, ddt);
    add("dD", {d_}, e * u);
    if (!shape_.is_plain)
      add("dz", at, real("dy", at) * results_.at("ungated")(at) * (sigmoid(z) + z * sigmoid(z) * sigmoid(-z)));
  }

  double real(const std::string& name, At at) const { return inputs_.contains(name) ? inputs_.at(name)(at) : 0; }
  double biased(std::int64_t t) const { return real("delta", {b_, d_, t}) + real("delta_bias", {d_}); }
  double dt(std::int64_t t) const { return shape_.is_plain ? biased(t) : std::log1p(std::exp(biased(t))); }
  double gate(At at) const { return shape_.is_plain ? 1 : real("z", at) * sigmoid(real("z", at)); }

  // Of a part of state n's entry in A, B, C or a state, or in the gradient of one.
  At place(const std::string& name, int n, std::int64_t t, int part) const {
    if (name.ends_with("state")) return {s_, d_, n * parts_ + part};
    if (name.ends_with('A')) return {d_, n * parts_ + part};
    if (name.ends_with('B') ? shape_.fixed_b : shape_.fixed_c) return {0, d_, n, part};
    return {b_, d_ / (shape_.channels / shape_.groups), n, t * parts_ + part};
  }

  Number number(const std::string& name, int n, std::int64_t t = 0) const {
    return {real(name, place(name, n, t, 0)), shape_.is_complex ? real(name, place(name, n, t, 1)) : 0};
  }

  void add(const std::string& name, At at, double value) {
    const auto result = results_.find(name);
    if (result != results_.end()) result->second.set_bits(at, from_double(DType::F64, result->second(at) + value));
  }

  void add_number(const std::string& name, int n, std::int64_t t, Number value) {
    add(name, place(name, n, t, 0), value.real());
    if (shape_.is_complex) add(name, place(name, n, t, 1), value.imag());
  }

  const ScanShape& shape_;
  const Tensors& inputs_;
  Tensors& results_;
  int parts_;
  std::int64_t s_;
  std::int64_t d_;
  std::int64_t b_;
  std::int64_t first_;
  std::int64_t end_;
  std::vector<std::vector<Number>> history_;
};

std::int64_t sequences_of(const ScanShape& shape) {
  return shape.offsets.empty() ? shape.batch : std::ssize(shape.offsets) - 1;
}

}  // namespace

ScanProblem::ScanProblem(const ScanShape& shape) : shape(shape) {
  const std::int64_t parts = shape.is_complex ? 2 : 1;
  const DType wide = shape.type == DType::F64 ? DType::F64 : DType::F32;
  const auto draw = [&](const char* name, DType type, const Extents& extents, double lowest = -1, double highest = 1) {
    inputs.emplace(name, HostTensor(type, extents, shape.strides).randomize(inputs.size() + 1, lowest, highest));
  };
  const Extents steps = {shape.batch, shape.channels, shape.length};
  draw("u", shape.type, steps);
  draw("dy", shape.type, steps);
  // The steps are short enough for a state to last for many tiles.
  draw("delta", shape.type, steps, shape.is_plain ? 0 : -5, shape.is_plain ? 0.2 : -1);
  draw("A", wide, {shape.channels, shape.states * parts}, -shape.fastest_decay, 0);
  for (const auto& [name, is_fixed] : {std::pair{"B", shape.fixed_b}, {"C", shape.fixed_c}}) {
    if (is_fixed) draw(name, wide, {1, shape.channels, shape.states, parts});
    if (!is_fixed) draw(name, shape.type, {shape.batch, shape.groups, shape.states, shape.length * parts});
  }
  if (!shape.offsets.empty())
    inputs.emplace("offsets", HostTensor(DType::I32, {std::ssize(shape.offsets)}).fill(shape.offsets));
  if (shape.is_plain) return;
  draw("z", shape.type, steps, -3, 3);
  for (const char* name : {"D", "delta_bias"}) draw(name, wide, {shape.channels});
  for (const char* name : {"initial_state", "dfinal_state"})
    draw(name, wide, {sequences_of(shape), shape.channels, shape.states * parts});
}

Tensors ScanProblem::zeros_like_outputs(bool as_f64) const {
  Tensors results;
  const auto add_like = [&](const std::string& name, const std::string& input, DType type) {
    if (!inputs.contains(input)) return;
    HostTensor tensor(as_f64 ? DType::F64 : type, inputs.at(input).extents(), shape.strides);
    const auto is_outside = [&](double t) { return t < shape.offsets.front() || t >= shape.offsets.back(); };
    const bool has_gaps = !shape.offsets.empty() && tensor.extents() == inputs.at("u").extents();
    tensor.fill([&](At at) { return as_f64 || (has_gaps && is_outside(static_cast<double>(at.k))) ? 0 : NAN; });
    results.emplace(name, tensor);
  };
  add_like("y", "u", shape.type);
  add_like("ungated", "z", shape.type);
  add_like("final_state", "initial_state", DType::F32);
  for (const std::string name : {"u", "delta", "z"}) add_like("d" + name, name, shape.type);
  for (const std::string name : {"A", "B", "C", "D", "delta_bias", "initial_state"})
    add_like("d" + name, name, DType::F32);
  return results;
}

Tensors ScanProblem::outputs() const {
  Tensors results = zeros_like_outputs(false);
  const Extents extents = {shape.batch, shape.length / 64, shape.channels, inputs.at("A").extents()[1]};
  if (!shape.is_plain) results.emplace("checkpoints", HostTensor(DType::F32, extents, shape.strides));
  return results;
}

Tensors ScanProblem::expected() const {
  Tensors results = zeros_like_outputs(true);
  for (std::int64_t s = 0; s < sequences_of(shape); ++s) {
    for (std::int64_t d = 0; d < shape.channels; ++d) {
      Channel channel(*this, results, s, d);
      channel.forward();
      channel.backward();
    }
  }
  return results;
}

double ScanProblem::loss() const {
  const Tensors results = expected();
  double sum = 0;
  for (const std::string name : {"y", "final_state"}) {
    const HostTensor& result = results.at(name);
    for (std::int64_t i = 0; i < result.count(); ++i)
      sum += result(result.position(i)) * inputs.at("d" + name)(result.position(i));
  }
  return sum;
}

}  // namespace kiln::test
