#include "compiler/gpu/toolchain/compiler.h"

#include <algorithm>
#include <charconv>

#include "runtime/support/fail.h"

namespace kiln::vendor {
namespace {

os::Library open_library(const std::string& path) {
  std::string problem;
  const std::optional<os::Library> library = os::Library::open(path, problem);
  if (!library) fail("cannot be loaded: {}", problem);
  return *library;
}

std::vector<os::Library> open_companions(TargetKind vendor, const LibraryFile& file) {
  if (file.bytes == 0) fail("is missing or empty");
  std::vector<os::Library> libraries;
  for (const std::string& path : companions_of(vendor, file)) libraries.push_back(open_library(path));
  return libraries;
}

std::optional<int> leading_number(std::string_view text) {
  int value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) return std::nullopt;
  return value;
}

}  // namespace

Compiler::Compiler(TargetKind vendor, const LibraryFile& file)
    : companions_(open_companions(vendor, file)), library_(open_library(file.path)) {
  calls_.for_each([&](auto& member, const char* nvrtc_symbol, const char* hiprtc_symbol) {
    const char* symbol = vendor == TargetKind::Cuda ? nvrtc_symbol : hiprtc_symbol;
    require(library_.find(symbol, member), symbol);
  });
}

void Compiler::require(bool is_found, const char* symbol) {
  if (!is_found) fail("is too old, or is another library: it lacks {}", symbol);
}

/// One of the compiler's programs, which it has tried to compile.
class Compiler::Compilation {
 public:
  Compilation(const Compiler& compiler, const std::string& source, const std::vector<std::string>& options)
      : compiler_(compiler), owner_(nullptr, compiler.calls_.destroy) {
    const api::Rtc& calls = compiler.calls_;
    check(calls.create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
    owner_.reset(&program);
    std::vector<const char*> words;
    for (const std::string& option : options) words.push_back(option.c_str());
    status = calls.compile(program, static_cast<int>(words.size()), words.data());
    if (std::size_t bytes = 0; calls.log_size(program, &bytes) == 0 && bytes > 0) {
      log.resize(bytes + 1);
      calls.log(program, log.data());
      log.erase(log.find_last_not_of('\0') + 1);
    }
  }

  void check(int result) const {
    if (result != 0) fail("{} failed: {}\n{}", compiler_.name_, compiler_.calls_.error_text(result), log);
  }

  void* program = nullptr;
  int status = 0;
  std::string log;

 private:
  const Compiler& compiler_;
  std::unique_ptr<void*, int (*)(void**)> owner_;
};

Output Compiler::run(std::string_view source, const std::vector<std::string>& options,
                     int (*size_of_code)(void*, std::size_t*), int (*get_code)(void*, char*)) const {
  const Compilation compilation(*this, std::string(source), options);
  Output output{.log = compilation.log, .compiler = name_};
  if (compilation.status == api::Rtc::kCompilationFailed) {
    if (const std::size_t at = output.log.find("Insufficient registers"); at != std::string::npos)
      throw TooFewRegisters(output.log.substr(at));
    if (source.find("// the program's own") != std::string_view::npos)
      fail("{} rejected the kernel, most likely for the text of an `asm`:\n{}", name_, output.log);
    bug("{} rejected the generated source:\n{}", name_, output.log);
  }
  compilation.check(compilation.status);
  std::size_t bytes = 0;
  compilation.check(size_of_code(compilation.program, &bytes));
  output.code.resize(bytes);
  compilation.check(get_code(compilation.program, output.code.data()));
  return output;
}

std::string Compiler::log_of(std::string_view source, const std::vector<std::string>& options) const {
  return Compilation(*this, std::string(source), options).log;
}

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(lines.back().size() + 1, text.size()));
  }
  return lines;
}

std::optional<int> number_before(std::string_view line, std::string_view words) {
  const std::size_t position = line.find(words);
  if (position == std::string_view::npos) return std::nullopt;
  const std::string_view before = line.substr(0, position);
  return leading_number(before.substr(before.find_last_not_of("0123456789") + 1));
}

std::optional<int> number_after(std::string_view line, std::string_view words) {
  const std::size_t position = line.find(words);
  if (position == std::string_view::npos) return std::nullopt;
  return leading_number(line.substr(position + words.size()));
}

}  // namespace kiln::vendor
