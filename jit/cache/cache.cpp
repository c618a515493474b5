#include "jit/cache/cache.h"

#include "runtime/store/folder.h"
#include "runtime/support/fail.h"
#include "runtime/support/log.h"

namespace kiln {
namespace {

void decode(std::string_view bytes, store::ImageEntry& entry) { entry = store::decode_image_entry(bytes); }
void decode(std::string_view bytes, store::ChoiceEntry& entry) { entry = store::decode_choice_entry(bytes); }
void decode(std::string_view bytes, store::TuningEntry& entry) { entry = store::decode_tuning_entry(bytes); }

void warn_of_server(const Error& error) {
  warn_once("cache server", fmt::format("going on without the shared cache: {}", error.what()));
}

}  // namespace

Cache::Cache(const JitOptions& options, bool faults_throw) : faults_throw_(faults_throw) {
  if (options.no_cache) return;
  if (!options.cache_dir.empty()) {
    disk_ = std::make_unique<store::Folder>(options.cache_dir, options.cache_size, options.trust_cache);
  }
  try {
    if (!options.cache_url.empty()) server_ = open_shared_tier(options.cache_url);
  } catch (const Error& error) {
    if (faults_throw_) throw;
    warn_of_server(error);
  }
}

void Cache::on_disk(const std::function<void(store::Tier&)>& action) {
  try {
    if (disk_) action(*disk_);
  } catch (const Error& error) {
    if (faults_throw_) throw;
    warn_once("cache folder", fmt::format("compiled kernels will not be kept on disk: {}", error.what()));
  }
}

void Cache::on_server(const std::function<void(SharedTier&)>& action) {
  try {
    if (server_ && !server_failed_) action(*server_);
  } catch (const Error& error) {
    server_failed_ = true;
    if (faults_throw_) throw;
    warn_of_server(error);
  }
}

bool Cache::fetch(const std::string& family, const std::string& name,
                  const std::function<void(std::string_view)>& accept) {
  if (!store::is_entry_name(name)) return false;
  std::optional<std::string> bytes;
  const auto accepted = [&] {
    try {
      if (bytes) accept(*bytes);
    } catch (const Error& error) {
      log_at(LogLevel::Info, "ignoring cache entry {}/{}: {}", family, name, error.what());
      bytes.reset();
    }
    return bytes.has_value();
  };

  on_disk([&](store::Tier& disk) { bytes = disk.read(family, name); });
  if (accepted()) return true;
  on_server([&](store::Tier& server) { bytes = server.read(family, name); });
  if (!accepted()) return false;
  on_disk([&](store::Tier& disk) { disk.write(family, name, *bytes); });
  return true;
}

template <typename Entry>
std::optional<Entry> Cache::read(const std::string& family, const std::string& name) {
  Entry entry;
  const bool found = fetch(family, name, [&](std::string_view bytes) {
    decode(bytes, entry);
    if (entry.name != name) fail("it holds another entry");
  });
  return found ? std::optional(std::move(entry)) : std::nullopt;
}

template std::optional<store::ImageEntry> Cache::read(const std::string&, const std::string&);
template std::optional<store::ChoiceEntry> Cache::read(const std::string&, const std::string&);
template std::optional<store::TuningEntry> Cache::read(const std::string&, const std::string&);

std::set<std::string> Cache::list(const std::string& family, std::string_view suffix) {
  std::set<std::string> names;
  const auto add_from = [&](store::Tier& tier) {
    for (std::string& name : tier.list(family)) {
      if (name.ends_with(suffix)) names.insert(std::move(name));
    }
  };
  on_disk(add_from);
  on_server(add_from);
  return names;
}

void Cache::write(const std::string& family, const std::string& name, std::string_view bytes) {
  const auto write = [&](store::Tier& tier) { tier.write(family, name, bytes); };
  on_disk(write);
  on_server(write);
}

void Cache::with_lease(const std::string& name, const std::function<void()>& work) {
  std::unique_ptr<SharedTier::Claim> claim;
  on_server([&](SharedTier& server) { claim = server.claim(name); });
  work();
}

}  // namespace kiln
