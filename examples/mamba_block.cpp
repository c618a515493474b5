// Runs one Mamba block with the library's kernels: a prompt in one call, and then a token at a time.

#include <kiln/kiln.h>

#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

namespace {

using kiln::arg, kiln::View;

constexpr int kWidth = 64, kChannels = 2 * kWidth, kStates = 16, kRank = 4, kTaps = 4;
constexpr int kPrompt = 100, kTokens = kPrompt + 20;

/// Row-major. The kernels take any strides, so a part or a transpose is a view and never a copy.
struct Matrix {
  Matrix(int rows, int columns) : rows(rows), columns(columns), values(std::size_t(rows) * columns) {}

  float& operator()(int row, int column) { return values[std::size_t(row) * columns + column]; }
  View all() { return kiln::view(values.data(), {rows, columns}); }
  View flat() { return kiln::view(values.data(), {values.size()}); }
  View part(int first, int count) { return kiln::view(&values[first], {rows, count}, {columns, 1}); }
  View transposed(int first, int count) { return kiln::view(&values[first], {count, rows}, {1, columns}); }

  int rows;
  int columns;
  std::vector<float> values;
};

/// Puts an axis of extent 1 in front, for a batch of one sequence or for one group.
View one(const View& view) {
  View result = view;
  result.extents = {1};
  result.strides = {};
  for (const auto extent : view.extents) result.extents.push_back(extent);
  if (view.strides.size() > 0) result.strides.push_back(0);
  for (const auto stride : view.strides) result.strides.push_back(stride);
  return result;
}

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

class MambaBlock {
 public:
  explicit MambaBlock(Weights& weights) : w_(weights) {}

  /// Takes the next tokens of the sequence, one to a row. It adds them to `residual`, and gives the block's output.
  Matrix operator()(Matrix& input, Matrix& residual) {
    const int tokens = input.rows;
    Matrix normal(tokens, kWidth), xz(tokens, 2 * kChannels), u(tokens, kChannels), delta(tokens, kChannels);
    Matrix selection(tokens, kRank + 2 * kStates), y(tokens, kChannels), output(tokens, kWidth);

    norm_(input.all(), w_.norm.flat(), normal.all(), arg("residual", residual.all()), arg("total", residual.all()),
          arg("RMS", true));
    linear_(normal.all(), w_.in.all(), xz.all());
    convolve(xz, u);
    linear_(u.all(), w_.select.all(), selection.all());
    linear_(selection.part(0, kRank), w_.delta.all(), delta.all());
    scan(u, delta, selection, xz, y);
    linear_(y.all(), w_.out.all(), output.all());
    return output;
  }

 private:
  static View by_channel(Matrix& matrix, int first = 0) { return one(matrix.transposed(first, kChannels)); }

  void convolve(Matrix& xz, Matrix& u) {
    const View state = one(recent_inputs_.all());
    if (xz.rows == 1) {
      conv_update_(by_channel(xz), w_.taps.all(), state, by_channel(u), w_.tap_bias.flat(), arg("SILU", true));
    } else {
      conv_(by_channel(xz), w_.taps.all(), by_channel(u), w_.tap_bias.flat(), arg("initial_state", state),
            arg("final_state", state), arg("SILU", true));
    }
  }

  void scan(Matrix& u, Matrix& delta, Matrix& selection, Matrix& xz, Matrix& y) {
    const View state = one(state_.all());
    if (u.rows == 1) {
      scan_update_(u.all(), delta.all(), w_.a.all(), one(selection.part(kRank, kStates)),
                   one(selection.part(kRank + kStates, kStates)), state, y.all(), w_.d.flat(),
                   xz.part(kChannels, kChannels), w_.delta_bias.flat(), arg("SOFTPLUS", true));
    } else {
      scan_(by_channel(u), by_channel(delta), w_.a.all(), one(one(selection.transposed(kRank, kStates))),
            one(one(selection.transposed(kRank + kStates, kStates))), by_channel(y), w_.d.flat(),
            by_channel(xz, kChannels), w_.delta_bias.flat(), arg("initial_state", state), arg("final_state", state),
            arg("SOFTPLUS", true));
    }
  }

  Weights& w_;
  Matrix recent_inputs_{kChannels, kTaps - 1};
  Matrix state_{kChannels, kStates};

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
  Weights weights;
  MambaBlock block(weights);
  Reference reference(weights);

  int right = 0;
  for (int done = 0, tokens = kPrompt; done < kTokens; done += tokens, tokens = 1) {
    Matrix input = random(tokens, kWidth, -1, 1), residual = random(tokens, kWidth, -1, 1);
    std::vector<Reference::Vector> totals(tokens);
    for (int t = 0; t < tokens; ++t) {
      for (int i = 0; i < kWidth; ++i) totals[t].push_back(input(t, i) + residual(t, i));
    }
    Matrix output = block(input, residual);
    for (int t = 0; t < tokens; ++t) {
      const Reference::Vector expected = reference(totals[t]);
      for (int i = 0; i < kWidth; ++i) right += std::abs(output(t, i) - expected[i]) < 1e-4 ? 1 : 0;
    }
  }
  std::printf("%d of %d outputs are right, after a prompt of %d tokens and %d steps of decoding\n", right,
              kTokens * kWidth, kPrompt, kTokens - kPrompt);
  return right == kTokens * kWidth ? 0 : 1;
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
