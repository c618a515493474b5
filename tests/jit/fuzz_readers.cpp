// Feeds bytes to the readers of stored files, which must give a usable value or throw `Error`. libFuzzer calls this
// under `./dev fuzz`, and so does a seeded test.

#include <kiln/error.h>

#include "runtime/evaluate_formula.h"
#include "runtime/store/codec.h"
#include "runtime/store/describe.h"
#include "runtime/store/digest.h"
#include "runtime/store/records.h"
#include "tools/npy.h"

namespace kiln {
namespace {

/// Mends the checksum, so that damage reaches the code behind it.
std::string with_checksum(std::string_view file) {
  const std::string_view covered = file.substr(0, file.size() - std::min(file.size(), store::kDigestBytes));
  return std::string(covered) + store::digest(covered);
}

void use(const Formula& formula) {
  FormulaValues(formula).evaluate([](const Input& input) { return Bits{input.index}; });
}

void read_bundle(std::string_view file) {
  for (const store::BundledKernel& kernel : store::decode_bundle(file).kernels) {
    use(kernel.signature.formula);
    for (const store::BundledKernel::Use& one : kernel.uses) {
      store::describe(kernel.signature, one.variant, one.sizes);
      use(kernel.images[one.image].recipe.formula);
    }
  }
}

void read(std::string_view file) {
  if (file.starts_with("KILNBDL")) {
    read_bundle(with_checksum(file));
  } else if (file.starts_with("KILNIMG")) {
    const store::ImageEntry entry = store::decode_image_entry(with_checksum(file));
    store::describe(entry.signature, entry.variant);
    use(entry.image.recipe.formula);
  } else if (file.starts_with("KILNCHO")) {
    const store::ChoiceEntry entry = store::decode_choice_entry(with_checksum(file));
    store::describe(entry.signature, entry.variant, entry.sizes);
  } else if (file.starts_with("KILNTUN")) {
    const store::TuningEntry entry = store::decode_tuning_entry(with_checksum(file));
    store::describe(entry.signature, entry.variant, entry.sizes);
  } else {
    tools::format_npy(tools::parse_npy(file));
  }
}

}  // namespace
}  // namespace kiln

/// Gives 0 if the bytes were read and 1 if they were refused.
int read_or_refuse(std::string_view file) {
  try {
    kiln::read(file);
    return 0;
  } catch (const kiln::Error&) {
    return 1;
  }
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  read_or_refuse({reinterpret_cast<const char*>(data), size});
  return 0;
}
