#include "jit/kernel_source.h"

#include "runtime/store/bundle_source.h"
#include "runtime/store/digest.h"
#include "runtime/store/records.h"
#include "runtime/support/fail.h"

namespace kiln {
namespace {

class FromText : public IrGenerator {
 public:
  FromText(Program program, std::string kernel) : program_(std::move(program)), kernel_(std::move(kernel)) {}

  std::vector<Candidate> candidates(const Variant& variant) const override {
    return program_.candidates(kernel_, variant);
  }
  ir::Kernel as_written(const Variant& variant, const Candidate& candidate) const override {
    return program_.as_written(kernel_, variant, candidate);
  }
  ir::Kernel instantiate(const Variant& variant, const Candidate& candidate) const override {
    return program_.instantiate(kernel_, variant, candidate);
  }
  std::vector<Diagnostic> warnings(const Variant& variant) const override {
    return program_.warnings(kernel_, variant);
  }

 private:
  Program program_;
  std::string kernel_;
};

}  // namespace

KernelSource::KernelSource(const Program& text, std::string_view kernel) : program(text) {
  const std::vector<std::string> names = text.kernel_names();
  signature = text.signature(names[store::find_kernel(names, kernel, text.files().front().name)]);
  generator = std::make_shared<FromText>(text, name());
  digest = digest_of(name(), text.files());

  std::vector<SourceFile> own = text.files();
  if (is_from_library(own.front())) own = {{.text = library_name_of(own.front())}};
  std::erase_if(own, is_from_library);
  lineage = digest_of(name(), own);
}

KernelSource::KernelSource(std::shared_ptr<const IrGenerator> generator, Signature signature, const std::string& digest)
    : generator(std::move(generator)), signature(std::move(signature)), digest(digest), lineage(digest) {}

KernelSource KernelSource::gradient() const {
  if (!program) fail("{} has no text to derive a gradient from", name());
  return {program->with_gradient(name()), backward_name(name())};
}

std::span<const SourceFile> KernelSource::files() const {
  return program ? program->files() : std::span<const SourceFile>();
}

std::string digest_of(const std::string& kernel, const std::vector<SourceFile>& files) {
  std::vector<std::string> parts = {kernel};
  for (const SourceFile& file : files) parts.push_back(file.text);
  return store::digest(store::key_bytes(parts));
}

ir::Kernel KernelSource::first_candidate(const Variant& variant) const {
  return generator->instantiate(variant, generator->candidates(variant).front());
}

ir::Kernel KernelSource::reference(const Variant& variant) const {
  first_candidate(variant);  // It is refused for what a compiler would refuse it.
  return generator->as_written(variant, generator->candidates(variant).front());
}

std::vector<std::string> KernelSource::warn_of(const Variant& variant) const {
  std::vector<std::string> all;
  for (const Diagnostic& warning : generator->warnings(variant)) warnings->warn(all.emplace_back(to_string(warning)));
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
