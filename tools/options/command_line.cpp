#include <CLI/CLI.hpp>
#include <algorithm>

#include "tools/commands/commands.h"
#include "tools/commands/doctor.h"

namespace kiln::tools {
namespace {

constexpr int kUsageStatus = 2;

class CommandLine {
 public:
  CommandLine() : app_("Compiles and runs tile programs on NVIDIA and AMD GPUs and on the CPU.", "kiln") {
    app_.require_subcommand(0, 1);
    app_.set_version_flag("--version", "kiln " KILN_VERSION);
    define_inquiries();
    define_compile();
    define_run();
    define_bundle();
    define_cache();
  }

  std::variant<Options, int> parse(std::vector<std::string> arguments) {
    // CLI11 takes long options only with two dashes, and its arguments last first, without the program's name.
    for (std::string& argument : arguments) {
      if (argument == "-arch" || argument.starts_with("-arch=")) argument.insert(0, "-");
    }
    std::ranges::reverse(arguments);
    if (!arguments.empty()) arguments.pop_back();
    try {
      app_.parse(arguments);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : kUsageStatus;
    }
    if (options_.command != nullptr) return options_;
    std::cerr << app_.help();
    return kUsageStatus;
  }

 private:
  CLI::App& command(CLI::App& parent, const char* name, const char* description, void (*function)(const Options&)) {
    return *parent.add_subcommand(name, description)->callback([this, function] { options_.command = function; });
  }

  /// An option that may be repeated, and takes one value each time.
  static CLI::Option* repeated(CLI::App& app, const char* name, const char* description,
                               const std::function<void(const std::string&)>& take) {
    return app.add_option(name)
        ->description(description)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
        ->each(take);
  }

  void add_setting(const std::string& setting) {
    if (setting.find('=') == std::string::npos || setting.starts_with('=')) {
      throw CLI::ValidationError("expected NAME=VALUE, not '" + setting + "'");
    }
    options_.selection.settings.push_back(setting);
  }

  void add_arch(CLI::App& app) {
    repeated(app, "--arch",
             "Also -arch. The target, such as sm_90a, 8.6, gfx942 or cpu; else KILN_ARCH, else the device",
             [this](const std::string& arch) { options_.jit.arch += (options_.jit.arch.empty() ? "" : ",") + arch; })
        ->type_name("ARCH");
  }

  void add_selection(CLI::App& app) {
    app.add_option("--kernel", options_.selection.kernel, "One of the program's kernels")->type_name("NAME");
    repeated(app, "-D,--define", "Sets a compile-time parameter", [this](const std::string& setting) {
      add_setting(setting);
    })->type_name("NAME=VALUE");
  }

  void add_program(CLI::App& app) {
    app.add_option("PROGRAM", options_.selection.program, "A .kiln file, lib:NAME or a bundle")->required();
    add_selection(app);
  }

  void add_settings(CLI::App& app, const char* description) {
    app.add_option("SETTINGS")
        ->description(description)
        ->expected(0, -1)
        ->allow_extra_args()
        ->type_name("NAME=VALUE")
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
        ->each([this](const std::string& setting) { add_setting(setting); });
  }

  void add_cache_folder(CLI::App& app) {
    app.add_option("--cache-dir", options_.jit.cache_dir, "The cache's folder; else KILN_CACHE_DIR")
        ->type_name("FOLDER");
  }

  void add_compiler_options(CLI::App& app) {
    add_arch(app);
    add_cache_folder(app);
    app.add_flag("--tf32", options_.selection.tf32, "Lets f32 products round their operands to TF32");
    app.add_flag("--debug", options_.selection.debug, "Checks the kernel's asserts");
    app.add_flag("--lineinfo", options_.jit.line_info, "Makes GPU code name its source lines, for profilers");
    app.add_option("--schedule", options_.jit.schedule, "Forces fields of the schedule, as in \"warps=8 stages=4\"");
  }

  void add_no_cache(CLI::App& app) { app.add_flag("--no-cache", options_.jit.no_cache, "Reads and writes no cache"); }

  void add_variant_flags(CLI::App& app) {
    app.add_flag("--huge", options_.selection.huge, "Allows sizes and strides of 2^30 and more");
    app.add_flag("--may-alias", options_.selection.may_alias, "Lets outputs replace inputs with no copy, where safe");
  }

  void add_ahead_of_time_options(CLI::App& app) {
    app.add_option("PROGRAMS", options_.programs, ".kiln files and lib:NAMEs");
    add_selection(app);
    add_compiler_options(app);
    add_variant_flags(app);
    repeated(app, "--manifest", "A list of variants, as KILN_RECORD writes it", [this](const std::string& path) {
      options_.manifests.push_back(path);
    })->type_name("FILE");
    app.add_option("-j,--jobs", options_.jobs, "How many to compile at once")->check(CLI::Range(1, 1024));
    app.parse_complete_callback([this] {
      if (options_.programs.empty() && options_.manifests.empty()) throw CLI::RequiredError("PROGRAMS or --manifest");
    });
  }

  void define_inquiries() {
    CLI::App& target = command(app_, "target", "Shows the target, and why it was chosen", show_target);
    CLI::App& diagnose = command(app_, "doctor", "Shows devices, compilers and what to install", [](const Options& o) {
      if (doctor(o.jit.arch, o.json) != 0) throw Failed();
    });
    for (CLI::App* app : {&target, &diagnose}) {
      add_arch(*app);
      app->add_flag("--json", options_.json, "Writes JSON");
    }
    add_program(command(app_, "check", "Parses and checks a program", check));
  }

  void define_compile() {
    CLI::App& compiled = command(app_, "compile", "Compiles one variant of a kernel; needs no GPU", compile);
    CLI::App& explained = command(app_, "explain", "Says what the compiler does with each line; needs no GPU", explain);
    for (CLI::App* app : {&compiled, &explained}) {
      add_program(*app);
      add_settings(*app, "Sizes to choose tiles for, and layouts of tensors");
      add_compiler_options(*app);
      add_variant_flags(*app);
      add_no_cache(*app);
      app->add_option("-o,--output", options_.output, "Where to write; else standard output")->type_name("FILE");
    }
    compiled.add_option("--emit", options_.emit, "What to write")
        ->check(CLI::IsMember({"ir", "passes", "source", "ptx", "binary"}));
    explained.add_option("--svg", options_.layout, "Draws the layout of the tile at this line")
        ->type_name("[FILE:]LINE");
  }

  void define_run() {
    CLI::App& once = command(app_, "run", "Runs a kernel on .npy files or random data", run);
    CLI::App& timed = command(app_, "bench", "Times a kernel", bench);
    CLI::App& tuned = command(app_, "tune", "Searches for the fastest tiles and schedule, and remembers them", tune);
    for (CLI::App* app : {&once, &timed, &tuned}) {
      add_program(*app);
      add_settings(*app, "x=in.npy, y=out.npy, s=in.npy:out.npy, eps=1e-6 or M=1024");
      add_compiler_options(*app);
      add_no_cache(*app);
      app->add_flag("--verify", options_.verify, "Compares the outputs with the interpreter's");
      app->add_flag("--strict", options_.jit.strict, "Forbids compiling");
      app->add_option("--threads", options_.threads, "On the CPU")->check(CLI::Range(1, 4096));
      app->add_option("--seed", options_.seed, "Of the random inputs");
    }
    for (CLI::App* app : {&once, &timed}) {
      CLI::Option* simulate = app->add_flag_callback(
          "--simulate", [this] { options_.jit.mode = Mode::Simulate; }, "Runs the GPU's code in the simulator");
      app->add_flag_callback(
             "--interpret", [this] { options_.jit.mode = Mode::Interpret; }, "Runs the interpreter")
          ->excludes(simulate);
    }
    tuned.add_option("--trials", options_.trials, "The most choices to time")->check(CLI::Range(1, 100'000));
    timed.add_option("--repeats", options_.repeats, "Timed launches")->check(CLI::Range(1, 1'000'000));
    timed.add_flag("--json", options_.json, "Writes JSON");
  }

  void define_bundle() {
    CLI::App& app = command(app_, "bundle", "Compiles ahead of time into one file; needs no GPU", bundle);
    add_ahead_of_time_options(app);
    add_no_cache(app);
    app.add_option("-o,--output", options_.output, "The bundle")->required()->type_name("FILE");
    app.add_option("--depfile", options_.depfile, "Also writes a Make rule that lists what was read")
        ->type_name("FILE");
    app.add_flag("--no-source", options_.no_source, "Leaves out the text, with which the JIT could serve a miss");
    app.add_flag("--no-ptx", options_.no_ptx, "Adds no PTX but what -arch asks for");
    command(app_, "inspect", "Lists a bundle", inspect).add_option("BUNDLE", options_.selection.program)->required();
  }

  void define_cache() {
    CLI::App& cache = *app_.add_subcommand("cache", "Manages the cache on disk")->require_subcommand(1);
    add_cache_folder(command(cache, "list", "Lists the images, least recently used first", list_cache));
    add_ahead_of_time_options(
        command(cache, "warm", "Compiles ahead of time into the cache; needs no GPU", warm_cache));
    add_cache_folder(command(cache, "verify", "Checks every entry", verify_cache));
    CLI::App& prune = command(cache, "prune", "Removes damaged entries, then the least recently used", prune_cache);
    add_cache_folder(prune);
    prune.add_option("--max-size", options_.max_size, "What may be left, such as 500M; else KILN_CACHE_SIZE");
    add_cache_folder(command(cache, "clear", "Removes every entry, and nothing else", clear_cache));
  }

  CLI::App app_;
  Options options_;
};

}  // namespace

std::variant<Options, int> parse_command_line(std::vector<std::string> arguments) {
  return CommandLine().parse(std::move(arguments));
}

}  // namespace kiln::tools
