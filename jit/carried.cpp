#include "jit/carried.h"

#include <kiln/error.h>

#include <algorithm>
#include <mutex>

#include "runtime/store/bundle_source.h"
#include "runtime/support/immortal.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/os.h"

namespace kiln {
namespace {

constexpr std::string_view kFileName = "kiln-cpu.kbundle";

const std::optional<Bundle>& carried_bundle() {
  return immortal([]() -> std::optional<Bundle> {
    const std::string folder = os::folder_of(os::module_path(&kFileName));
    if (folder.empty()) return std::nullopt;  // It is machine code, so the working directory is no place to look.
    const std::string path = os::join(folder, kFileName);
    return os::status(path) ? std::optional(Bundle(path)) : std::nullopt;
  });
}

std::shared_ptr<VariantSource> carried_source(const KernelSource& kernel_source) {
  const std::optional<Bundle>& bundle = carried_bundle();
  if (!bundle || std::ranges::count(bundle->kernel_names(), kernel_source.name()) == 0) return nullptr;
  if (kernel_source_in(*bundle, kernel_source.name()).digest != kernel_source.digest) return nullptr;
  return store::bundle_source(*bundle, kernel_source.name());
}

}  // namespace

std::shared_ptr<const Runnable> CarriedImages::find(const Variant& variant, const SizeClass& sizes, Device device) {
  VariantSource* const images = source();
  try {
    return images == nullptr ? nullptr : images->find(variant, sizes, device);
  } catch (const Error& miss) {
    log_at(LogLevel::Debug, "{}", miss.what());
    return nullptr;
  }
}

bool CarriedImages::runs_in_place(const Variant& variant, const SizeClass& sizes, Device device) {
  VariantSource* const images = source();
  return images != nullptr && images->runs_in_place(variant, sizes, device);
}

VariantSource* CarriedImages::source() {
  const std::scoped_lock lock(mutex_);
  if (!source_) source_ = carried_source(kernel_source_);
  return source_->get();
}

}  // namespace kiln
