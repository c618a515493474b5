#include "tools/tensors/safetensors.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/abi/signature.h"
#include "runtime/support/fail.h"

namespace kiln::tools {
namespace {

constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

/// By `DType`.
constexpr std::array<std::string_view, kTypeTable.size()> kTypeNames = {
    "BOOL", "I8",   "U8",  "I16", "U16",         "I32",         "U32",     "I64", "U64", "F8_E4M3", "F8_E5M2",
    "F16",  "BF16", "F32", "F64", "F8_E4M3FNUZ", "F8_E5M2FNUZ", "F8_E8M0", "I4",  "U4",  "F4"};

Array read_tensor(InputFile& file, std::uint64_t start, const std::string& name, const nlohmann::json& entry) {
  const auto type_name = entry.at("dtype").get<std::string>();
  const auto found = std::ranges::find(kTypeNames, type_name) - kTypeNames.begin();
  if (found == std::ssize(kTypeNames)) fail("`{}` holds {}, which is no type of Kiln's", name, type_name.substr(0, 32));
  const auto type = static_cast<DType>(found);
  const auto shape = entry.at("shape").get<Shape>();
  if (shape.size() > kMaxTensorRank) fail("`{}` has more than {} axes", name, kMaxTensorRank);
  const auto [first, end] = entry.at("data_offsets").get<std::pair<std::uint64_t, std::uint64_t>>();
  if (std::ranges::any_of(shape, [](std::int64_t extent) { return extent < 0; }) || first > end ||
      end - first != (count_elements(type, shape) * width_of(type) + 7) / 8) {
    fail("its header is malformed: `{}` is {}, at bytes {} to {}", name, to_string(type, shape), first, end);
  }
  const std::string bytes = file.read(start + std::min(first, file.size()), end - first);
  Array array(type, shape);
  bytes.copy(array.data(), bytes.size());
  return array;
}

}  // namespace

Array read_safetensors(InputFile& file, const std::function<std::string(const std::vector<std::string>&)>& choose) {
  const std::uint64_t header_bytes = file.number(0, 8);
  if (header_bytes > kMaxHeaderBytes) fail("its header is too large for a safetensors file");
  try {
    const nlohmann::json header = nlohmann::json::parse(file.read(8, header_bytes));
    std::vector<std::string> names;
    for (const auto& item : header.items()) {
      if (item.key() != "__metadata__") names.push_back(item.key());
    }
    const std::string name = choose(names);
    return read_tensor(file, 8 + header_bytes, name, header.at(name));
  } catch (const nlohmann::json::exception& error) {
    fail("its safetensors header is malformed: {:.200}", error.what());
  }
}

}  // namespace kiln::tools
