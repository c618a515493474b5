#include "tools/tensors/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>

#include "runtime/abi/signature.h"
#include "runtime/support/fail.h"

namespace kiln::tools {
namespace {

/// NumPy's codes, by `DType`.
constexpr std::array<std::string_view, kTypeTable.size()> kTypeCodes = {"b1", "i1", "u1", "i2", "u2", "i4", "u4", "i8",
                                                                        "u8", "",   "",   "f2", "",   "f4", "f8"};

struct Header {
  DType type = DType::F32;
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;
};

/// Reads the Python dictionary at the head of a file.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    std::optional<std::string_view> descr;
    std::optional<bool> fortran_order;
    std::optional<Shape> shape;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        if (accept("[")) fail("it holds records with named fields; save one field as a plain array");
        descr = string();
      } else if (key == "fortran_order") {
        fortran_order = accept("True");
        if (!*fortran_order) expect("False");
      } else if (key == "shape") {
        shape = tuple();
      } else {
        fail("its header has an unknown key");
      }
      accept(",");
    }
    if (!descr || !fortran_order || !shape) fail("its header lacks one of descr, fortran_order and shape");
    return {type_of(*descr), descr->starts_with('>'), *fortran_order, *shape};
  }

 private:
  static DType type_of(std::string_view descr) {
    const std::string_view code = descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()));
    // NumPy saves the types that ml_dtypes adds, which JAX uses, as so many bytes. Only one of them has two.
    if (code == "V2" || code == "bfloat16") return DType::BF16;
    if (code == "V1" || code == "f1") fail("it does not say which 8-bit float it holds; save it as safetensors");
    const auto found = std::ranges::find(kTypeCodes, code) - kTypeCodes.begin();
    if (!code.empty() && found < std::ssize(kTypeCodes)) return static_cast<DType>(found);
    fail("its type '{}' is not a bool, an integer or a float of up to 64 bits; convert it with astype() before saving",
         descr.substr(0, 32));
  }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail("its header is malformed: expected {}", token);
  }

  std::string_view string() {
    const std::string_view quote = accept("\"") ? "\"" : "'";
    if (quote == "'") expect(quote);
    const std::string_view text = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(text.size());
    expect(quote);
    return text;
  }

  Shape tuple() {
    Shape shape;
    expect("(");
    while (!accept(")")) {
      if (shape.size() == kMaxTensorRank) fail("it has more than {} axes", kMaxTensorRank);
      std::int64_t extent = -1;
      rest_.remove_prefix(std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent).ptr - rest_.data());
      if (extent < 0) fail("its header is malformed: expected an extent");
      shape.push_back(extent);
      accept("L");  // as Python 2 wrote long integers
      accept(",");
    }
    return shape;
  }

  std::string_view rest_;
};

std::string_view take(std::string_view& file, std::size_t bytes) {
  if (file.size() < bytes) fail("it is cut short, inside its header");
  const std::string_view taken = file.substr(0, bytes);
  file.remove_prefix(bytes);
  return taken;
}

Header take_header(std::string_view& file) {
  if (!file.starts_with(kNpyMagic)) fail("it is not a NumPy .npy file");
  const int version = static_cast<unsigned char>(take(file, kNpyMagic.size() + 2)[kNpyMagic.size()]);
  if (version < 1 || version > 3) fail("it is a version {} .npy file, and Kiln reads versions 1 to 3", version);
  const DType length_type = version == 1 ? DType::U16 : DType::U32;
  const Bits length = load_scalar(length_type, take(file, size_of(length_type)).data());
  return HeaderParser(take(file, length)).parse();
}

void copy_from_fortran_order(std::string_view source, Array& array) {
  const Shape& shape = array.shape();
  const std::size_t element = size_of(array.type());
  for (std::size_t from = 0; from < array.size(); ++from) {
    std::size_t to = 0;
    std::size_t rest = from;
    for (const std::int64_t extent : shape) {
      to = to * extent + rest % extent;
      rest /= extent;
    }
    source.copy(array.data() + to * element, element, from * element);
  }
}

}  // namespace

Array parse_npy(std::string_view file) {
  const Header header = take_header(file);
  const std::size_t element = size_of(header.type);
  const std::size_t bytes = count_elements(header.type, header.shape) * element;
  if (file.size() < bytes) {
    fail("it is cut short: {} takes {} bytes, and it has {}", to_string(header.type, header.shape), bytes, file.size());
  }
  Array array(header.type, header.shape);
  if (header.fortran_order) {
    copy_from_fortran_order(file, array);
  } else {
    file.copy(array.data(), bytes);
  }
  if (header.big_endian) {
    for (char* at = array.data(); at < array.data() + bytes; at += element) std::reverse(at, at + element);
  }
  return array;
}

std::string format_npy(const Array& array) {
  const std::string_view code = kTypeCodes[static_cast<std::size_t>(array.type())];
  if (code.empty()) return format_npy(array.converted(is_float(array.type()) ? DType::F32 : DType::I8));

  std::string shape;
  for (const std::int64_t extent : array.shape()) shape += fmt::format("{}{}", shape.empty() ? "" : ", ", extent);
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  size_of(array.type()) == 1 ? '|' : '<', code, shape, array.shape().size() == 1 ? "," : "");
  constexpr std::size_t prefix_bytes = kNpyMagic.size() + 4;
  header.append(63 - (prefix_bytes + header.size()) % 64, ' ').push_back('\n');

  std::string file(kNpyMagic);
  file.append({1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)});
  file += header;
  file.append(array.data(), array.bytes());
  return file;
}

}  // namespace kiln::tools
