#include "jit/record.h"

#include <algorithm>
#include <filesystem>

#include "runtime/store/describe.h"
#include "runtime/store/digest.h"
#include "runtime/support/fail.h"
#include "runtime/support/log.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/streams.h"
#include "runtime/support/os/transaction.h"

namespace kiln {
namespace {

/// Saves text that no file holds beside the manifest, and gives its name there. With imports it takes a folder.
std::string save_beside(const std::string& manifest, const KernelSource& kernel_source) {
  std::vector<SourceFile> files = kernel_source.program->portable_files();
  std::erase_if(files, is_from_library);
  std::string folder = fmt::format("{}.{}", manifest, store::hex_digest(kernel_source.lineage).substr(0, 8));
  const std::size_t start_of_name = manifest.size() - os::file_name_of(manifest).size();
  os::FileTransaction transaction;
  std::string copy = folder + ".kiln";
  if (files.size() > 1) {
    // Imports may lie above the first file, which therefore goes that deep.
    std::string above;
    for (const SourceFile& file : files) {
      for (; file.name.starts_with(above + "../"); above += "../") folder += "/in";
    }
    for (const SourceFile& file : files) os::make_folders(os::folder_of(os::join(folder, file.name)));
    for (const SourceFile& file : std::span(files).subspan(1)) transaction.add(os::join(folder, file.name), file.text);
    copy = os::join(folder, os::join(os::folder_of(files[0].name), os::file_name_of(copy)));
  }
  transaction.add(copy, files[0].text);
  transaction.commit();
  return copy.substr(start_of_name);
}

/// `origin` as seen from the manifest's folder, so that the two can be moved together.
std::string relative_to(const std::string& manifest, const std::string& origin) {
  const auto path_of = [](const std::string& text) {
    return std::filesystem::path(std::u8string(text.begin(), text.end()));
  };
  const std::u8string relative =
      path_of(origin).lexically_relative(path_of(os::canonical(os::folder_of(manifest)))).generic_u8string();
  if (relative.empty()) return origin;  // It is the library's, or on another drive.
  const std::string text(relative.begin(), relative.end());
  return text.find(':') == std::string::npos ? text : "./" + text;  // Else it could read as `lib:` or a drive.
}

}  // namespace

std::string origin_of(const KernelSource& kernel_source) {
  if (!kernel_source.program || kernel_source.program->is_specialized()) return "";
  const SourceFile& file = kernel_source.files().front();
  if (is_from_library(file)) return file.name;
  return os::status(file.name) ? os::canonical(file.name) : "";
}

void record_use(const std::string& path, const KernelSource& kernel_source, const std::string& origin,
                const Variant& variant, const SizeClass& sizes) {
  try {
    if (!kernel_source.program) fail("a manifest cannot name {}, which has no text", kernel_source.name());
    const auto is_the_manifest = [&](const SourceFile& file) { return os::is_same_file(path, file.name); };
    if (path.ends_with(".kiln") || std::ranges::any_of(kernel_source.files(), is_the_manifest))
      fail("{} is a program, not a manifest", path);
    const std::string program = origin.empty() ? save_beside(path, kernel_source) : relative_to(path, origin);
    const std::string line = fmt::format("\"{}\" --kernel {} {}\n", program, kernel_source.name(),
                                         store::describe(kernel_source.signature, variant, sizes));
    const std::string old = os::status(path) ? os::read_file(path) : "";
    if (old.find('\0') != std::string::npos) fail("{} is not UTF-8 text", path);
    if (old.find(line) == std::string::npos)
      os::append_file(path, old.empty() || old.ends_with('\n') ? line : "\n" + line);
  } catch (const Error& error) {
    warn_once("record", fmt::format("the kernels in use are not being recorded: {}", error.what()));
  }
}

}  // namespace kiln
