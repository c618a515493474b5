// The subcommands of `kiln cache`.

#include <set>

#include "jit/options.h"
#include "runtime/store/describe.h"
#include "runtime/store/folder.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/files.h"
#include "tools/commands/plan.h"
#include "tools/options/text.h"

namespace kiln::tools {
namespace {

using File = store::Folder::File;

store::Folder open_folder(const JitOptions& options) {
  const JitOptions jit = with_environment(options);
  if (jit.cache_dir.empty()) fail("there is no home folder to keep a cache in; set KILN_CACHE_DIR");
  return {jit.cache_dir, jit.cache_size, jit.trust_cache};
}

std::string summary(const std::vector<File>& files) {
  std::uint64_t bytes = 0;
  for (const File& file : files) bytes += file.bytes;
  return fmt::format("{}, {}", counted(files.size(), "file"), byte_count(bytes));
}

std::string name_in(const File& file) {
  const std::string bytes = os::read_file(file.path);
  if (file.name.ends_with(store::kImageSuffix)) return store::decode_image_entry(bytes).name;
  if (file.name.ends_with(store::kTuningSuffix)) return store::decode_tuning_entry(bytes).name;
  return store::decode_choice_entry(bytes).name;
}

void list(const File& file) {
  constexpr std::string_view row = "{:<16} {:<12} {:>10}  {}; {}\n";
  if (file.name.ends_with(store::kImageSuffix)) {
    const store::ImageEntry entry = store::decode_image_entry(os::read_file(file.path));
    fmt::print(row, entry.signature.name, store::arch_of(entry.image), byte_count(file.bytes),
               store::describe(entry.signature, entry.variant), entry.notes);
  } else if (file.name.ends_with(store::kTuningSuffix)) {
    const store::TuningEntry entry = store::decode_tuning_entry(os::read_file(file.path));
    fmt::print(row, entry.signature.name, entry.target, "tuned",
               store::describe(entry.signature, entry.variant, entry.sizes), store::to_string(entry.winner));
  }
}

/// What is wrong with a finished entry, if anything.
std::optional<std::string> fault_of(const File& file) {
  if (!store::is_entry_name(file.name)) return std::nullopt;
  try {
    if (name_in(file) == file.name) return std::nullopt;
    return "it holds another entry";
  } catch (const Error& error) {
    return os::status(file.path) ? std::optional<std::string>(error.what()) : std::nullopt;
  }
}

void prune_to(const store::Folder& folder, std::uint64_t bytes, std::vector<File> removed = {}) {
  for (File& file : folder.prune(bytes)) removed.push_back(std::move(file));
  const std::vector<File> left = folder.files();
  fmt::print("{}: removed {}; left {}\n", folder.path(), summary(removed), summary(left));
  std::uint64_t bytes_left = 0;
  for (const File& file : left) bytes_left += file.bytes;
  if (bytes_left > bytes) fail("some entries in {} could not be removed; it may be read-only or in use", folder.path());
}

}  // namespace

void list_cache(const JitOptions& options) {
  const store::Folder folder = open_folder(options);
  const std::vector<File> files = folder.files();
  for (const File& file : files) {
    try {
      list(file);
    } catch (const Error& error) {
      fmt::print(stderr, "{}: {}\n", file.path, error.what());
    }
  }
  fmt::print(stderr, "{}: {} of at most {}\n", folder.path(), summary(files), byte_count(folder.capacity()));
}

void warm_cache(const AheadOfTimeOptions& options) {
  const store::Folder folder = open_folder(options.jit);
  BuildPlan plan(wanted_targets(options.jit.arch));
  add_selected(plan, options);
  Engine engine(options.jit, Engine::Purpose::Warm);
  if (engine.options().no_cache) fail("KILN_NO_CACHE is set, so there is no cache to warm");
  plan.add_tuned(engine);

  std::set<std::string> names;
  for (const Engine::Built& image : plan.build(engine, options.jobs, compiling_bar())) names.insert(image->name);
  const std::size_t count = names.size();
  for (const File& file : folder.files()) names.erase(file.name);
  if (!names.empty()) fail("the images do not all fit in {}; raise KILN_CACHE_SIZE", byte_count(folder.capacity()));
  fmt::print(stderr, "{}: {}; {} compiled now\n", folder.path(), counted(count, "image"), engine.statistics().compiled);
}

void verify_cache(const JitOptions& options) {
  const store::Folder folder = open_folder(options);
  const std::vector<File> files = folder.files();
  std::size_t bad = 0;
  for (const File& file : files) {
    if (const std::optional<std::string> fault = fault_of(file)) {
      fmt::print("{}: {}\n", file.path, *fault);
      ++bad;
    }
  }
  if (bad > 0) fail("{} of {} cannot be used; `kiln cache prune` removes them", bad, counted(files.size(), "file"));
  fmt::print("{}: {}, all sound\n", folder.path(), summary(files));
}

void prune_cache(const JitOptions& options, const std::string& max_size) {
  const store::Folder folder = open_folder(options);
  const std::uint64_t bytes = max_size.empty() ? folder.capacity() : parse_byte_count(max_size, "--max-size");
  std::vector<File> removed;
  for (const File& file : folder.files()) {
    if (fault_of(file) && os::remove(file.path)) removed.push_back(file);
  }
  prune_to(folder, bytes, std::move(removed));
}

void clear_cache(const JitOptions& options) { prune_to(open_folder(options), 0); }

}  // namespace kiln::tools
