#pragma once

// The vendors' compilers, NVRTC and hiprtc: printed source in, code out. Library `kiln_gpu_toolchain`. Any thread may
// call.

#include <kiln/error.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/abi/image.h"
#include "runtime/target/target.h"

namespace kiln::vendor {

struct Request {
  Target target;
  bool ptx = false;        ///< PTX and not a cubin
  int driver_version = 0;  ///< of the driver that must load the code, as in `DeviceInfo`; 0 if there is none at hand
  bool line_info = false;  ///< for profilers and sanitizers
  bool is_portable =
      false;  ///< For other machines: the oldest compiler that serves, since the most drivers load its code.
};

/// What one entry point uses. PTX comes with no such report.
struct EntryReport {
  std::string name;
  int registers = 0;
  int spill_bytes = 0;  ///< stored, by each thread
  int stack_bytes = 0;
};

struct Output {
  /// A cubin where one was asked for, unless the compiler is older than the target: then PTX for an earlier one.
  CodeFormat format = CodeFormat::Cubin;
  std::string code;
  std::vector<EntryReport> entries;
  std::vector<std::string> notices;  ///< of lost performance, such as ptxas's C7510
  std::string log;
  std::string compiler;  ///< `NVRTC 12.9`
};

/// No compiler on this machine can serve the request. The message says how to get one.
class NoCompiler : public Error {
 public:
  NoCompiler(const std::string& message, std::optional<Feature> feature) : Error(message), lacked(feature) {}

  std::optional<Feature> lacked;  ///< There is a compiler for source that does without this.
};

/// One instruction needs more registers than the launch bounds leave each thread.
class TooFewRegisters : public Error {
 public:
  explicit TooFewRegisters(std::string log)
      : Error("an instruction needs more registers than each thread can have"), log(std::move(log)) {}

  std::string log;  ///< from the complaint on, which names the entry point
};

/// Throws `NoCompiler`, `TooFewRegisters`, or `InternalError` with the log if the compiler rejects the source.
Output compile(std::string_view source, const Request& request);

/// For cache keys: changes when the compilers that might serve `request` do, but not when they are moved. Nothing if
/// there is none. It loads no library.
std::optional<std::string> identity(const Request& request);

/// Whether `compile` would find a compiler. It loads them to ask.
bool can_compile(const Request& request);

/// What is wrong with each compiler that there is, and how to get one that serves. It loads them to ask.
std::string why_no_compiler(const Request& request, std::string_view source = {});

struct CompilerInfo {
  std::string path;
  std::string origin;   ///< what led to it: `CUDA_HOME`, `pip`
  std::string name;     ///< with its version
  std::string problem;  ///< why it cannot be used, if so
  std::vector<std::string> archs;
};

/// Loads and describes each of one vendor's compilers, in order of preference.
std::vector<CompilerInfo> describe_compilers(TargetKind vendor);

/// The command that installs a compiler for `request`.
std::string install_command(const Request& request);

}  // namespace kiln::vendor
