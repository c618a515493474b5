#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "3rdparty/rtc_api.h"
#include "compiler/gpu/toolchain/find.h"
#include "compiler/gpu/toolchain/vendor.h"
#include "runtime/support/os/os.h"

namespace kiln::vendor {

/// One copy of NVRTC or hiprtc, loaded. Its constructor throws `Error` if it cannot be used.
class Compiler {
 public:
  /// How a compiler would serve a request, if it can.
  struct Plan {
    std::string arch;
    CodeFormat format = CodeFormat::Cubin;
    bool is_stand_in = false;       ///< `arch` is earlier than the target, which this compiler does not know.
    std::string obstacle;           ///< why it cannot, after the compiler's name: "cannot build for sm_61"
    std::optional<Feature> lacked;  ///< if the obstacle is an instruction that the source can be printed without
  };

  virtual ~Compiler() = default;

  virtual Plan plan(std::string_view source, const Request& request) const = 0;
  virtual Output compile(std::string_view source, const Request& request, const Plan& plan) const = 0;

  const std::string& name() const { return name_; }
  /// In the form of a driver's version; 0 for hiprtc.
  int version() const { return version_; }
  const std::vector<std::string>& archs() const { return archs_; }

 protected:
  Compiler(TargetKind vendor, const LibraryFile& file);

  /// Compiles, and fetches the code with the two functions that are given.
  Output run(std::string_view source, const std::vector<std::string>& options, int (*size_of_code)(void*, std::size_t*),
             int (*get_code)(void*, char*)) const;

  /// What the compiler says, whether or not it accepts the source.
  std::string log_of(std::string_view source, const std::vector<std::string>& options) const;

  template <typename Table>
  static void bind_table(const os::Library& library, Table& table) {
    table.for_each([&](auto& member, const char* symbol) { require(library.find(symbol, member), symbol); });
  }
  static void require(bool is_found, const char* symbol);

  std::vector<os::Library> companions_;
  os::Library library_;
  api::Rtc calls_ = {};
  std::string name_;
  int version_ = 0;
  std::vector<std::string> archs_;

 private:
  class Compilation;
};

std::unique_ptr<Compiler> load_nvrtc(const LibraryFile& file);
std::unique_ptr<Compiler> load_hiprtc(const LibraryFile& file);

/// Whether NVRTC of this major version might serve the request.
bool nvrtc_might_serve(int major, const Request& request);

// For reading the compilers' logs.
std::vector<std::string_view> lines_of(std::string_view text);
std::optional<int> number_before(std::string_view line, std::string_view words);
std::optional<int> number_after(std::string_view line, std::string_view words);

}  // namespace kiln::vendor
