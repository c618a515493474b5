#include "tests/compiler/gpu/codegen/tools.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "compiler/gpu/codegen/print.h"
#include "compiler/gpu/sim/fragments.h"
#include "runtime/abi/executor.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/os.h"
#include "tests/compiler/gpu/sim/matrix_instructions.h"

namespace kiln::gpu {
namespace {

class TemporaryFile {
 public:
  explicit TemporaryFile(std::string_view extension) {
    static int count = 0;
    path = os::join(os::temporary_folder(), fmt::format("kiln-print-{}-{}.{}", os::process_id(), ++count, extension));
  }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() { os::remove(path); }

  std::string path;
};

std::string output_of(const std::string& command) {
  const TemporaryFile output("txt");
  const int status = std::system(fmt::format("{} > \"{}\" 2>&1", command, output.path).c_str());
  if (status != 0) fail("{} failed:\n{}", command, os::read_file(output.path, 4000));
  return os::read_file(output.path);
}

/// As in hip_shim.h: the registers of A, B and D.
using Fragments = std::array<std::array<std::uint8_t, 64>, 3>;

inst::Mma instruction_named(std::string_view builtin, bool a_signed, bool b_signed) {
  inst::Mma multiply = std::ranges::find_if(kMatrixInstructions, [&](const MatrixInstruction& row) {
                         return builtin.starts_with(row.mnemonic + 2) &&
                                builtin.ends_with("gfx12") == (row.multiply.unit == inst::MatrixUnit::WmmaRdna4);
                       })->multiply;
  if (!is_float(multiply.a_type)) {
    multiply.a_type = a_signed ? DType::I8 : DType::U8;
    multiply.b_type = b_signed ? DType::I8 : DType::U8;
  }
  return multiply;
}

void matrix_unit(const char* builtin, bool a_signed, bool b_signed, Fragments* lanes) {
  using sim::Matrix;
  const inst::Mma multiply = instruction_named(builtin, a_signed, b_signed);
  const int wave = multiply.unit == inst::MatrixUnit::Mfma ? 64 : 32;
  const auto for_each_element = [&](Matrix matrix, DType type, int registers, const auto& visit) {
    for (int lane = 0; lane < wave; ++lane) {
      for (int i = 0; i < 4 * registers / size_of(type); ++i) {
        std::uint8_t* place = &lanes[lane][static_cast<std::size_t>(matrix)][i * size_of(type)];
        visit(element_of(multiply, matrix, lane, i), to_double(type, load_scalar(type, place)), place);
      }
    }
  };
  std::array<std::array<double, 32>, 32> a = {};
  std::array<std::array<double, 32>, 32> b = {};
  for_each_element(Matrix::A, multiply.a_type, multiply.a_registers,
                   [&](sim::Element at, double value, void* /*place*/) { a[at.row][at.column] = value; });
  for_each_element(Matrix::B, multiply.b_type, multiply.b_registers,
                   [&](sim::Element at, double value, void* /*place*/) { b[at.row][at.column] = value; });
  const DType type = sum_type_of(multiply.a_type);
  for_each_element(Matrix::D, type, multiply.m * multiply.n / wave, [&](sim::Element at, double sum, void* place) {
    for (int k = 0; k < multiply.k; ++k) sum += a[at.row][k] * b[k][at.column];
    store_scalar(type, place, from_double(type, sum));
  });
}

class HostExecutor final : public Executor {
 public:
  using Launcher = void (*)(int, int, int, const Bits*, decltype(&matrix_unit));

  explicit HostExecutor(const Launcher* launchers) : launchers_(launchers) {}

  int processors() override { return 2; }

  std::uint64_t workspace(std::uint64_t bytes) override {
    workspace_.assign(bytes + 256, 0xFF);
    return (reinterpret_cast<std::uint64_t>(workspace_.data()) + 255) / 256 * 256;
  }

  void clear(std::uint64_t address, std::uint64_t bytes) override {
    std::fill_n(reinterpret_cast<char*>(address), bytes, 0);
  }

  void launch(std::size_t index, const LaunchStep& step, std::span<const Bits> values) override {
    std::vector<Bits> arguments;
    for (const Expr argument : step.arguments) arguments.push_back(values[argument]);
    launchers_[index](static_cast<int>(values[step.grid_x]), static_cast<int>(values[step.grid_y]), step.threads,
                      arguments.data(), matrix_unit);
  }

 private:
  const Launcher* launchers_;
  std::vector<std::uint8_t> workspace_;
};

void skip(const std::string& reason, bool fails_in_ci = true) {
  if (fails_in_ci && os::environment("CI")) FAIL() << reason;
  GTEST_SKIP() << reason;
}

}  // namespace

void run_on_host(const Program& program, const Target& target, const Call& call) {
  std::string source = print_source(program, target) + "decltype(&shim::launch<0>) launchers[] = {";
  for (const Function& function : program.functions) source += fmt::format("shim::launch<kiln::{}>, ", function.name);
  const TemporaryFile source_file("cpp");
  const TemporaryFile library_file("so");
  os::write_file(source_file.path, source + "};\n");
  output_of(fmt::format(R"("{}" -std=c++17 -w -shared -fPIC -fsanitize=undefined,float-cast-overflow )"
                        R"(-fsanitize-undefined-trap-on-error -Wl,-Bsymbolic {} -include "{}" "{}" -o "{}")",
                        KILN_HOST_COMPILER, target.wave_width == 64 ? "-D__GFX9__" : "", KILN_HIP_SHIM,
                        source_file.path, library_file.path));
  std::string problem;
  const std::optional<os::Library> library = os::Library::open(library_file.path, problem);
  if (!library) fail("{}", problem);
  HostExecutor executor(static_cast<const HostExecutor::Launcher*>(library->find("launchers")));
  execute(program.launch_plan, call, executor);
}

std::vector<std::string> architectures() {
  std::vector<std::string> names;
  for (const Target& target : known_targets()) names.push_back(target.name);
  return names;
}

std::vector<std::string> architectures_to_test(const std::vector<std::string>& usual) {
  return os::environment("KILN_TEST_EVERY_ARCH") ? architectures() : usual;
}

bool has_tools_for(const Target& target) {
  if (!vendor::can_compile({target})) {
    // CI's compilers build for the oldest GPUs, and are older than the newest.
    const bool is_too_new = vendor::can_compile({parse_target(target.kind == TargetKind::Hip ? "gfx900" : "sm_50")});
    skip("no compiler here builds for " + target.name, !is_too_new);
    return false;
  }
  if (target.kind == TargetKind::Hip && std::string_view(KILN_OBJDUMP).empty()) {
    skip("llvm-objdump 19 or later was not found");
    return false;
  }
  return true;
}

std::string listing_of(const vendor::Output& output) {
  if (output.format == CodeFormat::Ptx) return output.code;
  const TemporaryFile object("o");
  os::write_file(object.path, output.code);
  return output_of(fmt::format(R"("{}" -d "{}")", KILN_OBJDUMP, object.path));
}

}  // namespace kiln::gpu
