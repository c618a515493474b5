#pragma once

// The encoding of stored values, as docs/formats.md gives it. A structure lists its fields once, for both directions,
// in a specialisation of `Schema`: those of version 1 as `archive(a, b)`, and each later one as
// `archive.since(version, name, c)`. A later field reads from an older file as its type's zero, so zero must mean what
// the older file meant.

#include <bit>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace kiln::store {

/// For a structure: `static void fields(auto& archive, auto& value)`. For an enumeration: `static constexpr T last`.
template <typename T>
struct Schema;

/// Throws the `Error` that says that stored bytes are not what Kiln wrote.
[[noreturn]] void damaged(std::string_view how);

class Writer {
 public:
  enum class Purpose : std::uint8_t {
    File,
    /// Bytes to make a key of. A later field leaves no trace while it is zero, so adding one changes no key in use.
    Key,
  };

  explicit Writer(Purpose purpose) : purpose_(purpose) {}

  template <typename... Values>
  void operator()(const Values&... values) {
    (put(values), ...);
  }

  template <typename T>
  void since(std::uint32_t /*version*/, std::string_view name, const T& value) {
    if (purpose_ == Purpose::File) return put(value);
    const std::string bytes = write(Purpose::Key, value);
    if (bytes != write(Purpose::Key, T{}))
      later_fields_ += write(Purpose::Key, bytes_.size(), std::string(name), bytes);
  }

  template <typename... Values>
  static std::string write(Purpose purpose, const Values&... values) {
    Writer writer(purpose);
    writer(values...);
    return std::move(writer.bytes_) + writer.later_fields_;
  }

 private:
  void put_number(std::uint64_t number);
  void put(const std::string& text);
  void put(double value) { put_number(std::bit_cast<std::uint64_t>(value)); }

  template <typename T>
  void put(const T& value) {
    if constexpr (std::is_class_v<T>) {
      Schema<T>::fields(*this, value);
    } else if constexpr (std::is_signed_v<T>) {
      const auto wide = static_cast<std::uint64_t>(std::int64_t{value});
      put_number(value < 0 ? ~(wide << 1) : wide << 1);
    } else {
      put_number(static_cast<std::uint64_t>(value));
    }
  }

  template <typename T>
  void put(const std::vector<T>& values) {
    put_number(values.size());
    for (const T& value : values) put(value);
  }

  template <typename T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }

  template <typename... Ts>
  void put(const std::variant<Ts...>& value) {
    put_number(value.index());
    std::visit(*this, value);
  }

  Purpose purpose_;
  std::string bytes_;
  std::string later_fields_;  ///< of a key: the place, name and value of each that is not zero
};

/// What lies inside a file's envelope.
struct Payload {
  std::uint32_t version;
  std::string_view bytes;
};

/// Throws if the bytes run out or a number is outside its type. It allocates only for what it has read.
class Reader {
 public:
  explicit Reader(const Payload& payload) : version_(payload.version), rest_(payload.bytes) {}

  template <typename... Values>
  void operator()(Values&... values) {
    (get(values), ...);
  }

  template <typename T>
  void since(std::uint32_t version, std::string_view /*name*/, T& value) {
    if (version_ >= version) get(value);
  }

  std::uint32_t version() const { return version_; }
  bool done() const { return rest_.empty(); }

 private:
  std::uint64_t get_number(std::uint64_t highest = std::numeric_limits<std::uint64_t>::max());
  void get(std::string& text);
  void get(double& value) { value = std::bit_cast<double>(get_number()); }

  template <typename T>
  void get(T& value) {
    if constexpr (std::is_class_v<T>) {
      Schema<T>::fields(*this, value);
    } else if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(get_number(static_cast<std::uint64_t>(Schema<T>::last)));
    } else if constexpr (std::is_signed_v<T>) {
      const std::uint64_t folded = get_number(std::numeric_limits<std::make_unsigned_t<T>>::max());
      value = static_cast<T>((folded & 1) != 0 ? ~(folded >> 1) : folded >> 1);
    } else {
      value = static_cast<T>(get_number(std::numeric_limits<T>::max()));
    }
  }

  template <typename T>
  void get(std::vector<T>& values) {
    for (std::uint64_t left = get_number(rest_.size()); left > 0; --left) get(values.emplace_back());
  }

  template <typename T>
  void get(std::optional<T>& value) {
    if (get_number(1) == 1) get(value.emplace());
  }

  template <typename... Ts>
  void get(std::variant<Ts...>& value) {
    const std::uint64_t wanted = get_number(sizeof...(Ts) - 1);
    std::uint64_t index = 0;
    ((index++ == wanted ? get(value.template emplace<Ts>()) : void()), ...);
  }

  std::uint32_t version_;
  std::string_view rest_;
};

/// A kind of file.
struct Format {
  std::string_view magic;  ///< 8 bytes
  std::uint32_t version;   ///< the one that is written; every earlier one is read
  std::string_view name;   ///< for messages
};

/// Puts the magic number and the version before `payload`, and a digest of all three after it.
std::string seal(const Format& format, std::string_view payload);

/// The payload of what `seal` made. Throws `Error` if the file is of another kind, newer or damaged.
Payload unseal(const Format& format, std::string_view file);

}  // namespace kiln::store
