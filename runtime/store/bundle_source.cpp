#include "runtime/store/bundle_source.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <tuple>

#include "runtime/device/resolve_target.h"
#include "runtime/launch/aliasing.h"
#include "runtime/store/describe.h"
#include "runtime/store/select.h"
#include "runtime/support/fail.h"
#include "runtime/support/log.h"
#include "runtime/support/os/process.h"

namespace kiln::store {
namespace {

void add_once(std::vector<std::string>& list, const std::string& item) {
  if (std::ranges::count(list, item) == 0) list.push_back(item);
}

class BundleSource : public VariantSource {
 public:
  BundleSource(Bundle bundle, std::string_view kernel, std::string arch, Fallback fallback)
      : bundle_(std::move(bundle)),
        kernel_(find_kernel(bundle_, kernel)),
        arch_(std::move(arch)),
        make_fallback_(std::move(fallback)) {
    for (const BundledKernel::Use& use : kernel_.uses) {
      offers_.push_back({&use.variant, &use.sizes, &kernel_.images[use.image]});
    }
  }

  const Signature& signature() const override { return kernel_.signature; }

  std::shared_ptr<const Runnable> find(const Variant& variant, const SizeClass& sizes, Device device) override {
    std::vector<std::string> refusals;
    if (auto runnable = load_best(variant, sizes, device, refusals)) return runnable;

    const std::string miss = explain_miss(variant, device, resolve_target(arch_, device).target, refusals);
    if (!make_fallback_) throw Error(miss);
    log_at(LogLevel::Info, "{}", miss);
    try {
      return fallback().find(variant, sizes, device);
    } catch (const Error& error) {
      fail("{}\nThe JIT could not stand in: {}", miss, error.what());
    }
  }

  bool runs_in_place(const Variant& variant, const SizeClass& sizes, Device device) override {
    std::vector<std::string> refusals;
    if (load_best(variant, sizes, device, refusals)) return true;
    // A copy is better than a compile, but a call that needs the JIT anyway may as well run in place.
    if (!make_fallback_ || kernel_.sources.empty()) return false;
    return !load_best(with_aliases(variant, {}), sizes, device, refusals) &&
           fallback().runs_in_place(variant, sizes, device);
  }

  // With no text to read a default from, the value is the one on which all the images that could serve agree.
  std::vector<std::optional<Constant>> with_defaults(std::vector<std::optional<Constant>> constants) override {
    if (make_fallback_ && !kernel_.sources.empty()) return fallback().with_defaults(std::move(constants));
    const auto allows = [](const auto& given, const auto& held) { return !given || !held || given == held; };
    std::optional<std::vector<std::optional<Constant>>> agreed;
    for (const BundledKernel::Use& use : kernel_.uses) {
      if (!std::ranges::equal(constants, use.variant.constants, allows)) continue;
      if (!agreed) agreed = use.variant.constants;
      for (std::size_t i = 0; i < constants.size(); ++i) {
        if (constants[i] || (*agreed)[i] != use.variant.constants[i]) (*agreed)[i] = constants[i];
      }
    }
    return agreed.value_or(constants);
  }

 private:
  std::shared_ptr<const Runnable> load_best(const Variant& variant, const SizeClass& sizes, Device device,
                                            std::vector<std::string>& refusals) {
    DeviceApi& api = open_device(device);
    const ResolvedTarget resolved = resolve_target(arch_, device);
    const bool overridden = resolved.source == TargetSource::Flag || resolved.source == TargetSource::Env;
    const Need need{signature(), variant, sizes, api.info(), overridden ? resolved.target.name : ""};
    for (const std::size_t index : rank_offers(offers_, need, refusals)) {
      try {
        return load(kernel_.uses[index], api);
      } catch (const Error& error) {
        add_once(refusals, fmt::format("{}: {}", arch_of(*offers_[index].image), error.what()));
      }
    }
    return nullptr;
  }

  std::shared_ptr<const Runnable> load(const BundledKernel::Use& use, DeviceApi& api) {
    const Device device = api.info().device;
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<const Runnable>& runnable = loaded_[{use.image, device.kind, device.index}];
    if (!runnable) {
      const Image& image = kernel_.images[use.image];
      runnable = api.load(image);
      for (const std::string& warning : image.warnings) warnings_.warn(warning);
      log_at(LogLevel::Info, "{} for {}, from {}: {}", signature().name, arch_of(image), bundle_.name(), use.notes);
    }
    return runnable;
  }

  VariantSource& fallback() {
    const std::scoped_lock lock(mutex_);
    if (!fallback_) fallback_ = make_fallback_();
    return *fallback_;
  }

  std::string explain_miss(const Variant& variant, Device device, const Target& target,
                           const std::vector<std::string>& refusals) const {
    std::map<std::string, std::vector<std::string>> held;
    for (const Offer& offer : offers_) {
      add_once(held[describe_essentials(signature(), *offer.variant)], arch_of(*offer.image));
    }
    const std::string wanted = describe_essentials(signature(), variant);
    std::string text = fmt::format("{} has no image of {} for {} ({}). It holds:", bundle_.name(),
                                   join({signature().name, wanted}), kiln::to_string(device), target.name);
    for (const auto& [essentials, archs] : held) {
      text += fmt::format("\n  {} for {}", join({signature().name, essentials}), join(archs, ", "));
    }
    for (const std::string& refusal : refusals) text += "\n  not usable: " + refusal;
    return text + "\nMake it again, adding this to what it was made with: " +
           join({"kiln bundle", kernel_.program, "--kernel", signature().name, "-arch", arch_to_ask_for(target.name),
                 wanted});
  }

  const Bundle bundle_;
  const BundledKernel& kernel_;
  const std::string arch_;
  const Fallback make_fallback_;
  std::vector<Offer> offers_;  ///< by `kernel_.uses`

  os::Mutex mutex_;
  KernelWarnings warnings_;
  std::map<std::tuple<std::uint32_t, DeviceKind, int>, std::shared_ptr<const Runnable>> loaded_;
  std::shared_ptr<VariantSource> fallback_;
};

}  // namespace

std::size_t find_kernel(const std::vector<std::string>& names, std::string_view wanted, std::string_view holder) {
  if (names.empty()) fail("{} holds no kernel", holder);
  if (wanted.empty() && names.size() == 1) return 0;
  if (wanted.empty()) fail("{} holds several kernels, so name one (with --kernel): {}", holder, join(names, ", "));
  const auto found = std::ranges::find(names, wanted);
  if (found == names.end()) fail("{} has no kernel '{}'; it holds {}", holder, wanted, join(names, ", "));
  return found - names.begin();
}

const BundledKernel& find_kernel(const Bundle& bundle, std::string_view name) {
  return bundle.contents()->kernels[find_kernel(bundle.kernel_names(), name, bundle.name())];
}

std::shared_ptr<VariantSource> bundle_source(const Bundle& bundle, std::string_view kernel, std::string arch,
                                             Fallback fallback) {
  return std::make_shared<BundleSource>(bundle, kernel, std::move(arch), std::move(fallback));
}

}  // namespace kiln::store
