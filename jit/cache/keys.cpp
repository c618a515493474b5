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
std::string family_of(const Job& job) {
  const Definition& definition = job.definition;
  return family_of(definition.lineage, is_from_library(definition.program.files().front()) ? Variant{} : job.variant);
}

}  // namespace

Keys::Keys(const Job& job, const ScheduleOverride& forced, bool line_info, bool warming)
    : family(family_of(job)),
      search(job.backend.name() + forced.text()),
      tuning(tuning_in(family, job.variant, job.sizes)),
      edition(key_of({job.definition.digest, compiler_digest()})) {
  std::vector<std::string> options = {edition, search, job.backend.identity().value_or("")};
  if (line_info) {
    for (const SourceFile& file : job.definition.program.files()) options.push_back(os::file_name_of(file.name));
  }
  setup = key_of(options);
  variant = key_of({family, setup, store::key_bytes(job.variant)});
  choice = key_of({variant, store::key_bytes(job.sizes)}, warming ? store::kWarmedChoiceSuffix : store::kChoiceSuffix);
}

std::string Keys::image(const Choice& chosen) const { return key_of({variant, chosen.text}, store::kImageSuffix); }

std::string Keys::tuning_in(const std::string& some_family, const Variant& facts, const SizeClass& sizes) const {
  return key_of({some_family, search, store::key_bytes(facts), store::key_bytes(sizes)}, store::kTuningSuffix);
}

std::vector<std::string> families_of(const Job& job) {
  std::vector<std::string> families = {family_of(job)};
  if (const std::optional<Definition> former = with_library_of_version_one(job.definition)) {
    for (const Variant& variant : store::translate(job.variant, job.definition.signature, former->signature))
      families.push_back(family_of(former->digest, variant));
  }
  return families;
}

}  // namespace kiln
