#pragma once

// The subcommands of `kiln`. Each writes its results to standard output and throws `Error` for a failure.

#include <kiln/kiln.h>

#include <string>
#include <variant>
#include <vector>

namespace kiln::tools {

/// What a line of a manifest, or the command line, says of one program.
struct Selection {
  std::string program;
  std::string kernel;
  std::vector<std::string> settings;  ///< each `NAME=VALUE`
  bool tf32 = false;
  bool debug = false;
  bool huge = false;
  bool may_alias = false;
};

/// The command line. Each subcommand reads the fields that it has flags for.
struct Options {
  void (*command)(const Options&) = nullptr;

  JitOptions jit;
  Selection selection;
  std::vector<std::string> programs;
  std::vector<std::string> manifests;
  std::string output;
  std::string depfile;
  std::string emit;
  std::string layout;
  std::string max_size;
  bool json = false;
  bool verify = false;
  bool no_source = false;
  bool no_ptx = false;
  int threads = 0;
  int jobs = 0;
  int repeats = 0;
  int trials = TuneOptions().trials;
  std::uint64_t seed = 0;
};

/// The options, or the exit status if there is nothing more to do: help was printed, or the usage was wrong.
std::variant<Options, int> parse_command_line(std::vector<std::string> arguments);

/// Ends the command with status 1, when it has said why already.
struct Failed {};

void show_target(const Options& options);
void check(const Options& options);
void compile(const Options& options);
void explain(const Options& options);
void run(const Options& options);
void bench(const Options& options);
void tune(const Options& options);
void bundle(const Options& options);
void inspect(const Options& options);
void list_cache(const Options& options);
void warm_cache(const Options& options);
void verify_cache(const Options& options);
void prune_cache(const Options& options);
void clear_cache(const Options& options);

}  // namespace kiln::tools
