#include "jit/engine.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <tuple>

#include "compiler/gpu/toolchain/vendor.h"
#include "jit/cache/tuned.h"
#include "jit/options.h"
#include "jit/parallel.h"
#include "runtime/launch/aliasing.h"
#include "runtime/store/describe.h"
#include "runtime/store/select.h"
#include "runtime/store/translate.h"
#include "runtime/support/fail.h"
#include "runtime/support/log.h"

namespace kiln {
namespace {

// The stored ones name the files where they were then, and only save the checker's time when there are none.
void repeat_warnings(const CompileRequest& request, const Image& image) {
  if (!image.warnings.empty()) request.kernel_source.warn_of(request.variant);
}

}  // namespace

Engine::Engine(const JitOptions& options, Purpose purpose)
    : options_(with_environment(options)),
      purpose_(purpose),
      forced_(options.schedule),
      cache_(options_, purpose == Purpose::Warm) {}

Engine::Built Engine::build(const CompileRequest& request) {
  const Keys keys = keys_of(request);
  Built built = lookup_choice(keys);
  if (!built && purpose_ == Purpose::Use) built = choose_again(request, keys);
  if (!built) built = choose_and_compile(request, keys);
  repeat_warnings(request, built->image);
  // It may have come from one tier, and be missing from the other.
  if (purpose_ == Purpose::Warm) cache_.write(keys.family, built->name, store::encode(*built));
  return built;
}

std::shared_ptr<const Runnable> Engine::load(const CompileRequest& request, DeviceApi& device) {
  const Keys keys = keys_of(request);
  if (auto runnable = try_load(request, lookup_for_launch(request, keys), device)) return runnable;
  if (auto runnable = try_load(request, choose_again(request, keys), device)) return runnable;
  if (auto runnable = load_warmed(request, keys, device)) return runnable;

  std::string why = "strict mode forbids compiling it";
  try {
    if (!options_.strict && request.backend.identity()) {
      // The first may be the cache's image for another size class, which the driver may refuse.
      if (auto runnable = try_load(request, choose_and_compile(request, keys), device)) return runnable;
      return try_load(request, choose_and_compile(request, keys), device);
    }
    if (!options_.strict) why = request.backend.why_no_compiler();
  } catch (const vendor::NoCompiler& error) {
    why = error.what();
  }
  if (auto runnable = load_stand_in(request, keys, device)) return runnable;
  report_miss(request, why);
}

bool Engine::runs_in_place(const CompileRequest& request, DeviceApi& device) {
  const Keys keys = keys_of(request);
  if (lookup_for_launch(request, keys)) return true;
  return !options_.strict && request.backend.identity() ? is_safe_in_place(request)
                                                        : load_stand_in(request, keys, device) != nullptr;
}

std::vector<Config> Engine::configs(const CompileRequest& request) {
  std::vector<Config> all = rank_configs(request, forced_);
  if (const std::optional<store::Tuning> tuning = lookup_tuning(request, keys_of(request)))
    put_first(*tuning, request, all);
  return all;
}

bool Engine::trusts_cost_model(const CompileRequest& request) {
  return forced_.empty() && !lookup_tuning(request, keys_of(request));
}

std::shared_ptr<const Runnable> Engine::load(const CompileRequest& request, const Config& config, DeviceApi& device) {
  const Keys keys = keys_of(request);
  const auto runnable = try_load(request, lookup_or_compile(request, keys, config), device);
  return runnable ? runnable : try_load(request, lookup_or_compile(request, keys, config), device);
}

void Engine::remember_tuning(const CompileRequest& request, const Config& winner) {
  const Keys keys = keys_of(request);
  const store::TuningEntry entry{
      keys.tuning,   request.kernel_source.signature, request.variant,
      request.sizes, request.backend.name(),          tuning_of(request.kernel_source.signature, winner)};
  cache_.write(keys.family, keys.tuning, store::encode(entry));
  remember_choice(request, keys, keys.image(winner.text()));
  const std::scoped_lock lock(mutex_);
  winners_[keys.tuning] = entry.winner;
}

std::vector<CompileRequest> Engine::tuned_requests(const CompileRequest& request) {
  const Signature& signature = request.kernel_source.signature;
  std::vector<CompileRequest> requests;
  for (const std::string& family : families_of(request)) {
    for (const auto& entry : cache_.read_all<store::TuningEntry>(family, store::kTuningSuffix)) {
      if (entry.target != request.backend.name()) continue;
      for (const Variant& variant : store::translate(entry.variant, entry.signature, signature))
        requests.push_back({request.kernel_source, variant, store::translate(entry.sizes, entry.signature, signature),
                            request.backend});
    }
  }
  return requests;
}

std::optional<store::Tuning> Engine::lookup_tuning(const CompileRequest& request, const Keys& keys) {
  if (const std::scoped_lock lock(mutex_); winners_.contains(keys.tuning)) return winners_[keys.tuning];
  if (const auto entry = cache_.read<store::TuningEntry>(keys.family, keys.tuning)) return entry->winner;

  const Signature& signature = request.kernel_source.signature;
  for (const auto& [family, entry] : earlier_tunings(request, keys)) {
    const SizeClass sizes = store::translate(request.sizes, signature, entry.signature);
    for (const Variant& variant : store::translate(request.variant, signature, entry.signature)) {
      if (entry.name == keys.tuning_in(family, variant, sizes)) return entry.winner;
    }
  }
  return std::nullopt;
}

const Engine::EarlierTunings& Engine::earlier_tunings(const CompileRequest& request, const Keys& keys) {
  if (const std::scoped_lock lock(mutex_); earlier_tunings_.contains(keys.variant))
    return earlier_tunings_[keys.variant];
  const KernelSource& kernel_source = request.kernel_source;
  EarlierTunings found;
  for (const std::string& family :
       kernel_source.lineage == kernel_source.digest ? std::vector<std::string>{} : families_of(request)) {
    for (auto& entry : cache_.read_all<store::TuningEntry>(family, store::kTuningSuffix)) {
      if (family != keys.family || store::key_bytes(entry.signature) != store::key_bytes(kernel_source.signature))
        found.emplace_back(family, std::move(entry));
    }
  }
  const std::scoped_lock lock(mutex_);
  return earlier_tunings_.try_emplace(keys.variant, std::move(found)).first->second;
}

Engine::Slot& Engine::slot(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  return slots_[name];
}

Engine::Built Engine::lookup_image(const std::string& family, const std::string& name) {
  Slot& image = slot(name);
  const std::scoped_lock lock(image.mutex);
  if (image.built || image.refused) return image.built;
  if (auto entry = cache_.read<store::ImageEntry>(family, name)) {
    image.built = std::make_shared<const store::ImageEntry>(std::move(*entry));
    ++recalled_;
  }
  return image.built;
}

Engine::Built Engine::lookup_choice(const Keys& keys) {
  if (purpose_ == Purpose::Warm) return nullptr;  // A search may have changed the answer since.
  const auto choice = cache_.read<store::ChoiceEntry>(keys.family, keys.choice);
  return choice ? lookup_image(keys.family, choice->image) : nullptr;
}

Engine::Built Engine::lookup_for_launch(const CompileRequest& request, const Keys& keys) {
  const Built built = lookup_choice(keys);
  return built && is_right_with(built->image, aliases_of(request.kernel_source.signature, request.variant)) ? built
                                                                                                            : nullptr;
}

Engine::Built Engine::choose_again(const CompileRequest& request, const Keys& keys) {
  PriceBook* book = nullptr;
  if (const std::scoped_lock lock(mutex_); books_.contains(keys.variant)) book = &books_.at(keys.variant);
  if (book == nullptr || !forced_.empty() || lookup_tuning(request, keys)) return nullptr;
  const std::optional<std::string> config = book->cheapest(request.sizes);
  // The choice is not stored: writing a file takes longer than making it again.
  return config ? lookup_image(keys.family, keys.image(*config)) : nullptr;
}

Engine::Built Engine::choose_and_compile(const CompileRequest& request, const Keys& keys) {
  Built built;
  cache_.with_lease(keys.choice, [&] {
    built = lookup_choice(keys);
    if (built) return;
    const std::vector<Config> all = configs(request);
    std::unique_lock lock(mutex_);
    PriceBook& book = books_.try_emplace(keys.variant, all).first->second;
    lock.unlock();
    const bool heeds_spills = trusts_cost_model(request);
    const auto compile = [&](const Config& config) {
      const Built tried = lookup_or_compile(request, keys, config);
      return heeds_spills ? tried->spills : std::vector<int>{};
    };
    const Config chosen = choose_by_compiling(request, all, compile, std::bind_front(&PriceBook::refuse, &book));
    built = lookup_or_compile(request, keys, chosen);
    remember_choice(request, keys, built->name);
  });
  return built;
}

Engine::Built Engine::lookup_or_compile(const CompileRequest& request, const Keys& keys, const Config& config) {
  const std::string name = keys.image(config.text());
  if (Built built = lookup_image(keys.family, name)) return built;
  if (options_.strict) report_miss(request, "strict mode forbids compiling it");
  Slot& image = slot(name);
  const std::scoped_lock lock(image.mutex);
  if (image.built) return image.built;

  const auto start = std::chrono::steady_clock::now();
  Backend::Output output =
      run_abandonably([backend = request.backend, variant = request.variant, config, line_info = options_.line_info] {
        return backend.compile(config.kernel(), variant, config.schedule(), line_info);
      });
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
  output.image.warnings = request.kernel_source.warn_of(request.variant);
  output.image.in_place = safe_aliases(request, config.kernel());
  store::ImageEntry entry{name,
                          request.kernel_source.signature,
                          request.variant,
                          config.text() + "; " + output.report,
                          std::move(output.image),
                          std::move(output.spills)};
  log_at(LogLevel::Info, "compiled {} for {} in {:.0f} ms: {}", request.kernel_source.name(), request.backend.name(),
         took.count(), entry.notes);
  ++compiled_;

  cache_.write(keys.family, name, store::encode(entry));
  image.built = std::make_shared<const store::ImageEntry>(std::move(entry));
  image.compiled_here = true;
  return image.built;
}

void Engine::remember_choice(const CompileRequest& request, const Keys& keys, const std::string& image) {
  const store::ChoiceEntry entry{
      keys.choice, request.kernel_source.signature, request.variant, request.sizes, keys.setup, image, keys.edition};
  cache_.write(keys.family, keys.choice, store::encode(entry));
}

std::shared_ptr<const Runnable> Engine::try_load(const CompileRequest& request, const Built& built, DeviceApi& device) {
  if (!built) return nullptr;
  repeat_warnings(request, built->image);
  Slot& image = slot(built->name);
  const std::scoped_lock lock(image.mutex);
  const os::NoFork no_fork;
  std::shared_ptr<const Runnable>& runnable = image.loaded[{device.info().device.kind, device.info().device.index}];
  if (runnable || !image.built) return runnable;
  try {
    runnable = device.load(image.built->image);
    if (!image.compiled_here) {
      log_at(LogLevel::Info, "{} for {}, from the cache: {}", built->signature.name, store::arch_of(built->image),
             built->notes);
    }
  } catch (const Error& error) {
    if (image.compiled_here) throw;
    log_at(LogLevel::Info, "ignoring cache entry {}: {}", built->name, error.what());
    image.built = nullptr;
    image.refused = true;
  }
  return runnable;
}

std::shared_ptr<const Runnable> Engine::load_warmed(const CompileRequest& request, const Keys& keys,
                                                    DeviceApi& device) {
  auto entries = cache_.read_all<store::ChoiceEntry>(keys.family, store::kWarmedChoiceSuffix);
  CompileRequest as_warmed = request;
  as_warmed.backend.is_portable = true;
  const std::string setup = keys_of(as_warmed).setup;
  std::erase_if(entries, [&](const auto& entry) { return entry.setup != setup || entry.variant != request.variant; });
  return entries.empty() ? nullptr : load_best(request, keys.family, entries, device);
}

std::shared_ptr<const Runnable> Engine::load_stand_in(const CompileRequest& request, const Keys& keys,
                                                      DeviceApi& device) {
  for (const std::string& family : families_of(request)) {
    // This edition first, then those of other releases, and last those of version 1, which have no name.
    std::map<std::tuple<bool, bool, std::string>, std::vector<store::ChoiceEntry>> groups;
    for (auto& entry : cache_.read_all<store::ChoiceEntry>(family, store::kChoiceSuffix)) {
      auto& group = groups[{entry.edition != keys.edition, entry.edition.empty(), store::key_bytes(entry.signature)}];
      group.push_back(std::move(entry));
    }
    for (const auto& [order, entries] : groups) {
      if (auto runnable = load_best(request, family, entries, device)) return runnable;
    }
  }
  return nullptr;
}

std::shared_ptr<const Runnable> Engine::load_best(const CompileRequest& request, const std::string& family,
                                                  const std::vector<store::ChoiceEntry>& entries, DeviceApi& device) {
  const Signature& own = request.kernel_source.signature;
  const Signature& theirs = entries.front().signature;
  const SizeClass sizes = store::translate(request.sizes, own, theirs);
  std::vector<std::string> refusals;
  for (const Variant& variant : store::translate(request.variant, own, theirs)) {
    std::vector<Built> images;
    std::vector<store::Offer> offers;
    for (const store::ChoiceEntry& choice : entries) {
      if (Built built = store::serves(choice.variant, variant) ? lookup_image(family, choice.image) : nullptr) {
        offers.push_back({&built->variant, &choice.sizes, &built->image});
        images.push_back(std::move(built));
      }
    }
    const store::Need need{theirs, variant, sizes, device.info(), request.backend.target.name};
    for (const std::size_t index : store::rank_offers(offers, need, refusals)) {
      if (auto runnable = try_load(request, images[index], device))
        return store::adapt(std::move(runnable), {theirs, variant}, {own, request.variant}, device.info().device);
    }
  }
  for (const std::string& refusal : refusals) log_at(LogLevel::Info, "not usable from the cache: {}", refusal);
  return nullptr;
}

void Engine::report_miss(const CompileRequest& request, std::string_view why) const {
  const KernelSource& kernel_source = request.kernel_source;
  const std::string essentials = store::describe_essentials(kernel_source.signature, request.variant);
  const std::string miss = fmt::format("the cache has no {} for {}, and {}",
                                       store::join({kernel_source.name(), essentials}), request.backend.name(), why);
  if (!kernel_source.program) throw Error(miss);
  fail("{}\nTo make it ahead of time: {}", miss,
       store::join({"kiln cache warm", kernel_source.files().front().name, "--kernel", kernel_source.name(), "-arch",
                    store::arch_to_ask_for(request.backend.name()), essentials}));
}

}  // namespace kiln
