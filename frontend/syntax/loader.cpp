#include "frontend/syntax/loader.h"

#include <algorithm>
#include <bitset>
#include <filesystem>

#include "frontend/limits.h"
#include "frontend/syntax/encoding.h"
#include "frontend/syntax/parser.h"
#include "runtime/fail.h"
#include "runtime/os/files.h"

namespace kiln::syntax {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLibrary = "lib:";
constexpr std::string_view kExtension = ".kiln";

fs::path path_of(std::string_view name) { return std::u8string(name.begin(), name.end()); }

std::string_view stem_of(std::string_view file) {
  return file.ends_with(kExtension) ? file.substr(0, file.size() - kExtension.size()) : file;
}

std::string read_library(std::string_view name) {
  std::string all;
  std::vector<std::string_view> known;
  for (const EmbeddedFile& file : library_files()) {
    if (stem_of(file.name) == stem_of(name)) return std::string(file.text);
    known.push_back(stem_of(file.name));
    all += fmt::format("{}{}", all.empty() ? "" : ", ", known.back());
  }
  fail("the library has no `lib:{}`; it has {}{}", name, all, suggest(name, known));
}

std::string resolve(std::string_view importer, std::string_view import) {
  if (import.starts_with(kLibrary)) return std::string(stem_of(import));
  if (importer.starts_with(kLibrary)) return fmt::format("{}{}", kLibrary, stem_of(import));
  const std::u8string joined =
      (path_of(importer).parent_path() / path_of(import)).lexically_normal().generic_u8string();
  return {joined.begin(), joined.end()};
}

class Loader {
 public:
  Loader(Sources& sources, const Reader& read) : sources_(sources), read_(read), diagnostics_(sources) {
    // Trees point into the files and at one another, so neither may move.
    sources.files.reserve(limits::kFiles);
    sources.modules.reserve(limits::kFiles);
  }

  void run(const std::string& name, std::string_view bytes) {
    indices_[resolve("", name)] = 0;
    add(name, decode(name, bytes), std::nullopt);
    diagnostics_.throw_if_any();
  }

 private:
  std::string decode(const std::string& name, std::string_view bytes) {
    total_bytes_ += std::ssize(bytes);
    if (total_bytes_ > limits::kSourceBytes) {
      fail("{} is too large: a program with its imports may have {} MiB of text", name, limits::kSourceBytes >> 20);
    }
    return decode_source(bytes);
  }

  void add(const std::string& name, std::string text, std::optional<Position> imported_at) {
    const auto file = static_cast<std::uint32_t>(sources_.files.size());
    sources_.files.push_back({name, std::move(text)});
    sources_.imported_at.push_back(imported_at);
    sources_.defined.emplace_back();
    sources_.imports.emplace_back();
    // Tokens with some left out would only give misleading errors.
    Diagnostics lexical(sources_);
    const std::vector<Token> tokens = tokenize(sources_.files[file].text, file, lexical);
    lexical.throw_if_any();
    const Module& module = sources_.modules.emplace_back(parse_module(tokens, diagnostics_));
    define_names(file);
    open_.push_back(file);
    for (const Expression& import : module.imports) follow(import, file);
    open_.pop_back();
  }

  void define_names(std::uint32_t file) {
    const auto twice = [&](const Expression& name, const Expression& first) {
      diagnostics_.add(name.position, quoted(name.text) + " is defined twice", {{first.position, "first here"}});
    };
    for (const Definition& definition : sources_.modules[file].definitions) {
      const auto [entry, is_new] = sources_.defined[file].emplace(definition.name.text, &definition);
      if (!is_new) twice(definition.name, entry->second->name);
    }
    std::unordered_map<std::string_view, const Expression*> kernels;
    for (const KernelDeclaration& kernel : sources_.modules[file].kernels) {
      const auto [entry, is_new] = kernels.emplace(kernel.name.text, &kernel.name);
      if (!is_new) twice(kernel.name, *entry->second);
    }
  }

  void follow(const Expression& import, std::uint32_t importer) {
    const std::string name = resolve(sources_.files[importer].name, unquote(import.text));
    if (!indices_.contains(name) && !load(name, import.position)) return;
    const std::uint32_t file = indices_.at(name);
    if (std::ranges::count(open_, file) != 0) {
      diagnostics_.add(import.position, fmt::format("{} imports itself by way of this line", name));
    } else if (std::ranges::count(sources_.imports[importer], file) == 0) {
      sources_.imports[importer].push_back(file);
    }
  }

  bool load(const std::string& name, Position at) {
    if (std::ssize(open_) > limits::kImportDepth) {
      diagnostics_.stop(at, fmt::format("imports are nested more than {} deep", limits::kImportDepth));
    }
    if (std::ssize(sources_.files) == limits::kFiles) {
      diagnostics_.stop(at, fmt::format("a program may have {} files", limits::kFiles));
    }
    std::string text;
    try {
      text = decode(name, read_(name));
    } catch (const Error& error) {
      diagnostics_.add(at, error.what());
      return false;
    }
    indices_[name] = static_cast<std::uint32_t>(sources_.files.size());
    add(name, std::move(text), at);
    return true;
  }

  Sources& sources_;
  const Reader& read_;
  Diagnostics diagnostics_;
  std::unordered_map<std::string, std::uint32_t> indices_;
  std::vector<std::uint32_t> open_;  // the files whose imports are being followed
  std::int64_t total_bytes_ = 0;
};

void search(const Sources& sources, std::uint32_t file, std::string_view name, std::bitset<limits::kFiles>& seen,
            Visible& found) {
  if (seen[file]) return;
  seen[file] = true;
  if (const auto entry = sources.defined[file].find(name); entry != sources.defined[file].end()) {
    (found.definition == nullptr ? found.definition : found.rival) = entry->second;
    return;
  }
  for (const std::uint32_t import : sources.imports[file]) search(sources, import, name, seen, found);
}

}  // namespace

Visible Sources::find(std::uint32_t file, std::string_view name) const {
  std::bitset<limits::kFiles> seen;
  Visible found;
  search(*this, file, name, seen, found);
  return found;
}

std::string read_source(const std::string& name) {
  if (name.starts_with(kLibrary)) return read_library(std::string_view(name).substr(kLibrary.size()));
  if (os::status(name).value_or(os::FileStatus{}).is_folder) fail("cannot read {}: it is a folder", name);
  return os::read_file(name, limits::kSourceBytes + 1);  // A pipe may never end.
}

std::shared_ptr<const Sources> load_sources(const std::string& name, std::string_view bytes, const Reader& read) {
  const auto sources = std::make_shared<Sources>();
  Loader(*sources, read).run(name, bytes);
  return sources;
}

}  // namespace kiln::syntax

namespace kiln {

std::vector<std::string> library_names() {
  std::vector<std::string> names;
  for (const EmbeddedFile& file : library_files()) names.emplace_back(syntax::stem_of(file.name));
  return names;
}

}  // namespace kiln
