#pragma once

// The subcommands of `kiln`. Each writes its results to standard output and throws `Error` for a failure.

#include <kiln/kiln.h>

#include <functional>
#include <string>
#include <variant>
#include <vector>

namespace kiln::tools {

/// What a line of a manifest, or the command line, says of one program.
struct Selection {
  std::string program;
  std::string kernel;
  std::vector<std::string> settings;  ///< each `NAME=VALUE`
  /// The settings that gave a function or candidates, by name. `take_specializations` moves them here.
  std::vector<std::pair<std::string, std::string>> specializations;
  bool gradient = false;  ///< The backward kernel is meant; in a bundle or a cache, both are.
  bool tf32 = false;
  bool debug = false;
  bool batch_invariant = false;
  bool huge = false;
  bool may_alias = false;
};

/// Of `compile` and `explain`.
struct CompileOptions {
  JitOptions jit;
  Selection selection;
  std::string output;
};

/// Of `run`, `bench` and `tune`.
struct RunOptions {
  JitOptions jit;
  Selection selection;
  bool verify = false;
  int threads = 0;
  std::uint64_t seed = 0;
};

/// Of `bundle` and `cache warm`.
struct AheadOfTimeOptions {
  JitOptions jit;
  Selection selection;  ///< for every one of the `programs`
  std::vector<std::string> programs;
  std::vector<std::string> manifests;
  int jobs = 0;
};

struct BundleOptions : AheadOfTimeOptions {
  std::string output;
  std::string depfile;
  bool no_source = false;
  bool no_ptx = false;
};

struct SelftestOptions {
  std::vector<std::string> own_command;  ///< that starts another `kiln`
  std::string simulated;                 ///< a target, in place of the live device
  bool is_quick = false;
  int timeout_seconds = 120;
};

/// The subcommand to run, or the exit status if there is nothing more to do: help was printed, or the usage was wrong.
std::variant<std::function<void()>, int> parse_command_line(std::vector<std::string> arguments,
                                                            std::vector<std::string> own_command = {"kiln"});

/// Ends the command with status 1, when it has said why already.
struct Failed {};

void show_target(const std::string& arch, bool json);
void check(const Selection& selection);
/// Rewrites the files, or with none filters standard input. With `only_check`, it lists those that would change.
void format(const std::vector<std::string>& paths, bool only_check);
void serve_editor();
void run_selftest(const SelftestOptions& options);
void compile(const CompileOptions& options, const std::string& emit);
/// `layout` is the place of a tile to draw, or empty.
void explain(const CompileOptions& options, const std::string& layout);
void run(const RunOptions& options);
void bench(const RunOptions& options, int repeats, bool json);
void tune(const RunOptions& options, int trials);
void bundle(const BundleOptions& options);
void inspect(const std::string& path);
void list_cache(const JitOptions& options);
void warm_cache(const AheadOfTimeOptions& options);
void verify_cache(const JitOptions& options);
void prune_cache(const JitOptions& options, const std::string& max_size);
void clear_cache(const JitOptions& options);

}  // namespace kiln::tools
