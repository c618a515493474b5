#include <kiln/version.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <tuple>

#include "tools/commands/commands.h"
#include "tools/commands/doctor.h"

namespace kiln::tools {
namespace {

constexpr int kUsageStatus = 2;

/// An option that may be repeated, and takes one value each time.
CLI::Option* repeated(CLI::App& app, const char* name, const char* description,
                      const std::function<void(const std::string&)>& take) {
  return app.add_option(name)
      ->description(description)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->each(take);
}

std::function<void(const std::string&)> adding_setting_to(Selection& selection) {
  return [&selection](const std::string& setting) {
    if (setting.find('=') == std::string::npos || setting.starts_with('=')) {
      throw CLI::ValidationError("expected NAME=VALUE, not '" + setting + "'");
    }
    selection.settings.push_back(setting);
  };
}

void add_arch(CLI::App& app, std::string& arch) {
  repeated(app, "--arch", "Also -arch. The target, such as sm_90a, 8.6, gfx942 or cpu; else KILN_ARCH, else the device",
           [&arch](const std::string& more) { arch += (arch.empty() ? "" : ",") + more; })
      ->type_name("ARCH");
}

void add_selection(CLI::App& app, Selection& selection) {
  app.add_option("--kernel", selection.kernel, "One of the program's kernels")->type_name("NAME");
  app.add_flag("--gradient", selection.gradient, "Its backward kernel, derived unless the program has one");
  repeated(app, "-D,--define", "Sets a compile-time parameter: a value, a function or [candidates]",
           adding_setting_to(selection))
      ->type_name("NAME=VALUE");
}

void add_program(CLI::App& app, Selection& selection) {
  app.add_option("PROGRAM", selection.program, "A .kiln file, lib:NAME or a bundle")->required();
  add_selection(app, selection);
}

void add_settings(CLI::App& app, Selection& selection, const char* description) {
  app.add_option("SETTINGS")
      ->description(description)
      ->expected(0, -1)
      ->allow_extra_args()
      ->type_name("NAME=VALUE")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->each(adding_setting_to(selection));
}

void add_cache_folder(CLI::App& app, JitOptions& jit) {
  app.add_option("--cache-dir", jit.cache_dir, "The cache's folder; else KILN_CACHE_DIR")->type_name("FOLDER");
}

void add_compiler_options(CLI::App& app, JitOptions& jit, Selection& selection) {
  add_arch(app, jit.arch);
  add_cache_folder(app, jit);
  app.add_flag("--tf32", selection.tf32, "Lets f32 products round their operands to TF32");
  app.add_flag("--debug", selection.debug, "Checks the kernel's asserts");
  app.add_flag("--batch-invariant", selection.batch_invariant, "Gives a row the same bits in any batch");
  app.add_flag("--lineinfo", jit.line_info, "Makes GPU code name its source lines, for profilers");
  app.add_option("--schedule", jit.schedule, "Forces fields of the schedule, as in \"warps=8 stages=4\"");
}

void add_no_cache(CLI::App& app, JitOptions& jit) {
  app.add_flag("--no-cache", jit.no_cache, "Reads and writes no cache");
}

void add_variant_flags(CLI::App& app, Selection& selection) {
  app.add_flag("--huge", selection.huge, "Allows sizes and strides of 2^30 and more");
  app.add_flag("--may-alias", selection.may_alias, "Lets outputs replace inputs with no copy, where safe");
}

void add_options(CLI::App& app, CompileOptions& options) {
  add_program(app, options.selection);
  add_settings(app, options.selection, "Sizes to choose tiles for, and layouts of tensors");
  add_compiler_options(app, options.jit, options.selection);
  add_variant_flags(app, options.selection);
  add_no_cache(app, options.jit);
  app.add_option("-o,--output", options.output, "Where to write; else standard output")->type_name("FILE");
}

void add_options(CLI::App& app, RunOptions& options) {
  add_program(app, options.selection);
  add_settings(app, options.selection,
               "x=in.npy, w=in.safetensors:NAME, y=out.npy, s=in.npy:out.npy, eps=1e-6 or M=1024");
  add_compiler_options(app, options.jit, options.selection);
  add_no_cache(app, options.jit);
  app.add_flag("--verify", options.verify, "Compares the outputs with the interpreter's");
  app.add_flag("--strict", options.jit.strict, "Forbids compiling");
  app.add_option("--threads", options.threads, "On the CPU")->check(CLI::Range(1, 4096));
  app.add_option("--seed", options.seed, "Of the random inputs");
}

void add_modes(CLI::App& app, Mode& mode) {
  CLI::Option* simulate =
      app.add_flag_callback("--simulate", [&mode] { mode = Mode::Simulate; }, "Runs the GPU's code in the simulator");
  app.add_flag_callback("--interpret", [&mode] { mode = Mode::Interpret; }, "Runs the interpreter")->excludes(simulate);
}

void add_options(CLI::App& app, AheadOfTimeOptions& options) {
  app.add_option("PROGRAMS", options.programs, ".kiln files and lib:NAMEs");
  add_selection(app, options.selection);
  add_compiler_options(app, options.jit, options.selection);
  add_variant_flags(app, options.selection);
  repeated(app, "--manifest", "A list of variants, as KILN_RECORD writes it", [&options](const std::string& path) {
    options.manifests.push_back(path);
  })->type_name("FILE");
  app.add_option("-j,--jobs", options.jobs, "How many to compile at once")->check(CLI::Range(1, 1024));
  app.parse_complete_callback([&options] {
    if (options.programs.empty() && options.manifests.empty()) throw CLI::RequiredError("PROGRAMS or --manifest");
  });
}

void diagnose(const std::string& arch, bool json) {
  if (doctor(arch, json) != 0) throw Failed();
}

class CommandLine {
 public:
  explicit CommandLine(std::vector<std::string> own_command)
      : app_("Compiles and runs tile programs on NVIDIA and AMD GPUs and on the CPU.", "kiln") {
    app_.require_subcommand(0, 1);
    app_.set_version_flag("--version", "kiln " KILN_VERSION);
    define_inquiries();
    define_selftest(std::move(own_command));
    define_compile();
    define_run();
    define_bundle();
    define_cache();
    define_editing();
  }

  std::variant<std::function<void()>, int> parse(std::vector<std::string> arguments) {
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
    if (chosen_) return chosen_;
    std::cerr << app_.help();
    return kUsageStatus;
  }

 private:
  /// Gives the subcommand and then each parameter of `function`, for flags to fill in.
  template <typename... Parameters>
  std::tuple<CLI::App&, std::decay_t<Parameters>&...> command(CLI::App& parent, const char* name,
                                                              const char* description,
                                                              void (*function)(Parameters...)) {
    const auto values = std::make_shared<std::tuple<std::decay_t<Parameters>...>>();
    CLI::App& app = *parent.add_subcommand(name, description)->callback([=, this] {
      chosen_ = [=] { std::apply(function, *values); };
    });
    return std::apply([&](auto&... value) { return std::tie(app, value...); }, *values);
  }

  void define_inquiries() {
    for (const auto& [app, arch, json] :
         {command(app_, "target", "Shows the target, and why it was chosen", show_target),
          command(app_, "doctor", "Shows devices, compilers and what to install", diagnose)}) {
      add_arch(app, arch);
      app.add_flag("--json", json, "Writes JSON");
    }
    const auto [app, selection] = command(app_, "check", "Parses and checks a program", check);
    add_program(app, selection);
  }

  void define_selftest(std::vector<std::string> own_command) {
    const auto [app, options] =
        command(app_, "selftest", "Checks each part of the GPU, and turns off what fails", run_selftest);
    options.own_command = std::move(own_command);
    app.add_flag("--quick", options.is_quick, "Leaves out the timings");
    app.add_option("--timeout", options.timeout_seconds, "The seconds that each check may take")
        ->check(CLI::PositiveNumber);
    app.add_option("--simulate", options.simulated, "Checks that target's code in the simulator")->type_name("ARCH");
  }

  void define_editing() {
    const auto [app, paths, only_check] = command(app_, "format", "Lays out programs in the one usual way", format);
    app.add_option("FILES", paths, "To rewrite; with none, from standard input to standard output");
    app.add_flag("--check", only_check, "Changes nothing, and fails if anything would change");
    std::get<0>(command(app_, "lsp", "Serves an editor, by the Language Server Protocol", serve_editor))
        .add_flag("--stdio")
        ->description("As some editors ask; it is the only way");
  }

  void define_compile() {
    const auto [compiled, to_compile, emit] =
        command(app_, "compile", "Compiles one variant of a kernel; needs no GPU", compile);
    add_options(compiled, to_compile);
    compiled.add_option("--emit", emit, "What to write")
        ->check(CLI::IsMember({"ir", "passes", "source", "ptx", "binary"}));

    const auto [explained, to_explain, layout] =
        command(app_, "explain", "Says what the compiler does with each line; needs no GPU", explain);
    add_options(explained, to_explain);
    explained.add_option("--svg", layout, "Draws the layout of the tile at this line")->type_name("[FILE:]LINE");
  }

  void define_run() {
    const auto [once, to_run] =
        command(app_, "run", "Runs a kernel on .npy, .npz or safetensors files, or on random data", run);
    add_options(once, to_run);
    add_modes(once, to_run.jit.mode);

    const auto [timed, to_time, repeats, json] = command(app_, "bench", "Times a kernel", bench);
    add_options(timed, to_time);
    add_modes(timed, to_time.jit.mode);
    timed.add_option("--repeats", repeats, "Timed launches")->check(CLI::Range(1, 1'000'000));
    timed.add_flag("--json", json, "Writes JSON");

    const auto [tuned, to_tune, trials] =
        command(app_, "tune", "Searches for the fastest tiles and schedule, and remembers them", tune);
    add_options(tuned, to_tune);
    trials = TuneOptions().trials;
    tuned.add_option("--trials", trials, "The most configs to time")->check(CLI::Range(1, 100'000));
  }

  void define_bundle() {
    const auto [app, options] = command(app_, "bundle", "Compiles ahead of time into one file; needs no GPU", bundle);
    add_options(app, options);
    add_no_cache(app, options.jit);
    app.add_option("-o,--output", options.output, "The bundle")->required()->type_name("FILE");
    app.add_option("--depfile", options.depfile, "Also writes a Make rule that lists what was read")->type_name("FILE");
    app.add_flag("--no-source", options.no_source, "Leaves out the text, with which the JIT could serve a miss");
    app.add_flag("--no-ptx", options.no_ptx, "Adds no PTX but what -arch asks for");

    const auto [inspected, path] = command(app_, "inspect", "Lists a bundle", inspect);
    inspected.add_option("BUNDLE", path)->required();
  }

  void define_cache() {
    CLI::App& cache = *app_.add_subcommand("cache", "Manages the cache on disk")->require_subcommand(1);
    std::apply(add_cache_folder, command(cache, "list", "Lists the images, least recently used first", list_cache));
    const auto [warm, to_warm] =
        command(cache, "warm", "Compiles ahead of time into the cache; needs no GPU", warm_cache);
    add_options(warm, to_warm);
    std::apply(add_cache_folder, command(cache, "verify", "Checks every entry", verify_cache));
    const auto [prune, to_prune, max_size] =
        command(cache, "prune", "Removes damaged entries, then the least recently used", prune_cache);
    add_cache_folder(prune, to_prune);
    prune.add_option("--max-size", max_size, "What may be left, such as 500M; else KILN_CACHE_SIZE");
    std::apply(add_cache_folder, command(cache, "clear", "Removes every entry, and nothing else", clear_cache));
  }

  CLI::App app_;
  std::function<void()> chosen_;
};

}  // namespace

std::variant<std::function<void()>, int> parse_command_line(std::vector<std::string> arguments,
                                                            std::vector<std::string> own_command) {
  return CommandLine(std::move(own_command)).parse(std::move(arguments));
}

}  // namespace kiln::tools
