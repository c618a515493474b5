#include <kiln/bundle.h>

#include "runtime/store/bundle_source.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/transaction.h"

namespace kiln {

Bundle::Bundle(std::string_view bytes, std::string name) : name_(std::move(name)) {
  try {
    contents_ = std::make_shared<const store::BundleContents>(store::decode_bundle(bytes));
  } catch (const Error& error) {
    fail("cannot load {}: {}", name_, error.what());
  }
}

Bundle::Bundle(const std::string& path) : Bundle(os::read_file(path), path) {}

Bundle Bundle::from_bytes(std::string_view bytes, const std::string& name) { return {bytes, name}; }

std::vector<std::string> Bundle::kernel_names() const {
  std::vector<std::string> names;
  for (const store::BundledKernel& kernel : contents_->kernels) names.push_back(kernel.signature.name);
  return names;
}

std::string Bundle::bytes() const { return store::encode(*contents_); }

void Bundle::save(const std::string& path) const {
  os::FileTransaction transaction;
  transaction.add(path, bytes());
  transaction.commit();
}

Kernel Bundle::kernel(std::string_view name) const { return Kernel(store::bundle_source(*this, name)); }

}  // namespace kiln
