#include "jit/cache/keys.h"

#include "jit/cache/version_one.h"
#include "runtime/store/digest.h"
#include "runtime/store/records.h"
#include "runtime/store/tier.h"
#include "runtime/store/translate.h"
#include "runtime/support/os/files.h"

namespace kiln {
namespace {

std::string key_of(const std::vector<std::string>& parts, std::string_view suffix = {}) {
  return store::hex_digest(store::key_bytes(parts)).append(suffix);
}

std::string family_of(const std::string& digest, const Variant& variant) {
  return key_of({digest, store::key_bytes(Variant{.constants = variant.constants})});
}

// A later release may give a library kernel other compile-time parameters, so its family covers none.
std::string family_of(const CompileRequest& request) {
  const KernelSource& kernel_source = request.kernel_source;
  return family_of(kernel_source.lineage, is_library_kernel(kernel_source) ? Variant{} : request.variant);
}

}  // namespace

Keys::Keys(const CompileRequest& request, const ScheduleOverride& forced, bool line_info, bool warming)
    : family(family_of(request)),
      search(request.backend.name() + forced.text()),
      tuning(tuning_in(family, request.variant, request.sizes)),
      edition(key_of({request.kernel_source.digest, compiler_digest()})) {
  std::vector<std::string> options = {edition, search, request.backend.identity().value_or("")};
  if (line_info) {
    for (const SourceFile& file : request.kernel_source.files()) options.push_back(os::file_name_of(file.name));
  }
  setup = key_of(options);
  variant = key_of({family, setup, store::key_bytes(request.variant)});
  choice =
      key_of({variant, store::key_bytes(request.sizes)}, warming ? store::kWarmedChoiceSuffix : store::kChoiceSuffix);
}

std::string Keys::image(const std::string& config) const { return key_of({variant, config}, store::kImageSuffix); }

std::string Keys::tuning_in(const std::string& some_family, const Variant& facts, const SizeClass& sizes) const {
  return key_of({some_family, search, store::key_bytes(facts), store::key_bytes(sizes)}, store::kTuningSuffix);
}

std::vector<std::string> families_of(const CompileRequest& request) {
  std::vector<std::string> families = {family_of(request)};
  if (const std::optional<KernelSource> former = with_library_of_version_one(request.kernel_source)) {
    for (const Variant& variant : store::translate(request.variant, request.kernel_source.signature, former->signature))
      families.push_back(family_of(former->digest, variant));
  }
  return families;
}

}  // namespace kiln
