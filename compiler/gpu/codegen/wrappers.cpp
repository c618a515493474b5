#include "compiler/gpu/codegen/wrappers.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "runtime/support/fail.h"

namespace kiln::gpu::print {
namespace {

void append(std::string& list, std::string_view item) {
  if (!list.empty()) list += ", ";
  list += item;
}

/// `prefix0, prefix1, ...`
std::string numbered(std::string_view prefix, std::size_t count) {
  std::string list;
  for (std::size_t i = 0; i < count; ++i) append(list, fmt::format("{}{}", prefix, i));
  return list;
}

/// Builds a function that is one PTX instruction. Each operand that is added gives its text in the instruction, and
/// results must be added first.
class PtxFunction {
 public:
  enum class Use : std::uint8_t { Read, Write, Update };

  std::string registers(Use use, DType type, std::string_view prefix, std::size_t count) {
    std::string list;
    for (std::size_t i = 0; i < count; ++i) append(list, value(use, type, fmt::format("{}{}", prefix, i)));
    return "{" + list + "}";
  }

  std::string value(Use use, DType type, const std::string& name) {
    const bool is_wide = size_of(type) == 8;
    const char letter = is_float(type) ? (is_wide ? 'd' : 'f') : (is_wide ? 'l' : 'r');
    append(parameters_, fmt::format("{}{} {}", name_of(type), use == Use::Read ? "" : "&", name));
    if (use == Use::Read) return input(letter, name);
    append(outputs_, fmt::format("\"{}{}\"({})", use == Use::Write ? '=' : '+', letter, name));
    return fmt::format("%{}", count_++);
  }

  std::string shared_address(std::string_view name) {
    append(parameters_, fmt::format("i32 {}", name));
    return input('r', fmt::format("shared_address({})", name));
  }

  std::string offset() {
    head_ = "template <int kOffset>\n";
    return input('n', "kOffset");
  }

  std::string tensor_map() {
    append(parameters_, "const TensorMap* map");
    return input('l', "map");
  }

  std::string input(char letter, std::string_view expression) {
    append(inputs_, fmt::format("\"{}\"({})", letter, expression));
    return fmt::format("%{}", count_++);
  }

  /// It is `volatile` even if it only computes, since it must not move to where some lanes are inactive.
  Wrapper finish(const std::string& name, std::string_view instruction, bool touches_memory) const {
    constexpr std::size_t piece = 100;
    std::string text =
        head_ + folded(fmt::format("KILN_DEVICE void {}({}) {{", name, parameters_), 0) + "  asm volatile(\n";
    for (std::size_t at = 0, end = 0; at < instruction.size(); at = end) {
      end = std::min(instruction.find(' ', at + piece), instruction.size());
      text += fmt::format("      \"{}\"\n", instruction.substr(at, end - at));
    }
    text += folded(outputs_.empty() ? ":" : ": " + outputs_, 6);
    return {name, text + folded(fmt::format(": {}{});", inputs_, touches_memory ? " : \"memory\"" : ""), 6) + "}\n"};
  }

 private:
  std::string head_;
  std::string parameters_;
  std::string outputs_;
  std::string inputs_;
  int count_ = 0;
};

using enum PtxFunction::Use;

std::string_view ptx_operand_type(DType type) {
  switch (type) {
    case DType::F32: return "tf32";
    case DType::I8: return "s8";
    case DType::F8E4M3: return "e4m3";
    case DType::F8E5M2: return "e5m2";
    case DType::F4E2M1: return "e2m1";
    default: return name_of(type);
  }
}

std::string_view ptx_sum_type(DType operand) { return is_float(operand) ? name_of(widened(operand)) : "s32"; }

using enum DType;
using inst::MatrixUnit;

/// A matrix instruction that can be spelled. `I8` stands for either signedness and `F8E4M3` for either encoding.
struct MmaSpelling {
  MatrixUnit unit;
  int m, n, k;
  DType type;
  int a_registers, b_registers, c_registers;
  Feature feature;
};

constexpr auto kMmaSpellings = std::to_array<MmaSpelling>({
    {MatrixUnit::Mma, 8, 8, 4, F16, 2, 2, 8, Feature::MmaVolta},
    {MatrixUnit::Mma, 16, 8, 8, F16, 2, 1, 4, Feature::MmaTuring},
    {MatrixUnit::Mma, 8, 8, 16, I8, 1, 1, 2, Feature::MmaTuring},
    {MatrixUnit::Mma, 16, 8, 16, F16, 4, 2, 4, Feature::MmaAmpere},
    {MatrixUnit::Mma, 16, 8, 16, BF16, 4, 2, 4, Feature::MmaAmpere},
    {MatrixUnit::Mma, 16, 8, 8, BF16, 2, 1, 4, Feature::MmaAmpere},
    {MatrixUnit::Mma, 16, 8, 8, F32, 4, 2, 4, Feature::MmaAmpere},
    {MatrixUnit::Mma, 16, 8, 32, I8, 4, 2, 4, Feature::MmaAmpere},
    {MatrixUnit::Mma, 16, 8, 32, F8E4M3, 4, 2, 4, Feature::MmaF8},
    {MatrixUnit::Mma, 16, 8, 64, F4E2M1, 4, 2, 4, Feature::BlockScales},
    {MatrixUnit::Mma, 8, 8, 4, F64, 1, 1, 2, Feature::MmaF64},
    {MatrixUnit::Mma, 16, 8, 4, F64, 2, 1, 4, Feature::MmaF64Wide},
    {MatrixUnit::Mma, 16, 8, 8, F64, 4, 2, 4, Feature::MmaF64Wide},
    {MatrixUnit::Mma, 16, 8, 16, F64, 8, 4, 4, Feature::MmaF64Wide},
    {MatrixUnit::Mfma, 16, 16, 16, F16, 2, 2, 4, Feature::Mfma},
    {MatrixUnit::Mfma, 32, 32, 8, F16, 2, 2, 16, Feature::Mfma},
    {MatrixUnit::Mfma, 16, 16, 4, F32, 1, 1, 4, Feature::Mfma},
    {MatrixUnit::Mfma, 16, 16, 16, BF16, 2, 2, 4, Feature::MfmaBF16},
    {MatrixUnit::Mfma, 32, 32, 8, BF16, 2, 2, 16, Feature::MfmaBF16},
    {MatrixUnit::Mfma, 16, 16, 16, I8, 1, 1, 4, Feature::MfmaI8K16},
    {MatrixUnit::Mfma, 16, 16, 32, I8, 2, 2, 4, Feature::MfmaI8K32},
    {MatrixUnit::Mfma, 16, 16, 32, F8E4M3FNUZ, 2, 2, 4, Feature::MfmaF8Fnuz},
    {MatrixUnit::Mfma, 16, 16, 32, F8E4M3, 2, 2, 4, Feature::MfmaF8},
    {MatrixUnit::Mfma, 16, 16, 32, F16, 4, 4, 4, Feature::MfmaDoubleK},
    {MatrixUnit::Mfma, 16, 16, 32, BF16, 4, 4, 4, Feature::MfmaDoubleK},
    {MatrixUnit::Mfma, 32, 32, 16, F16, 4, 4, 16, Feature::MfmaDoubleK},
    {MatrixUnit::Mfma, 32, 32, 16, BF16, 4, 4, 16, Feature::MfmaDoubleK},
    {MatrixUnit::Mfma, 16, 16, 64, I8, 4, 4, 4, Feature::MfmaDoubleK},
    {MatrixUnit::WmmaRdna3, 16, 16, 16, F16, 8, 8, 8, Feature::WmmaRdna3},
    {MatrixUnit::WmmaRdna3, 16, 16, 16, BF16, 8, 8, 8, Feature::WmmaRdna3},
    {MatrixUnit::WmmaRdna3, 16, 16, 16, I8, 4, 4, 8, Feature::WmmaRdna3},
    {MatrixUnit::WmmaRdna4, 16, 16, 16, F16, 4, 4, 8, Feature::WmmaRdna4},
    {MatrixUnit::WmmaRdna4, 16, 16, 16, BF16, 4, 4, 8, Feature::WmmaRdna4},
    {MatrixUnit::WmmaRdna4, 16, 16, 16, I8, 2, 2, 8, Feature::WmmaRdna4},
    {MatrixUnit::WmmaRdna4, 16, 16, 16, F8E4M3, 2, 2, 8, Feature::WmmaF8},
});

void check_exists(const inst::Mma& multiply, std::size_t accumulators, const Target& target) {
  const auto has_type = [&](const MmaSpelling& row, DType type) {
    return type == row.type || (type == U8 && row.type == I8 && row.unit != MatrixUnit::Mfma) ||
           (type == F8E5M2 && row.type == F8E4M3) || (type == F8E5M2FNUZ && row.type == F8E4M3FNUZ);
  };
  const auto row = std::ranges::find_if(kMmaSpellings, [&](const MmaSpelling& r) {
    return r.unit == multiply.unit && r.m == multiply.m && r.n == multiply.n && r.k == multiply.k &&
           has_type(r, multiply.a_type) && has_type(r, multiply.b_type) && r.a_registers == multiply.a_registers &&
           r.b_registers == multiply.b_registers && std::cmp_equal(r.c_registers, accumulators);
  });
  ensure(row != kMmaSpellings.end(), "there is a matrix instruction of this shape, type and count of registers");
  if (!target.has(row->feature))
    bug("m{}n{}k{} for {}: the target lacks this instruction", row->m, row->n, row->k, target.name);
}

// The scales are the lowest bytes of the words of a quad's first lanes.
Wrapper wrap_scaled_mma(const inst::Mma& multiply) {
  PtxFunction function;
  const std::string d = function.registers(Write, DType::F32, "d", 4);
  const std::string a = function.registers(Read, DType::U32, "a", 4);
  const std::string b = function.registers(Read, DType::U32, "b", 2);
  const std::string a_scales = function.value(Read, DType::U32, "a_scales");
  const std::string b_scales = function.value(Read, DType::U32, "b_scales");
  const std::string c = function.registers(Read, DType::F32, "c", 4);
  const std::string_view a_type = ptx_operand_type(multiply.a_type);
  const std::string_view b_type = ptx_operand_type(multiply.b_type);
  return function.finish(
      fmt::format("mma_scaled_{}_{}", a_type, b_type),
      fmt::format("mma.sync.aligned.m16n8k{}.row.col.kind::{}.block_scale.scale_vec::{}X.f32.{}.{}.f32.ue8m0 "
                  "{}, {}, {}, {}, {}, {{0, 0}}, {}, {{0, 0}};",
                  multiply.k, multiply.k == 32 ? "mxf8f6f4" : "mxf4", multiply.k / 32, a_type, b_type, d, a, b, c,
                  a_scales, b_scales),
      false);
}

Wrapper wrap_mma(const inst::Mma& multiply, std::size_t accumulators) {
  const DType sum = widened(multiply.a_type);
  const DType word = sum == DType::F64 ? sum : DType::U32;
  PtxFunction function;
  const std::string d = function.registers(Write, sum, "d", accumulators);
  const std::string a = function.registers(Read, word, "a", static_cast<std::size_t>(multiply.a_registers));
  const std::string b = function.registers(Read, word, "b", static_cast<std::size_t>(multiply.b_registers));
  const std::string c = function.registers(Read, sum, "c", accumulators);
  const std::string shape = fmt::format("m{}n{}k{}", multiply.m, multiply.n, multiply.k);
  const std::string_view a_type = ptx_operand_type(multiply.a_type);
  const std::string_view b_type = ptx_operand_type(multiply.b_type);
  return function.finish(fmt::format("mma_{}_{}_{}", shape, a_type, b_type),
                         fmt::format("mma.sync.aligned.{0}.row.col.{1}.{2}.{3}.{1} {4}, {5}, {6}, {7};", shape,
                                     ptx_sum_type(multiply.a_type), a_type, b_type, d, a, b, c),
                         false);
}

std::string amd_operand_type(const inst::Mma& multiply) {
  const auto encoding = [](DType type) { return type == DType::F8E4M3 || type == DType::F8E4M3FNUZ ? "fp8" : "bf8"; };
  if (is_f8(multiply.a_type)) return fmt::format("{}_{}", encoding(multiply.a_type), encoding(multiply.b_type));
  return is_float(multiply.a_type) || multiply.unit == inst::MatrixUnit::Mfma ? std::string(name_of(multiply.a_type))
                                                                              : "iu8";
}

/// The name of the built-in function, after `__builtin_amdgcn_`.
std::string amd_builtin(const inst::Mma& multiply) {
  const DType type = multiply.a_type;
  const std::string shape = fmt::format("{}_{}x{}x{}", name_of(widened(type)), multiply.m, multiply.n, multiply.k);
  if (multiply.unit != inst::MatrixUnit::Mfma) {
    return fmt::format("wmma_{}_{}_w32{}", shape, amd_operand_type(multiply),
                       multiply.unit == inst::MatrixUnit::WmmaRdna4 ? "_gfx12" : "");
  }
  const bool is_since_cdna3 = multiply.m * multiply.k > 256;
  return fmt::format("mfma_{}{}{}{}", shape, is_since_cdna3 ? "_" : "", amd_operand_type(multiply),
                     type == DType::BF16 && !is_since_cdna3 ? "_1k" : "");
}

/// Words as the type that the built-in function takes.
std::string amd_operand(const inst::Mma& multiply, std::string_view prefix, DType type) {
  const int words = multiply.a_registers;
  const std::string list = numbered(prefix, static_cast<std::size_t>(words));
  if (words == 1) return fmt::format("bit_cast<{}>({})", is_float(type) ? "f32" : "i32", list);
  const auto as = [&](std::string_view to) {
    return fmt::format("bit_cast<{}>(Vector<u32, {}>{{{}}})", to, words, list);
  };
  const bool is_mfma = multiply.unit == inst::MatrixUnit::Mfma;
  const char* brain_float = is_mfma && words == 4 ? "__bf16" : "i16";
  if (size_of(type) == 2)
    return as(fmt::format("Vector<{}, {}>", type == DType::F16 ? "_Float16" : brain_float, 2 * words));
  const std::string bytes = as(is_mfma && words == 2 ? "i64" : fmt::format("Vector<i32, {}>", words));
  return is_mfma || is_float(type) ? bytes : fmt::format("{}, {}", type == DType::I8, bytes);
}

Wrapper wrap_amd(const inst::Mma& multiply, std::size_t accumulators) {
  const std::string builtin = amd_builtin(multiply);
  const bool is_mfma = multiply.unit == inst::MatrixUnit::Mfma;
  const bool takes_signs = !is_mfma && !is_float(multiply.a_type);
  const std::string name =
      takes_signs ? fmt::format("{}_{}_{}", builtin, name_of(multiply.a_type), name_of(multiply.b_type)) : builtin;
  const std::string sum(name_of(widened(multiply.a_type)));
  const auto words = static_cast<std::size_t>(multiply.a_registers);
  std::string text =
      folded(fmt::format("KILN_DEVICE void {}({}, {}, {}, {}) {{", name, numbered(sum + "& d", accumulators),
                         numbered("u32 a", words), numbered("u32 b", words), numbered(sum + " c", accumulators)),
             0);
  text += folded(fmt::format("const Vector<{}, {}> c = {{{}}};", sum, accumulators, numbered("c", accumulators)), 2);
  const std::string call = fmt::format(
      "__builtin_amdgcn_{}({}, {}, c{}{})", builtin, amd_operand(multiply, "a", multiply.a_type),
      amd_operand(multiply, "b", multiply.b_type), is_mfma ? ", 0, 0, 0" : "", takes_signs ? ", false" : "");
  text += folded(fmt::format("const auto d = {};", is_mfma ? call : "pin_result(" + call + ")"), 2);
  std::string results;
  for (std::size_t i = 0; i < accumulators; ++i) append(results, fmt::format("d{0} = d[{0}]", i));
  return {name, text + folded(results + ";", 2) + "}\n"};
}

}  // namespace

Wrapper wrap(const inst::Mma& multiply, std::size_t accumulators, const Target& target) {
  check_exists(multiply, accumulators, target);
  if (multiply.is_scaled) return wrap_scaled_mma(multiply);
  return multiply.unit == inst::MatrixUnit::Mma ? wrap_mma(multiply, accumulators) : wrap_amd(multiply, accumulators);
}

Wrapper wrap(const inst::WarpgroupMma& multiply) {
  const DType type = multiply.a_type;
  PtxFunction function;
  const std::string d = function.registers(multiply.overwrite ? Write : Update, widened(type), "d",
                                           static_cast<std::size_t>(multiply.n / 2));
  const std::string a =
      multiply.a ? function.value(Read, DType::U64, "a") : function.registers(Read, DType::U32, "a", 4);
  const std::string b = function.value(Read, DType::U64, "b");
  // Whether to add to d; the signs of a and b; whether each is transposed.
  std::string immediates = multiply.overwrite ? "0" : "1";
  if (is_float(type)) append(immediates, "1, 1");
  if (size_of(type) == 2 && multiply.a) append(immediates, multiply.a->transposed ? "1" : "0");
  if (size_of(type) == 2) append(immediates, multiply.b.transposed ? "1" : "0");
  const std::string shape = fmt::format("m64n{}k{}", multiply.n, 32 / size_of(type));
  const std::string_view a_type = ptx_operand_type(type);
  const std::string_view b_type = ptx_operand_type(multiply.b_type);
  const char a_major = multiply.a ? (multiply.a->transposed ? 'm' : 'k') : 'r';
  return function.finish(fmt::format("wgmma_{}_{}_{}_{}{}{}", shape, a_type, b_type, a_major,
                                     multiply.b.transposed ? 'n' : 'k', multiply.overwrite ? "_overwrite" : ""),
                         fmt::format("wgmma.mma_async.sync.aligned.{}.{}.{}.{} {}, {}, {}, {};", shape,
                                     ptx_sum_type(type), a_type, b_type, d, a, b, immediates),
                         false);
}

Wrapper wrap(const inst::TmemMma& multiply) {
  constexpr auto kKinds = std::to_array<std::string_view>({"f16", "tf32", "f8f6f4", "mxf8f6f4", "mxf4"});
  const std::string_view kind = kKinds[static_cast<std::size_t>(multiply.kind)];
  PtxFunction function;
  std::string operands = fmt::format("[{}]", function.value(Read, DType::I32, "d"));
  for (const char* name : {"a", "b"}) append(operands, function.value(Read, DType::U64, name));
  append(operands, function.value(Read, DType::U32, "shape"));
  std::string scaling;
  if (multiply.kind >= inst::TmemMma::Kind::ScaledF8) {
    scaling = fmt::format(".block_scale.scale_vec::{}X", multiply.kind == inst::TmemMma::Kind::ScaledF8 ? 1 : 2);
    for (const char* name : {"a_scales", "b_scales"})
      append(operands, fmt::format("[{}]", function.value(Read, DType::I32, name)));
  }
  return function.finish(
      fmt::format("tmem_mma_{}{}", kind, multiply.overwrite ? "_overwrite" : ""),
      fmt::format("{{ .reg .pred adds; setp.eq.u32 adds, 0, {:d}; tcgen05.mma.cta_group::1.kind::{}{} {}, adds; }}",
                  multiply.overwrite, kind, scaling, operands),
      true);
}

Wrapper wrap(const inst::TmemLoad& /*load*/, DType type, std::size_t count) {
  PtxFunction function;
  const std::string values = function.registers(Write, type, "v", count);
  const std::string address = function.value(Read, DType::I32, "address");
  return function.finish(fmt::format("tmem_load_{}x{}", name_of(type), count),
                         fmt::format("tcgen05.ld.sync.aligned.32x32b.x{}.b32 {}, [{}];", count, values, address), true);
}

Wrapper wrap(const inst::TmemStore& /*store*/, DType type, std::size_t count) {
  PtxFunction function;
  const std::string address = function.value(Read, DType::I32, "address");
  const std::string values = function.registers(Read, type, "v", count);
  return function.finish(fmt::format("tmem_store_{}x{}", name_of(type), count),
                         fmt::format("tcgen05.st.sync.aligned.32x32b.x{}.b32 [{}], {};", count, address, values), true);
}

Wrapper wrap(const inst::LoadMatrix& load, std::size_t count) {
  PtxFunction function;
  const std::string words = function.registers(Write, DType::U32, "w", count);
  const std::string address = function.shared_address("address");
  const std::string instruction = fmt::format("ldmatrix.sync.aligned.m8n8.x{}{}.shared.b16 {}, [{}+{}];", count,
                                              load.transposed ? ".trans" : "", words, address, function.offset());
  return function.finish(fmt::format("load_matrix_x{}{}", count, load.transposed ? "_transposed" : ""), instruction,
                         true);
}

Wrapper wrap(const inst::StoreMatrix& store, std::size_t count) {
  PtxFunction function;
  const std::string address = function.shared_address("address");
  const std::string words = function.registers(Read, DType::U32, "w", count);
  const std::string instruction = fmt::format("stmatrix.sync.aligned.m8n8.x{}{}.shared.b16 [{}+{}], {};", count,
                                              store.transposed ? ".trans" : "", address, function.offset(), words);
  return function.finish(fmt::format("store_matrix_x{}{}", count, store.transposed ? "_transposed" : ""), instruction,
                         true);
}

Wrapper wrap(const inst::TensorLoad& load, std::size_t rank, const Target& target) {
  PtxFunction function;
  const std::string to = function.shared_address("to");
  const std::string mbarrier = function.shared_address("mbarrier");
  const std::string corner = function.registers(Read, DType::I32, "x", rank);
  const std::string map = function.tensor_map();
  const bool multicasts = load.multicast != 0;
  const std::string mask = multicasts ? ", " + function.input('h', fmt::format("u16({})", load.multicast)) : "";
  // On sm_120, ptxas calls a library routine for a copy that might go to another block, and a call costs registers.
  // Older toolkits know only the cluster's form.
  const std::string_view space = !multicasts && target.version >= 120 ? "cta" : "cluster";
  const std::string policy = load.streaming ? ", " + function.input('l', "evict_first()") : "";
  return function.finish(
      fmt::format("load_box_{}d{}{}", rank, multicasts ? fmt::format("_multicast_{:b}", load.multicast) : "",
                  load.streaming ? "_streaming" : ""),
      fmt::format(
          "cp.async.bulk.tensor.{}d.shared::{}.global.mbarrier::complete_tx::bytes{}{} [{}], [{}, {}], [{}]{}{};", rank,
          space, multicasts ? ".multicast::cluster" : "", load.streaming ? ".L2::cache_hint" : "", to, map, corner,
          mbarrier, mask, policy),
      true);
}

Wrapper wrap(const inst::TensorStore& /*store*/, std::size_t rank) {
  PtxFunction function;
  const std::string from = function.shared_address("from");
  const std::string corner = function.registers(Read, DType::I32, "x", rank);
  const std::string instruction = fmt::format("cp.async.bulk.tensor.{}d.global.shared::cta.bulk_group [{}, {}], [{}];",
                                              rank, function.tensor_map(), corner, from);
  return function.finish(fmt::format("store_box_{}d", rank), instruction, true);
}

std::uint64_t constant_part(const inst::MatrixDescriptor& descriptor) {
  const auto field = [](std::int64_t bytes) { return static_cast<std::uint64_t>(bytes / 16); };
  // Swizzles of 128, 64 and 32 bytes are modes 1, 2 and 3.
  const auto mode = static_cast<std::uint64_t>(8 - std::countr_zero(static_cast<unsigned>(descriptor.swizzle_bytes)));
  return field(descriptor.offset) +
         (field(descriptor.leading_bytes) << 16 | field(descriptor.stride_bytes) << 32 | mode << 62);
}

std::string folded(std::string_view text, std::size_t indent) {
  constexpr std::size_t columns = 120;
  std::string lines;
  for (std::size_t margin = indent; !text.empty(); margin = indent + 4) {
    const std::size_t room = columns - std::min(margin, columns / 2);
    const std::size_t comma = text.size() > room ? text.rfind(", ", room - 1) : std::string_view::npos;
    const std::size_t length = comma == std::string_view::npos ? text.size() : comma + 1;
    lines.append(margin, ' ').append(text.substr(0, length)) += '\n';
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return lines;
}

}  // namespace kiln::gpu::print
