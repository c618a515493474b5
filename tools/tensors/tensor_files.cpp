#include "tools/tensors/tensor_files.h"

#include <algorithm>

#include "runtime/store/describe.h"
#include "runtime/support/fail.h"
#include "tools/tensors/npy.h"
#include "tools/tensors/safetensors.h"
#include "tools/tensors/zip.h"

namespace kiln::tools {
namespace {

using namespace std::string_view_literals;

struct Format {
  std::string_view sign;
  std::string_view name;
};

/// By their first bytes.
constexpr auto kForeignStarts = std::to_array<Format>({
    {"\x80\x02\x8a\x0a\x6c\xfc", "a PyTorch checkpoint"},
    {"\x80\x02", "a Python pickle"},
    {"\x80\x03", "a Python pickle"},
    {"\x80\x04", "a Python pickle"},
    {"\x80\x05", "a Python pickle"},
    {"\x89HDF", "an HDF5 file"},
    {"MATLAB ", "a MATLAB file"},
    {"GGUF", "a GGUF file"},
    {"PAR1", "a Parquet file"},
    {"ARROW1", "an Arrow file"},
    {"KILNBDL", "a Kiln bundle"},
    {"\x89PNG", "a PNG image"},
    {"\xff\xd8\xff", "a JPEG image"},
    {"\x1f\x8b", "compressed with gzip"},
    {"BZh", "compressed with bzip2"},
    {"\xfd\x37zXZ", "compressed with xz"},
    {"\x28\xb5\x2f\xfd", "compressed with zstd"},
    {"version https://git-lfs", "a Git LFS pointer, whose file has not been fetched"},
});

/// By their extensions, for want of such bytes.
constexpr auto kForeignEnds = std::to_array<Format>({
    {".onnx", "an ONNX model"},
    {".tflite", "a TensorFlow Lite model"},
    {".tar", "a tar archive"},
    {".csv", "CSV text"},
    {".json", "JSON text"},
});

[[noreturn]] void refuse(std::string_view format) {
  fail("it is {}; Kiln reads NumPy's .npy and .npz, and safetensors", format);
}

std::string_view foreign_format(std::string_view path, std::string_view start) {
  for (const auto& [sign, name] : kForeignStarts) {
    if (start.starts_with(sign)) return name;
  }
  for (const auto& [sign, name] : kForeignEnds) {
    if (path.ends_with(sign)) return name;
  }
  const auto is_text = [](unsigned char byte) { return byte >= ' ' || byte == '\t' || byte == '\r' || byte == '\n'; };
  return std::ranges::all_of(start, is_text) ? "text, and not a NumPy file"sv : "not a NumPy or safetensors file"sv;
}

std::string choose(std::vector<std::string> names, const std::string& name, const std::string& usual_name) {
  constexpr std::size_t most_shown = 20;
  if (names.empty()) fail("it holds no tensor");
  if (name.empty() && names.size() == 1) return names.front();
  const std::string& wanted = name.empty() ? usual_name : name;
  if (std::ranges::count(names, wanted) != 0) return wanted;
  if (names.size() > most_shown) {
    names[most_shown] = fmt::format("and {} more", names.size() - most_shown);
    names.resize(most_shown + 1);
  }
  fail("it holds no tensor called `{}`; add :NAME to the path, with one of {}", wanted, store::join(names, ", "));
}

Array read_npz(InputFile& file, const std::string& name, const std::string& usual_name) {
  constexpr std::string_view extension = ".npy";
  const std::map<std::string, ZipMember> members = list_zip(file);
  std::vector<std::string> names;
  for (const auto& [path, member] : members) {
    if (path.ends_with("/data.pkl")) refuse("a PyTorch checkpoint");
    if (path.ends_with(extension)) names.push_back(path.substr(0, path.size() - extension.size()));
  }
  if (names.empty()) refuse("a ZIP archive with no .npy file in it");
  return parse_npy(unzip(file, members.at(choose(names, name, usual_name) + std::string(extension))));
}

}  // namespace

Array read_tensor_file(const std::string& path, const std::string& name, const std::string& usual_name) {
  InputFile file(path);
  if (file.size() == 0) fail("it is empty");
  const std::string start = file.read(0, std::min<std::uint64_t>(file.size(), 256));
  // Safetensors has no mark, and the length of its header may begin as another format does.
  if (start.size() > 8 && start.substr(4, 5) == "\0\0\0\0{"sv)
    return read_safetensors(file, [&](const auto& names) { return choose(names, name, usual_name); });
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return read_npz(file, name, usual_name);
  if (!start.starts_with(kNpyMagic)) refuse(foreign_format(path, start));
  if (!name.empty()) fail("it is an .npy file, whose one array has no name");
  return parse_npy(file.read(0, file.size()));
}

}  // namespace kiln::tools
