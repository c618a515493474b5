#include "tests/jit/readers.h"

#include <kiln/error.h>

#include "runtime/abi/evaluate_formula.h"
#include "runtime/store/codec.h"
#include "runtime/store/describe.h"
#include "runtime/store/digest.h"
#include "runtime/store/records.h"
#include "tools/tensors/npy.h"

namespace kiln::test {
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
      use(kernel.images[one.image].launch_plan.formula);
    }
  }
}

void read(std::string_view file) {
  if (file.starts_with("KILNBDL")) {
    read_bundle(with_checksum(file));
  } else if (file.starts_with("KILNIMG")) {
    const store::ImageEntry entry = store::decode_image_entry(with_checksum(file));
    store::describe(entry.signature, entry.variant);
    use(entry.image.launch_plan.formula);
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

bool read_or_refuse(std::string_view file) {
  try {
    read(file);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace kiln::test
