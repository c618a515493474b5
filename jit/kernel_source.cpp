#include "jit/kernel_source.h"

#include "runtime/store/bundle_source.h"
#include "runtime/store/digest.h"
#include "runtime/store/records.h"
#include "runtime/support/fail.h"

namespace kiln {

KernelSource::KernelSource(Program text, std::string_view kernel) : program(std::move(text)) {
  const std::vector<std::string> names = program.kernel_names();
  signature = program.signature(names[store::find_kernel(names, kernel, program.files().front().name)]);

  digest = digest_of(name(), program.files());

  std::vector<SourceFile> own = program.files();
  if (is_from_library(own.front())) own = {{.text = library_name_of(own.front())}};
  std::erase_if(own, is_from_library);
  lineage = digest_of(name(), own);
}

std::string digest_of(const std::string& kernel, const std::vector<SourceFile>& files) {
  std::vector<std::string> parts = {kernel};
  for (const SourceFile& file : files) parts.push_back(file.text);
  return store::digest(store::key_bytes(parts));
}

ir::Kernel KernelSource::first_candidate(const Variant& variant) const {
  return program.instantiate(name(), variant, program.candidates(name(), variant).front());
}

ir::Kernel KernelSource::reference(const Variant& variant) const {
  first_candidate(variant);  // It is refused for what a compiler would refuse it.
  return program.as_written(name(), variant, program.candidates(name(), variant).front());
}

std::vector<std::string> KernelSource::warn_of(const Variant& variant) const {
  std::vector<std::string> all;
  for (const Diagnostic& warning : program.warnings(name(), variant))
    warnings->warn(all.emplace_back(to_string(warning)));
  return all;
}

KernelSource kernel_source_in(const Bundle& bundle, std::string_view kernel) {
  const store::BundledKernel& bundled = store::find_kernel(bundle, kernel);
  if (bundled.sources.empty()) fail("{} was made with --no-source, so it has only machine code", bundle.name());
  std::vector<SourceFile> files;
  for (const auto& [name, text] : bundled.sources) files.push_back({name, text});
  return {Program::from_files(files), bundled.signature.name};
}

}  // namespace kiln
