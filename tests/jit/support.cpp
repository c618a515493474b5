#include "tests/jit/support.h"

#include <filesystem>
#include <random>

#include "runtime/support/os/files.h"

namespace kiln::test {
namespace {

Signature sample_signature() {
  Signature signature{.name = "sample", .constants = {{"T", DType::F16}, {"B", {}, true}, {"S", -2.5}}, .sizes = {"N"}};
  Formula& formula = signature.formula;
  const Expr size = formula.input({Input::Kind::Size, 0});
  const Expr half = formula.apply(ScalarOp::Div, size, formula.integer(2));
  const Expr exact = formula.literal(DType::Bool, 1);
  signature.parameters = {
      {.name = "x", .type_constant = 0, .optional = true, .extents = {{Extent::Kind::Size, 0, {}, "N"}}},
      {.name = "y",
       .type = DType::I8,
       .access = Access::Out,
       .extents = {{Extent::Kind::Expression, half, exact, "N / 2"}}},
      {.name = "shift", .is_tensor = false, .type = DType::I64, .fallback = std::int64_t{-7}}};
  return signature;
}

Variant sample_variant() {
  return {.constants = {DType::BF16, std::nullopt, 0.125},
          .tensors = {{true, 0, Alignment::Whole}, {true, -1, Alignment::Element, 0}, {}},
          .compact = true,
          .tf32 = true};
}

Image sample_image() {
  LaunchPlan launch_plan;
  Formula& formula = launch_plan.formula;
  const Expr size = formula.input({Input::Kind::Size, 0});
  const Expr address = formula.input({Input::Kind::Address, 1});
  const Expr stride = formula.input({Input::Kind::Stride, 1, 0});
  const Expr one = formula.integer(1);
  launch_plan.guards = {{formula.apply(ScalarOp::Le, DType::Bool, {formula.integer(0), size}), "too small"}};
  launch_plan.workspace_bytes = formula.apply(ScalarOp::Max, size, one);
  const TensorMap map{2, address, {size, one}, {stride}, {64, 8}, 128};
  launch_plan.steps = {ClearStep{formula.input({Input::Kind::Workspace}), size},
                       LaunchStep{"entry", size, one, 384, 2, 200'000, {map}, {address, stride}}};
  launch_plan.checks = {{77, "it failed"}};
  return {"sm_90a", CodeFormat::Cubin, std::string("\x7f\0code", 6), launch_plan, {"a warning"}, {{0, 1}}};
}

}  // namespace

TemporaryFolder::TemporaryFolder()
    : path_(os::join(os::temporary_folder(), "kiln-test-" + std::to_string(std::random_device()()))) {
  os::make_folders(path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(std::u8string(path_.begin(), path_.end()), ignored);
}

store::BundleContents sample_bundle() {
  const store::BundledKernel::Use use{sample_variant(), {{1536}, 132}, "notes", 1};
  return {"a test",
          {{sample_signature(), "sample.kiln", {{"sample.kiln", "text"}}, {sample_image(), sample_image()}, {use}}}};
}

store::ImageEntry sample_image_entry() {
  return {"name", sample_signature(), sample_variant(), "notes", sample_image()};
}

store::ChoiceEntry sample_choice_entry() {
  return {"name", sample_signature(), sample_variant(), {{1536}, 132}, "setup", "image", "edition"};
}

}  // namespace kiln::test
