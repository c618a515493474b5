#include "jit/engine.h"

#include <algorithm>
#include <chrono>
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
void repeat_warnings(const Job& job, const Image& image) {
  if (!image.warnings.empty()) job.definition.warn_of(job.variant);
}

}  // namespace

Engine::Engine(const JitOptions& options, Purpose purpose)
    : options_(with_environment(options)),
      purpose_(purpose),
      forced_(options.schedule),
      cache_(options_, purpose == Purpose::Warm) {}

Engine::Built Engine::build(const Job& job) {
  const Keys keys = keys_of(job);
  Built built = recall_choice(keys);
  if (!built) built = choose_and_compile(job, keys);
  repeat_warnings(job, built->image);
  // It may have come from one tier, and be missing from the other.
  if (purpose_ == Purpose::Warm) cache_.write(keys.family, built->name, store::encode(*built));
  return built;
}

std::shared_ptr<const Runnable> Engine::load(const Job& job, DeviceApi& device) {
  const Keys keys = keys_of(job);
  if (auto runnable = try_load(job, recall_for_launch(job, keys), device)) return runnable;
  if (auto runnable = load_warmed(job, keys, device)) return runnable;

  std::string why = "strict mode forbids compiling it";
  try {
    if (!options_.strict && job.backend.identity()) {
      // The first may be the cache's image for another size class, which the driver may refuse.
      if (auto runnable = try_load(job, choose_and_compile(job, keys), device)) return runnable;
      return try_load(job, choose_and_compile(job, keys), device);
    }
    if (!options_.strict) why = job.backend.why_no_compiler();
  } catch (const vendor::NoCompiler& error) {
    why = error.what();
  }
  if (auto runnable = load_stand_in(job, keys, device)) return runnable;
  report_miss(job, why);
}

bool Engine::runs_in_place(const Job& job, DeviceApi& device) {
  const Keys keys = keys_of(job);
  if (recall_for_launch(job, keys)) return true;
  return !options_.strict && job.backend.identity() ? is_safe_in_place(job)
                                                    : load_stand_in(job, keys, device) != nullptr;
}

std::vector<Choice> Engine::choices(const Job& job) {
  std::vector<Choice> all = rank_choices(job, forced_);
  if (const std::optional<store::Tuning> tuning = recall_tuning(job)) put_first(*tuning, job.definition.signature, all);
  return all;
}

std::shared_ptr<const Runnable> Engine::load(const Job& job, const Choice& choice, DeviceApi& device) {
  const Keys keys = keys_of(job);
  const auto runnable = try_load(job, recall_or_compile(job, keys, choice), device);
  return runnable ? runnable : try_load(job, recall_or_compile(job, keys, choice), device);
}

void Engine::remember_tuning(const Job& job, const Choice& winner) {
  const Keys keys = keys_of(job);
  const store::TuningEntry entry{keys.tuning, job.definition.signature, job.variant,
                                 job.sizes,   job.backend.name(),       tuning_of(job.definition.signature, winner)};
  cache_.write(keys.family, keys.tuning, store::encode(entry));
  remember_choice(job, keys, keys.image(winner));
  const std::scoped_lock lock(mutex_);
  winners_[keys.tuning] = entry.winner;
}

std::vector<Job> Engine::tuned_jobs(const Job& job) {
  const Signature& signature = job.definition.signature;
  std::vector<Job> jobs;
  for (const std::string& family : families_of(job)) {
    for (const auto& entry : cache_.read_all<store::TuningEntry>(family, store::kTuningSuffix)) {
      if (entry.target != job.backend.name()) continue;
      for (const Variant& variant : store::translate(entry.variant, entry.signature, signature))
        jobs.push_back(
            {job.definition, variant, store::translate(entry.sizes, entry.signature, signature), job.backend});
    }
  }
  return jobs;
}

std::optional<store::Tuning> Engine::recall_tuning(const Job& job) {
  const Keys keys = keys_of(job);
  if (const std::scoped_lock lock(mutex_); winners_.contains(keys.tuning)) return winners_[keys.tuning];
  if (const auto entry = cache_.read<store::TuningEntry>(keys.family, keys.tuning)) return entry->winner;

  // An earlier release may have known a library kernel by another signature, and so by another key.
  const Signature& signature = job.definition.signature;
  if (job.definition.lineage == job.definition.digest) return std::nullopt;
  for (const std::string& family : families_of(job)) {
    for (const auto& entry : cache_.read_all<store::TuningEntry>(family, store::kTuningSuffix)) {
      const SizeClass sizes = store::translate(job.sizes, signature, entry.signature);
      for (const Variant& variant : store::translate(job.variant, signature, entry.signature)) {
        if (entry.name == keys.tuning_in(family, variant, sizes)) return entry.winner;
      }
    }
  }
  return std::nullopt;
}

Engine::Slot& Engine::slot(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  return slots_[name];
}

Engine::Built Engine::recall_image(const std::string& family, const std::string& name) {
  Slot& image = slot(name);
  const std::scoped_lock lock(image.mutex);
  if (image.built || image.refused) return image.built;
  if (auto entry = cache_.read<store::ImageEntry>(family, name)) {
    image.built = std::make_shared<const store::ImageEntry>(std::move(*entry));
    ++recalled_;
  }
  return image.built;
}

Engine::Built Engine::recall_choice(const Keys& keys) {
  if (purpose_ == Purpose::Warm) return nullptr;  // A search may have changed the answer since.
  const auto choice = cache_.read<store::ChoiceEntry>(keys.family, keys.choice);
  return choice ? recall_image(keys.family, choice->image) : nullptr;
}

Engine::Built Engine::recall_for_launch(const Job& job, const Keys& keys) {
  const Built built = recall_choice(keys);
  return built && is_right_with(built->image, aliases_of(job.definition.signature, job.variant)) ? built : nullptr;
}

Engine::Built Engine::choose_and_compile(const Job& job, const Keys& keys) {
  Built built;
  cache_.take_turn(keys.choice, [&] {
    built = recall_choice(keys);
    if (built) return;
    use_first_that_fits(job, choices(job), [&](const Choice& choice) { built = recall_or_compile(job, keys, choice); });
    remember_choice(job, keys, built->name);
  });
  return built;
}

Engine::Built Engine::recall_or_compile(const Job& job, const Keys& keys, const Choice& choice) {
  const std::string name = keys.image(choice);
  if (Built built = recall_image(keys.family, name)) return built;
  if (options_.strict) report_miss(job, "strict mode forbids compiling it");
  Slot& image = slot(name);
  const std::scoped_lock lock(image.mutex);
  if (image.built) return image.built;

  const auto start = std::chrono::steady_clock::now();
  Backend::Output output =
      run_abandonably([backend = job.backend, variant = job.variant, choice, line_info = options_.line_info] {
        return backend.compile(*choice.kernel, variant, choice.schedule, line_info);
      });
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
  output.image.warnings = job.definition.warn_of(job.variant);
  output.image.in_place = safe_aliases(job, *choice.kernel);
  store::ImageEntry entry{name, job.definition.signature, job.variant, choice.text + "; " + output.report,
                          std::move(output.image)};
  log_at(LogLevel::Info, "compiled {} for {} in {:.0f} ms: {}", job.definition.name(), job.backend.name(), took.count(),
         entry.notes);
  ++compiled_;

  cache_.write(keys.family, name, store::encode(entry));
  image.built = std::make_shared<const store::ImageEntry>(std::move(entry));
  image.compiled_here = true;
  return image.built;
}

void Engine::remember_choice(const Job& job, const Keys& keys, const std::string& image) {
  const store::ChoiceEntry entry{keys.choice, job.definition.signature, job.variant, job.sizes, keys.setup, image,
                                 keys.edition};
  cache_.write(keys.family, keys.choice, store::encode(entry));
}

std::shared_ptr<const Runnable> Engine::try_load(const Job& job, const Built& built, DeviceApi& device) {
  if (!built) return nullptr;
  repeat_warnings(job, built->image);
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

std::shared_ptr<const Runnable> Engine::load_warmed(const Job& job, const Keys& keys, DeviceApi& device) {
  auto entries = cache_.read_all<store::ChoiceEntry>(keys.family, store::kWarmedChoiceSuffix);
  Job as_warmed = job;
  as_warmed.backend.is_portable = true;
  const std::string setup = keys_of(as_warmed).setup;
  std::erase_if(entries, [&](const auto& entry) { return entry.setup != setup || entry.variant != job.variant; });
  return entries.empty() ? nullptr : load_best(job, keys.family, entries, device);
}

std::shared_ptr<const Runnable> Engine::load_stand_in(const Job& job, const Keys& keys, DeviceApi& device) {
  for (const std::string& family : families_of(job)) {
    // This edition first, then those of other releases, and last those of version 1, which have no name.
    std::map<std::tuple<bool, bool, std::string>, std::vector<store::ChoiceEntry>> groups;
    for (auto& entry : cache_.read_all<store::ChoiceEntry>(family, store::kChoiceSuffix)) {
      auto& group = groups[{entry.edition != keys.edition, entry.edition.empty(), store::key_bytes(entry.signature)}];
      group.push_back(std::move(entry));
    }
    for (const auto& [order, entries] : groups) {
      if (auto runnable = load_best(job, family, entries, device)) return runnable;
    }
  }
  return nullptr;
}

std::shared_ptr<const Runnable> Engine::load_best(const Job& job, const std::string& family,
                                                  const std::vector<store::ChoiceEntry>& entries, DeviceApi& device) {
  const Signature& own = job.definition.signature;
  const Signature& theirs = entries.front().signature;
  const SizeClass sizes = store::translate(job.sizes, own, theirs);
  std::vector<std::string> refusals;
  for (const Variant& variant : store::translate(job.variant, own, theirs)) {
    std::vector<Built> images;
    std::vector<store::Offer> offers;
    for (const store::ChoiceEntry& choice : entries) {
      if (Built built = store::serves(choice.variant, variant) ? recall_image(family, choice.image) : nullptr) {
        offers.push_back({&built->variant, &choice.sizes, &built->image});
        images.push_back(std::move(built));
      }
    }
    const store::Need need{theirs, variant, sizes, device.info(), job.backend.target.name};
    for (const std::size_t index : store::rank_offers(offers, need, refusals)) {
      if (auto runnable = try_load(job, images[index], device))
        return store::adapt(std::move(runnable), {theirs, variant}, {own, job.variant}, device.info().device);
    }
  }
  for (const std::string& refusal : refusals) log_at(LogLevel::Info, "not usable from the cache: {}", refusal);
  return nullptr;
}

void Engine::report_miss(const Job& job, std::string_view why) const {
  const Definition& definition = job.definition;
  const std::string essentials = store::describe_essentials(definition.signature, job.variant);
  fail("the cache has no {} for {}, and {}\nTo make it ahead of time: {}", store::join({definition.name(), essentials}),
       job.backend.name(), why,
       store::join({"kiln cache warm", definition.program.files().front().name, "--kernel", definition.name(), "-arch",
                    store::arch_to_ask_for(job.backend.name()), essentials}));
}

}  // namespace kiln
