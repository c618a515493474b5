#pragma once

// Views: how a caller describes a tensor in memory that it owns.

#include <kiln/dtype.h>

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <type_traits>

namespace kiln {

enum class DeviceKind : std::uint8_t { Cpu, Cuda, Hip };

/// The host, or a GPU as its vendor's driver numbers it.
struct Device {
  DeviceKind kind = DeviceKind::Cpu;
  int index = 0;

  bool operator==(const Device&) const = default;
};

constexpr Device cuda(int index = 0) { return {DeviceKind::Cuda, index}; }
constexpr Device hip(int index = 0) { return {DeviceKind::Hip, index}; }

/// Storage for an element type that C++20 lacks.
template <DType Type, typename Encoding>
struct SmallFloat {
  static constexpr DType kType = Type;
  Encoding bits;
};
using F8E4M3 = SmallFloat<DType::F8E4M3, std::uint8_t>;
using F8E5M2 = SmallFloat<DType::F8E5M2, std::uint8_t>;
using F8E4M3FNUZ = SmallFloat<DType::F8E4M3FNUZ, std::uint8_t>;
using F8E5M2FNUZ = SmallFloat<DType::F8E5M2FNUZ, std::uint8_t>;
using E8M0 = SmallFloat<DType::E8M0, std::uint8_t>;
using F16 = SmallFloat<DType::F16, std::uint16_t>;
using BF16 = SmallFloat<DType::BF16, std::uint16_t>;

/// The element type that `T` holds. Specialise it for types of your own, such as `__half`.
template <typename T>
inline constexpr DType kDTypeOf = [] {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::Bool;
  } else if constexpr (std::is_integral_v<T> && std::is_signed_v<T>) {
    return sizeof(T) == 1 ? DType::I8 : sizeof(T) == 2 ? DType::I16 : sizeof(T) == 4 ? DType::I32 : DType::I64;
  } else if constexpr (std::is_integral_v<T>) {
    return sizeof(T) == 1 ? DType::U8 : sizeof(T) == 2 ? DType::U16 : sizeof(T) == 4 ? DType::U32 : DType::U64;
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::F32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::F64;
  } else {
    return T::kType;
  }
}();

/// One integer for each axis: `{m, k}`, of any integer types, or a container.
class Dims {
 public:
  static constexpr int kCapacity = 8;

  Dims() = default;
  template <std::integral... Integers>
    requires(sizeof...(Integers) <= kCapacity)
  Dims(Integers... values) : values_{static_cast<std::int64_t>(values)...}, size_(sizeof...(values)) {}
  template <typename Container, typename = decltype(std::int64_t(*std::declval<Container>().begin()))>
  Dims(const Container& values) {
    for (const auto value : values) push_back(static_cast<std::int64_t>(value));
  }

  /// Throws `Error` past `kCapacity`.
  void push_back(std::int64_t value) {
    if (size_ == kCapacity) refuse_rank();
    values_[size_++] = value;
  }
  int size() const { return size_; }
  std::int64_t operator[](int axis) const { return values_[axis]; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + size_; }

 private:
  [[noreturn]] static void refuse_rank();

  std::array<std::int64_t, kCapacity> values_ = {};
  int size_ = 0;
};

struct View {
  const void* data = nullptr;  ///< element [0, 0, ...]
  DType type = DType::F32;
  bool writable = true;  ///< An output must be.
  Device device;
  Dims extents;
  Dims strides;  ///< in elements, of any sign; none means row-major with no gaps

  /// The same view of an address on `where`: `view(pointer, {m, k}).on(kiln::cuda(0))`.
  View on(Device where) const { return {data, type, writable, where, extents, strides}; }
};

/// A view of host memory. One made from a pointer to `const` cannot be an output.
template <typename T>
View view(T* data, const Dims& extents, const Dims& strides = {}) {
  return {data, kDTypeOf<std::remove_cv_t<T>>, !std::is_const_v<T>, {}, extents, strides};
}

/// A view of host memory that holds `type`, whatever the pointer's own type.
template <typename T>
View view(T* data, DType type, const Dims& extents, const Dims& strides = {}) {
  return {data, type, !std::is_const_v<T>, {}, extents, strides};
}

/// A `DLTensor`, from whichever version of DLPack's header the application has.
template <typename T>
concept DLPackTensor = requires(const T& tensor) {
  tensor.byte_offset;
  tensor.dtype.lanes;
  tensor.device.device_type;
};

namespace detail {
// These throw `Error` for what Kiln has no equal of.
DType dtype_from_dlpack(int code, int bits, int lanes);
Device device_from_dlpack(int type, int id);
}  // namespace detail

template <DLPackTensor T>
View view(const T& tensor) {
  View result{static_cast<const std::byte*>(tensor.data) + tensor.byte_offset,
              detail::dtype_from_dlpack(tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes),
              true,
              detail::device_from_dlpack(static_cast<int>(tensor.device.device_type), tensor.device.device_id),
              {},
              {}};
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    // Only a pair of 4-bit elements has lanes, and DLPack then counts the pairs.
    const bool is_last = axis == tensor.ndim - 1;
    result.extents.push_back(tensor.shape[axis] * (is_last ? tensor.dtype.lanes : 1));
    if (tensor.strides != nullptr) result.strides.push_back(tensor.strides[axis] * (is_last ? 1 : tensor.dtype.lanes));
  }
  return result;
}

}  // namespace kiln
