#pragma once

// The way in to the front end: text in, tile IR out. A mistake in the text throws `SourceError`.

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/ir.h"
#include "frontend/diagnostic.h"
#include "runtime/abi/signature.h"
#include "runtime/abi/variant.h"

namespace kiln {

namespace gradient {
struct TapeSize;
}
namespace syntax {
struct Sources;
}

struct SourceFile {
  std::string name;  ///< as messages show it: a path, `lib:NAME`, or the name given with the text
  std::string text;  ///< UTF-8 with no BOM and with `\n` line ends, however it was saved
};

/// A value for each of `Signature::constants`.
using Candidate = std::vector<Constant>;

/// A parsed file with everything that it imports. It never changes, so copies are cheap and threads may share it.
/// Below, `kernel` is one of `kernel_names()`.
class Program {
 public:
  /// Reads a file, or the library's `lib:NAME`.
  static Program load(const std::string& path);
  /// Imports are looked for from the working directory.
  static Program parse(std::string_view text, const std::string& name = "<source>");
  /// Takes back what `portable_files()` gave. Imports are looked for among `files` alone.
  static Program from_files(const std::vector<SourceFile>& files);

  /// The program's own file and then its imports, in an order that depends only on their texts.
  const std::vector<SourceFile>& files() const;
  /// The same, with names and imports that do not depend on where the files are.
  std::vector<SourceFile> portable_files() const;
  /// Those of the program's own file, in written order.
  std::vector<std::string> kernel_names() const;

  /// The parameters, as written, of a `fn` of the program's own file. Nothing if there is no such `fn`.
  std::optional<std::vector<std::string>> parameters_of(std::string_view function) const;

  /// The names of the kernel's compile-time parameters that are functions.
  std::vector<std::string> function_parameters(std::string_view kernel) const;
  /// The program with `text` after the `=` of one of the kernel's compile-time parameters: a function, or candidates.
  Program specialized(std::string_view kernel, std::string_view parameter, std::string_view text) const;
  bool is_specialized() const;
  /// The program with a kernel called `backward_name(kernel)`: its author's, or else one that is derived.
  Program with_gradient(std::string_view kernel) const;
  /// The program with one more kernel, its last: `kernel` with a tape, which that one's gradient reads.
  Program with_tape(std::string_view kernel) const;

  Signature signature(std::string_view kernel) const;
  /// The parameters that a derived kernel is usually given, each with any optional tensor that it goes with.
  std::vector<std::pair<int, std::optional<int>>> usual_parameters(std::string_view kernel) const;

  /// For a caller that has no tensors to imply constants: fills in each default, such as `U = T`, that `given` and the
  /// other defaults settle. Candidates, and what depends on them, stay open.
  std::vector<std::optional<Constant>> with_defaults(std::string_view kernel,
                                                     std::vector<std::optional<Constant>> given) const;

  /// Every way to fill in the constants that `variant` leaves open, in written order with the last parameter changing
  /// fastest, less those that fail a compile-time `require`. It is an error if none is left.
  std::vector<Candidate> candidates(std::string_view kernel, const Variant& variant) const;

  /// Verified and simplified tile IR for one of `candidates`. Of `variant` it reads which tensors are present and which
  /// may share memory. Every `assert` is in the IR, whatever `Variant::debug` says.
  ir::Kernel instantiate(std::string_view kernel, const Variant& variant, const Candidate& candidate) const;

  /// The same as the checker leaves it, before any pass.
  ir::Kernel as_written(std::string_view kernel, const Variant& variant, const Candidate& candidate) const;

  /// Of a kernel that has a tape.
  gradient::TapeSize tape_size(std::string_view kernel, const Variant& variant, const Candidate& candidate) const;

  /// The checker's warnings about `variant`, with the first of its candidates.
  std::vector<Diagnostic> warnings(std::string_view kernel, const Variant& variant) const;

  /// Checks a kernel with no call at hand, with and without its optional tensors. Constants that `given` leaves open
  /// (it may be empty) take their default, their first candidate or a likely value. Gives the warnings. With
  /// `for_any_size`, a race that only some sizes bring about is an error too; otherwise the launch refuses those.
  std::vector<Diagnostic> check(std::string_view kernel, const std::vector<std::optional<Constant>>& given = {},
                                bool for_any_size = false) const;

  /// Throws for the unknown names in the functions and constants of the program's own file, used or not.
  void check_names() const;

 private:
  explicit Program(std::shared_ptr<const syntax::Sources> sources) : sources_(std::move(sources)) {}

  std::shared_ptr<const syntax::Sources> sources_;
};

inline std::string backward_name(std::string_view kernel) { return std::string(kernel) + "_backward"; }

/// The NAMEs of `lib:NAME`.
std::vector<std::string> library_names();

}  // namespace kiln
