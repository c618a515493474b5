#include "jit/cache/version_one.h"

#include <kiln/error.h>

#include <algorithm>
#include <span>

#include "runtime/store/codec.h"
#include "runtime/support/embedded_file.h"

namespace kiln {

std::span<const EmbeddedFile> version_one_library();

std::optional<KernelSource> with_library_of_version_one(const KernelSource& kernel_source) {
  const std::span<const SourceFile> originals = kernel_source.files();
  if (std::ranges::none_of(originals, is_from_library)) return std::nullopt;

  std::vector<std::string> library;
  store::Reader({1, version_one_library().front().text})(library);
  try {
    const std::vector<SourceFile> portable = kernel_source.program->portable_files();
    std::vector<SourceFile> files = portable;
    std::erase_if(files, is_from_library);
    for (std::size_t i = 0; i < library.size(); i += 2) files.push_back({library[i], library[i + 1]});
    if (is_from_library(originals.front())) {
      const auto own = std::ranges::find(files, library_name_of(originals.front()), &SourceFile::name);
      if (own == files.end()) return std::nullopt;
      std::iter_swap(files.begin(), own);
    }
    KernelSource former(Program::from_files(files), kernel_source.name());

    // Making files portable may rewrite their imports, and the digest is of the text as it was written.
    files = former.program->files();
    for (SourceFile& file : files) {
      if (!is_from_library(file))
        file.text = originals[std::ranges::find(portable, file.name, &SourceFile::name) - portable.begin()].text;
    }
    former.digest = digest_of(former.name(), files);
    return former;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace kiln
