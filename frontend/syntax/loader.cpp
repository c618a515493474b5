#include "frontend/syntax/loader.h"

#include <algorithm>
#include <bitset>
#include <filesystem>

#include "frontend/limits.h"
#include "frontend/syntax/encoding.h"
#include "frontend/syntax/parser.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/files.h"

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

std::string name_of(const fs::path& path) {
  const std::u8string name = path.generic_u8string();
  return {name.begin(), name.end()};
}

// By the names alone.
std::string resolve(std::string_view importer, std::string_view import) {
  if (import.starts_with(kLibrary)) return std::string(stem_of(import));
  if (importer.starts_with(kLibrary)) return fmt::format("{}{}", kLibrary, stem_of(import));
  return name_of((path_of(importer).parent_path() / path_of(import)).lexically_normal());
}

// The same files in a folder each, for imports that are absolute or go by way of links or of folders above.
std::vector<SourceFile> with_imports_rewritten(const Sources& sources) {
  std::vector<SourceFile> files = sources.files;
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (files[i].name.starts_with(kLibrary)) continue;
    files[i].name = fmt::format("{}/{}", i, os::file_name_of(files[i].name));
    std::ranges::replace_if(files[i].name, [](char c) { return c == '"' || c == '\\' || c == '\n'; }, '_');
  }
  for (std::size_t i = 0; i < files.size(); ++i) {
    for (std::size_t import = sources.imports[i].size(); import-- > 0;) {
      const std::string_view literal = sources.modules[i].imports[import].text;
      const std::string& name = files[sources.imports[i][import]].name;
      if (!name.starts_with(kLibrary))
        files[i].text.replace(literal.data() - sources.files[i].text.data(), literal.size(), "\"../" + name + "\"");
    }
  }
  return files;
}

class Loader {
 public:
  Loader(Sources& sources, std::span<const SourceFile> given)
      : sources_(sources), given_(given), diagnostics_(sources) {
    // Trees point into the files and at one another, so neither may move.
    sources.files.reserve(limits::kFiles);
    sources.modules.reserve(limits::kFiles);
  }

  void run(const std::string& name, std::string_view bytes) {
    indices_[identity_of(name)] = 0;
    add(name, decode(name, bytes), std::nullopt);
    diagnostics_.throw_if_any();
  }

 private:
  bool is_on_disk(std::string_view name) const { return given_.empty() && !name.starts_with(kLibrary); }
  std::string identity_of(const std::string& name) const {
    return is_on_disk(name) ? os::canonical(name) : resolve("", name);
  }

  std::string locate(const std::string& importer, const std::string& import) const {
    std::string name = resolve(importer, import);
    if (!is_on_disk(name)) return name;
    // After a link to a folder, `..` does not lead where the text suggests.
    std::string real = os::canonical(name_of(path_of(importer).parent_path() / path_of(import)));
    return real == os::canonical(name) || !os::status(real) ? name : real;
  }

  std::string read(const std::string& name) const {
    if (given_.empty()) return read_source(name);
    const auto file = std::ranges::find(given_, name, &SourceFile::name);
    if (file == given_.end()) fail("{} is not among the program's files", name);
    return file->text;
  }

  std::string decode(const std::string& name, std::string_view bytes) {
    total_bytes_ += std::ssize(bytes);
    if (total_bytes_ > limits::kSourceBytes) {
      fail("{} is too large: a program with its imports may have {} MiB of text", name, limits::kSourceBytes >> 20);
    }
    return decode_source(bytes, name);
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
    const std::string name = locate(sources_.files[importer].name, unquote(import.text));
    const std::string identity = identity_of(name);
    if (!indices_.contains(identity) && !load(name, identity, import.position)) return;
    const std::uint32_t file = indices_.at(identity);
    if (std::ranges::count(open_, file) != 0) {
      diagnostics_.add(import.position, fmt::format("{} imports itself by way of this line", name));
    } else {
      sources_.imports[importer].push_back(file);
    }
  }

  bool load(const std::string& name, const std::string& identity, Position at) {
    if (std::ssize(open_) > limits::kImportDepth) {
      diagnostics_.stop(at, fmt::format("imports are nested more than {} deep", limits::kImportDepth));
    }
    if (std::ssize(sources_.files) == limits::kFiles) {
      diagnostics_.stop(at, fmt::format("a program may have {} files", limits::kFiles));
    }
    std::string text;
    try {
      text = decode(name, read(name));
    } catch (const Error& error) {
      diagnostics_.add(at, error.what());
      return false;
    }
    indices_[identity] = static_cast<std::uint32_t>(sources_.files.size());
    add(name, std::move(text), at);
    return true;
  }

  Sources& sources_;
  std::span<const SourceFile> given_;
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

std::shared_ptr<const Sources> load_sources(const std::string& name, std::string_view bytes,
                                            std::span<const SourceFile> files) {
  const auto sources = std::make_shared<Sources>();
  Loader(*sources, files).run(name, bytes);
  return sources;
}

std::shared_ptr<const Sources> load_sources(const std::string& name, std::string_view bytes,
                                            std::vector<Diagnostic>& errors) {
  const auto sources = std::make_shared<Sources>();
  try {
    Loader(*sources, {}).run(name, bytes);
  } catch (const SourceError& error) {
    errors.insert(errors.end(), error.diagnostics.begin(), error.diagnostics.end());
  }
  sources->modules.resize(sources->files.size());
  return sources;
}

std::shared_ptr<const Sources> with_first_text(const Sources& sources, std::string text) {
  const auto copy = std::make_shared<Sources>(Sources{
      .files = sources.files, .imported_at = sources.imported_at, .imports = sources.imports, .is_specialized = true});
  copy->files[0].text = std::move(text);
  // What is known of the library by its name does not hold for this.
  if (std::string& name = copy->files[0].name; name.starts_with(kLibrary))
    name = fmt::format("<{}>", name.substr(kLibrary.size()));
  Diagnostics diagnostics(*copy);
  for (std::uint32_t file = 0; file < copy->files.size(); ++file) {
    copy->modules.push_back(parse_module(tokenize(copy->files[file].text, file, diagnostics), diagnostics));
    auto& defined = copy->defined.emplace_back();
    for (const Definition& definition : copy->modules.back().definitions) defined[definition.name.text] = &definition;
  }
  diagnostics.throw_if_any();
  return copy;
}

std::vector<SourceFile> portable_files(const Sources& sources) {
  const auto absolute = [](const std::string& name) { return fs::absolute(path_of(name)).lexically_normal(); };
  const fs::path folder = absolute(sources.files[0].name).parent_path();
  std::vector<SourceFile> files = sources.files;
  for (SourceFile& file : files) {
    if (!file.name.starts_with(kLibrary)) file.name = name_of(absolute(file.name).lexically_relative(folder));
  }
  for (std::size_t i = 0; i < files.size(); ++i) {
    for (std::size_t import = 0; import < sources.imports[i].size(); ++import) {
      const std::string name = resolve(files[i].name, unquote(sources.modules[i].imports[import].text));
      if (name != files[sources.imports[i][import]].name) return with_imports_rewritten(sources);
    }
  }
  return files;
}

}  // namespace kiln::syntax

namespace kiln {

std::vector<std::string> library_names() {
  std::vector<std::string> names;
  for (const EmbeddedFile& file : library_files()) names.emplace_back(syntax::stem_of(file.name));
  return names;
}

}  // namespace kiln
