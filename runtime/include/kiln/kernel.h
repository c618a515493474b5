#pragma once

#include <kiln/error.h>
#include <kiln/view.h>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace kiln {

/// Stands for an optional tensor that is left out, or a scalar that takes its default.
inline constexpr std::nullopt_t absent = std::nullopt;  // NOLINT(readability-identifier-naming): reads as a keyword

/// A tensor, a scalar or a compile-time value. Arguments with no name fill the kernel's parameters in order.
struct Argument {
  std::variant<std::monostate, View, bool, std::int64_t, std::uint64_t, double, DType> value;
  std::string_view name;

  Argument() = default;
  Argument(std::nullopt_t /*absent*/) {}
  Argument(const View& tensor) : value(tensor) {}
  Argument(const std::optional<View>& tensor) {
    if (tensor) value = *tensor;
  }
  template <DLPackTensor T>
  Argument(const T& tensor) : value(view(tensor)) {}
  template <std::same_as<bool> T>
  Argument(T flag) : value(flag) {}
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Argument(T number) : value(std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>{number}) {}
  template <std::floating_point T>
  Argument(T number) : value(static_cast<double>(number)) {
    if constexpr (std::same_as<T, float>) {  // A thread that flushes subnormals loses them in that conversion.
      const auto bits = std::bit_cast<std::uint32_t>(number);
      if ((bits & 0x7F800000) == 0) value = (bits & 0x7FFFFF) * (bits >> 31 != 0 ? -0x1p-149 : 0x1p-149);
    }
  }
  Argument(DType type) : value(type) {}
};

/// Names a parameter, run-time or compile-time: `arg("eps", 1e-6)`, `arg("BM", 64)`, `arg("T", DType::BF16)`.
inline Argument arg(std::string_view name, Argument value) {
  value.name = name;
  return value;
}

struct LaunchOptions {
  void* stream = nullptr;  ///< `Stream::handle()`, or a `cudaStream_t` or `hipStream_t`, of the tensors' device
  int threads = 0;         ///< on the CPU; 0 uses every processor that the process may
  bool tf32 = false;       ///< `f32` products may round their operands to TF32.
  bool debug = false;      ///< The kernel's `assert`s are checked.
  /// Memory on the tensors' device, at a multiple of 256 and as large as `prepare` says. If null, Kiln provides it.
  void* scratch = nullptr;
  std::size_t scratch_bytes = 0;
  bool batch_invariant = false;  ///< A row's bits do not depend on the rest of its batch, nor on its size.
};

enum class ParameterKind : std::uint8_t { Input, Output, InOut, Scalar, Constant };

/// A parameter as the kernel declares it.
struct ParameterInfo {
  std::string name;
  ParameterKind kind = ParameterKind::Input;
  std::string type;                  ///< `f32`, or the name of a compile-time parameter; empty for a `Constant`
  std::vector<std::string> extents;  ///< of a tensor, such as `M` or `2 * N`
  bool optional = false;             ///< A call need not give it.
};

struct OutputShape {
  std::string name;
  DType type = DType::F32;
  Dims extents;
};

namespace detail {

template <typename T>
concept CallItem = std::same_as<T, LaunchOptions> || std::convertible_to<const T&, Argument>;

/// Sorts the items of a call into arguments and options.
template <typename... Items>
struct PackedCall {
  static constexpr std::size_t kCount = (std::size_t{!std::same_as<Items, LaunchOptions>} + ... + 0);

  explicit PackedCall(const Items&... items) : slots{take(items)...} {
    constexpr std::array<bool, sizeof...(Items) + 1> is_options = {std::same_as<Items, LaunchOptions>..., true};
    static_assert(is_options[kCount] && kCount + 1 >= sizeof...(Items), "LaunchOptions must be the last argument");
  }
  std::span<const Argument> arguments() const { return {slots.data(), kCount}; }

  template <typename Item>
  Argument take(const Item& item) {
    if constexpr (std::same_as<Item, LaunchOptions>) {
      options = item;
      return {};
    } else {
      return item;
    }
  }

  LaunchOptions options;
  std::array<Argument, sizeof...(Items)> slots;
};

}  // namespace detail

class VariantSource;

/// A kernel, for any arguments and any device. Copies are cheap and share compiled code; any thread may call one.
///
///     gemm(view(a, {m, k}), view(b, {k, n}), view(c, {m, n}), arg("BM", 64), LaunchOptions{.threads = 4});
///
/// A launch runs where its tensors are. On the CPU it has finished when the call returns; on a GPU it is queued on the
/// stream. The first call with a new kind of arguments compiles or loads code.
class Kernel {
 public:
  /// Holds no kernel until one is assigned.
  Kernel() = default;
  explicit Kernel(std::shared_ptr<VariantSource> source);

  explicit operator bool() const { return state_ != nullptr; }
  std::string_view name() const;
  /// `gemm(A: T[M, K], B: T[K, N], out C: U[M, N])`.
  std::string signature() const;
  /// In the order of a call, and then the compile-time ones.
  std::vector<ParameterInfo> parameters() const;

  /// The shape and type of each `out` tensor for a call with these arguments, which may leave those tensors out. An
  /// optional one is listed if the arguments decide it. Compiles nothing, and takes placeholders.
  template <std::convertible_to<Argument>... Items>
  std::vector<OutputShape> outputs(const Items&... items) const {
    return outputs(detail::PackedCall<Items...>(items...).arguments());
  }
  std::vector<OutputShape> outputs(std::span<const Argument> arguments) const;

  /// Takes `Argument`s and, last if at all, a `LaunchOptions`.
  template <detail::CallItem... Items>
  void operator()(const Items&... items) const {
    const detail::PackedCall<Items...> call(items...);
    launch(call.arguments(), call.options);
  }
  void launch(std::span<const Argument> arguments, const LaunchOptions& options = {}) const;

  /// Does all of a launch but run it, so that a launch with such arguments never compiles, loads or synchronises.
  /// Gives the bytes of scratch memory that it needs. A tensor may be a `placeholder`, or have a null address.
  template <detail::CallItem... Items>
  std::size_t prepare(const Items&... items) const {
    const detail::PackedCall<Items...> call(items...);
    return prepare(call.arguments(), call.options);
  }
  std::size_t prepare(std::span<const Argument> arguments, const LaunchOptions& options = {}) const;

  /// For Kiln's own tools.
  const std::shared_ptr<VariantSource>& source() const;

 private:
  class State;
  State& state() const;

  std::shared_ptr<State> state_;
};

/// A call as a value, to compile ahead or to bundle: `{gemm, {a, b, c}}`. Its tensors may be placeholders.
struct Launch {
  Kernel kernel;
  std::vector<Argument> arguments;
  LaunchOptions options = {};
};

/// Waits for the work on a GPU's stream. Throws `Error` if a launch on that GPU has failed a `require` inside a
/// `parallel`, which the next launch there would otherwise report. On the CPU it has nothing to do.
void synchronize(Device device, void* stream = nullptr);

}  // namespace kiln
