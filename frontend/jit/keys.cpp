#include "frontend/jit/keys.h"

#include "runtime/os/files.h"
#include "runtime/store/digest.h"
#include "runtime/store/records.h"
#include "runtime/store/tier.h"

namespace kiln {
namespace {

std::string key_of(const std::vector<std::string>& parts, std::string_view suffix = {}) {
  return store::hex_digest(store::key_bytes(parts)).append(suffix);
}

}  // namespace

Keys::Keys(const Job& job, const ScheduleOverride& forced, bool line_info, bool warming) {
  const std::string facts = store::key_bytes(job.variant);
  const std::string sizes = store::key_bytes(job.sizes);
  family = key_of({job.definition.digest, store::key_bytes(Variant{.constants = job.variant.constants})});
  tuning = key_of({family, job.backend.name() + forced.text(), facts, sizes}, store::kTuningSuffix);
  std::vector<std::string> options = {job.backend.name(), job.backend.identity().value_or(""), forced.text()};
  if (line_info) {
    for (const SourceFile& file : job.definition.program.files()) options.push_back(os::file_name_of(file.name));
  }
  setup = key_of(options);
  variant = key_of({family, setup, facts});
  choice = key_of({variant, sizes}, warming ? store::kWarmedChoiceSuffix : store::kChoiceSuffix);
}

std::string Keys::image(const Choice& chosen) const { return key_of({variant, chosen.text}, store::kImageSuffix); }

}  // namespace kiln
