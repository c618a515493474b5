// Runs one Mamba block with the library's kernels, on whatever device is there: a prompt in one call, and then a token
// at a time by replaying a graph.

#include <kiln/kiln.h>

#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

namespace {

using kiln::arg, kiln::Buffer, kiln::View;

constexpr int kWidth = 64, kChannels = 2 * kWidth, kStates = 16, kRank = 4, kTaps = 4;
constexpr int kPrompt = 100, kTokens = kPrompt + 20;

/// Row-major, on the host.
struct Matrix {
  Matrix(int rows, int columns) : rows(rows), columns(columns), values(std::size_t(rows) * columns) {}

  float& operator()(int row, int column) { return values[std::size_t(row) * columns + column]; }
  View all() { return kiln::view(values.data(), {rows, columns}); }

  int rows;
  int columns;
  std::vector<float> values;
};

Matrix random(int rows, int columns, float low, float high) {
  static std::mt19937 generator;
  Matrix matrix(rows, columns);
  for (float& value : matrix.values) value = std::uniform_real_distribution(low, high)(generator);
  return matrix;
}

struct Weights {
  Matrix norm = random(1, kWidth, 0.5, 1.5);
  Matrix in = random(2 * kChannels, kWidth, -0.2, 0.2);  // gives x and the gate z
  Matrix taps = random(kChannels, kTaps, -0.5, 0.5);
  Matrix tap_bias = random(1, kChannels, -0.5, 0.5);
  Matrix select = random(kRank + 2 * kStates, kChannels, -0.4, 0.4);  // gives the factors of delta, B and C
  Matrix delta = random(kChannels, kRank, -0.5, 0.5);
  Matrix delta_bias = random(1, kChannels, -4, -1);
  Matrix a = random(kChannels, kStates, -2, -0.1);
  Matrix d = random(1, kChannels, 0.5, 1.5);
  Matrix out = random(kWidth, kChannels, -0.2, 0.2);
};

/// The kernels take any strides, so a part or a transpose is a view and never a copy.
View columns(const View& matrix, int first, int count) { return slice(matrix, 1, first, first + count); }

/// Puts an axis of extent 1 in front, for a batch of one sequence or for one group.
View one(const View& tensor) {
  kiln::Dims extents = {1};
  for (const auto extent : tensor.extents) extents.push_back(extent);
  return reshape(tensor, extents);
}

View by_channel(const View& matrix) { return one(transpose(matrix)); }

class MambaBlock {
 public:
  MambaBlock(const kiln::Stream& stream, Weights& weights) : stream_(stream), on_host_(weights) {}

  /// Takes the next tokens of the sequence, one to a row. It adds them to `residual`, and gives the block's output.
  void operator()(const View& input, const View& residual, const View& output) const {
    const auto tokens = input.extents[0];
    const Buffer normal = zeros(tokens, kWidth), xz = zeros(tokens, 2 * kChannels), u = zeros(tokens, kChannels);
    const Buffer selection = zeros(tokens, kRank + 2 * kStates), delta = zeros(tokens, kChannels);
    const Buffer y = zeros(tokens, kChannels);

    stream_.launch(norm_, input, norm_weight_, normal, arg("residual", residual), arg("total", residual),
                   arg("RMS", true));
    stream_.launch(linear_, normal, in_, xz);
    convolve(columns(xz, 0, kChannels), u);
    stream_.launch(linear_, u, select_, selection);
    stream_.launch(linear_, columns(selection, 0, kRank), delta_, delta);
    scan(u, delta, selection, columns(xz, kChannels, kChannels), y);
    stream_.launch(linear_, y, out_, output);
  }

 private:
  Buffer zeros(std::int64_t rows, int width) const { return {stream_.device(), kiln::DType::F32, {rows, width}}; }
  Buffer matrix(Matrix& values) const { return {stream_.device(), values.all()}; }
  Buffer vector(Matrix& values) const { return {stream_.device(), reshape(values.all(), {-1})}; }

  void convolve(const View& x, const View& u) const {
    const View state = one(recent_inputs_);
    if (x.extents[0] == 1) {
      stream_.launch(conv_update_, by_channel(x), taps_, state, by_channel(u), tap_bias_, arg("SILU", true));
    } else {
      stream_.launch(conv_, by_channel(x), taps_, by_channel(u), tap_bias_, arg("initial_state", state),
                     arg("final_state", state), arg("SILU", true));
    }
  }

  void scan(const View& u, const View& delta, const View& selection, const View& z, const View& y) const {
    const View state = one(state_), b = columns(selection, kRank, kStates);
    const View c = columns(selection, kRank + kStates, kStates);
    if (u.extents[0] == 1) {
      stream_.launch(scan_update_, u, delta, a_, one(b), one(c), state, y, d_, z, delta_bias_, arg("SOFTPLUS", true));
    } else {
      stream_.launch(scan_, by_channel(u), by_channel(delta), a_, one(by_channel(b)), one(by_channel(c)), by_channel(y),
                     d_, by_channel(z), delta_bias_, arg("initial_state", state), arg("final_state", state),
                     arg("SOFTPLUS", true));
    }
  }

  kiln::Stream stream_;
  Weights& on_host_;
  Buffer in_ = matrix(on_host_.in), taps_ = matrix(on_host_.taps), select_ = matrix(on_host_.select);
  Buffer delta_ = matrix(on_host_.delta), a_ = matrix(on_host_.a), out_ = matrix(on_host_.out);
  Buffer norm_weight_ = vector(on_host_.norm), tap_bias_ = vector(on_host_.tap_bias);
  Buffer delta_bias_ = vector(on_host_.delta_bias), d_ = vector(on_host_.d);
  Buffer recent_inputs_ = zeros(kChannels, kTaps - 1), state_ = zeros(kChannels, kStates);

  kiln::Jit jit_;
  kiln::Kernel norm_ = jit_.load("lib:norm");
  kiln::Kernel linear_ = jit_.load("lib:linear");
  kiln::Kernel conv_ = jit_.load("lib:causal_conv1d");
  kiln::Kernel conv_update_ = jit_.load("lib:causal_conv1d_update");
  kiln::Kernel scan_ = jit_.load("lib:selective_scan");
  kiln::Kernel scan_update_ = jit_.load("lib:selective_scan_update");
};

/// The same block in plain `double`, to check the kernels with.
class Reference {
 public:
  using Vector = std::vector<double>;

  explicit Reference(Weights& weights) : w_(weights) {}

  Vector operator()(Vector total) {
    double squares = 0;
    for (const double value : total) squares += value * value;
    for (int i = 0; i < kWidth; ++i) total[i] *= w_.norm(0, i) / std::sqrt(squares / kWidth + 1e-5);
    const Vector& xz = history_.emplace_back(times(w_.in, total));

    Vector u(kChannels), y(kChannels);
    for (int c = 0; c < kChannels; ++c) {
      double sum = w_.tap_bias(0, c);
      for (int k = 0; k < kTaps; ++k) sum += w_.taps(c, k) * history_[history_.size() - kTaps + k][c];
      u[c] = silu(sum);
    }
    const Vector selection = times(w_.select, u), delta = times(w_.delta, selection);
    for (int c = 0; c < kChannels; ++c) {
      const double step = std::log1p(std::exp(delta[c] + w_.delta_bias(0, c)));
      double sum = w_.d(0, c) * u[c];
      for (int n = 0; n < kStates; ++n) {
        state_[c][n] = std::exp(step * w_.a(c, n)) * state_[c][n] + step * u[c] * selection[kRank + n];
        sum += state_[c][n] * selection[kRank + kStates + n];
      }
      y[c] = sum * silu(xz[kChannels + c]);
    }
    return times(w_.out, y);
  }

 private:
  static double silu(double x) { return x / (1 + std::exp(-x)); }

  static Vector times(Matrix& matrix, const Vector& vector) {
    Vector result(matrix.rows);
    for (int i = 0; i < matrix.rows; ++i) {
      for (int j = 0; j < matrix.columns; ++j) result[i] += matrix(i, j) * vector[j];
    }
    return result;
  }

  Weights& w_;
  std::vector<Vector> history_ = std::vector(kTaps - 1, Vector(kChannels));
  std::vector<Vector> state_ = std::vector(kChannels, Vector(kStates));
};

}  // namespace

int main() try {
  const kiln::Device device = kiln::default_device();
  const kiln::Stream stream(device);
  Weights weights;
  const MambaBlock block(stream, weights);
  Matrix inputs = random(kTokens, kWidth, -1, 1), residuals = random(kTokens, kWidth, -1, 1), outputs(kTokens, kWidth);

  // A graph holds addresses, so every step takes its token from the first row of these and leaves its output there.
  const Buffer input(device, kiln::DType::F32, {kPrompt, kWidth}), residual(device, input), output(device, input);
  const auto top = [](const View& matrix, int rows) { return slice(matrix, 0, 0, rows); };
  const kiln::Graph step = stream.capture([&] { block(top(input, 1), top(residual, 1), top(output, 1)); });

  for (int done = 0, tokens = kPrompt; done < kTokens; done += tokens, tokens = 1) {
    const auto next = [&](Matrix& matrix) { return slice(matrix.all(), 0, done, done + tokens); };
    stream.copy(top(input, tokens), next(inputs));
    stream.copy(top(residual, tokens), next(residuals));
    if (done == 0) {
      block(input, residual, output);
    } else {
      stream.replay(step);
    }
    stream.copy(next(outputs), top(output, tokens));
  }

  Reference reference(weights);
  int right = 0;
  for (int t = 0; t < kTokens; ++t) {
    Reference::Vector total(kWidth);
    for (int i = 0; i < kWidth; ++i) total[i] = inputs(t, i) + residuals(t, i);
    const Reference::Vector expected = reference(total);
    for (int i = 0; i < kWidth; ++i) right += std::abs(outputs(t, i) - expected[i]) < 1e-4 ? 1 : 0;
  }
  std::printf("%d of %d outputs are right on %s, after a prompt of %d tokens and %d steps of decoding\n", right,
              kTokens * kWidth, to_string(device).c_str(), kPrompt, kTokens - kPrompt);
  return right == kTokens * kWidth ? 0 : 1;
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
