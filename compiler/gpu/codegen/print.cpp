#include "compiler/gpu/codegen/print.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <span>
#include <utility>

#include "compiler/gpu/codegen/expressions.h"
#include "compiler/gpu/codegen/primitives.h"
#include "compiler/gpu/codegen/uniformity.h"
#include "compiler/gpu/codegen/wrappers.h"
#include "compiler/gpu/thread_ir/verify.h"
#include "runtime/support/fail.h"

namespace kiln::gpu {
namespace print {
namespace {

using Terms = std::span<const Term>;

/// Definitions, by name.
using Wrappers = std::map<std::string, std::string>;

std::string list_of(Terms terms) {
  std::string list;
  for (const Term& term : terms) list += (list.empty() ? "" : ", ") + term.text;
  return list;
}

template <typename Enum>
std::string_view pick(Enum value, std::initializer_list<std::string_view> names) {
  return names.begin()[static_cast<std::size_t>(value)];
}

/// A global address with an offset that is small enough to be part of an instruction.
struct Place {
  Place(const Term& base, std::int64_t bytes) : address(base.text), offset(bytes) {
    if (std::abs(bytes) < 1 << 23) return;
    address = fmt::format("u64({}) + {}", base.text, literal(DType::I64, static_cast<Bits>(bytes)).text);
    offset = 0;
  }
  std::string address;
  std::int64_t offset;
};

/// With no folder, so that the code is the same wherever the program lies.
std::string base_name(const Program& program, ir::Position position) {
  if (position.file >= program.files.size()) return {};
  const std::string& name = program.files[position.file];
  return name.starts_with("lib:") ? name.substr(4) + ".kiln" : name.substr(name.find_last_of("/\\") + 1);
}

class FunctionPrinter {
 public:
  FunctionPrinter(const Program& program, const Function& function, const Target& target, bool line_info,
                  Wrappers& wrappers)
      : program_(program), function_(function), target_(target), line_info_(line_info), wrappers_(wrappers) {
    for (const Register& reg : function.registers) {
      terms_.push_back(reg.constant ? literal(reg.type, *reg.constant) : Term{"", reg.type});
    }
    if (target.kind == TargetKind::Hip) is_uniform_ = print::find_uniform_registers(function);
  }

  std::string run() && {
    std::string parameters;
    for (int i = 0; i < function_.tensor_maps; ++i) {
      parameters += fmt::format("{}const __grid_constant__ TensorMap map{}", i > 0 ? ", " : "", i);
    }
    for (std::size_t i = 0; i < function_.parameters.size(); ++i) {
      Term& term = terms_[index_of(function_.parameters[i])];
      term.text = fmt::format("p{}", i);
      parameters += fmt::format("{}const {} {}", parameters.empty() ? "" : ", ", name_of(term.type), term.text);
    }
    line("extern \"C\" {} void", attributes());
    line("{}({}) {{", function_.name, parameters);
    if (function_.waits_for_previous) line("  wait_for_previous_launch();");
    print_block(function_.body);
    line("}}");
    return std::move(text_);
  }

 private:
  std::string attributes() const {
    if (target_.kind == TargetKind::Cuda) {
      return fmt::format("__global__ {}__launch_bounds__({}, {})",
                         function_.cluster > 1 ? fmt::format("__cluster_dims__({}, 1, 1) ", function_.cluster) : "",
                         function_.threads, function_.resident);
    }
    constexpr int simds = 4;       // of a compute unit, or of a work-group processor
    constexpr int most_waves = 8;  // that a SIMD of every generation can hold
    const int waves = function_.threads / target_.wave_width * function_.resident;
    return fmt::format("__attribute__((global, amdgpu_flat_work_group_size({0}, {0}), amdgpu_waves_per_eu({1})))",
                       function_.threads, std::min((waves + simds - 1) / simds, most_waves));
  }

  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    const std::string text = fmt::format(format, std::forward<Args>(args)...);
    if (line_info_) return whole_line(text);
    text_ += folded(text, indent_);
  }

  /// For a line that holds the user's text, which must not be folded.
  void whole_line(const std::string& text) {
    if (line_info_ && position_.line != 0)
      text_ += fmt::format("#line {} {}\n", position_.line, string_literal(base_name(program_, position_)));
    text_ += std::string(indent_, ' ') + text + "\n";
  }

  void print_block(const Block& block) {
    indent_ += 2;
    for (const Instruction& instruction : block) {
      if (instruction.position.line != 0) {
        if (!line_info_ && instruction.position.line != position_.line) line("// line {}", instruction.position.line);
        position_ = instruction.position;
      }
      at_ = &instruction;
      operands_.clear();
      for (const Reg reg : instruction.operands) operands_.push_back(terms_[index_of(reg)]);
      std::visit([&](const auto& kind) { print(kind); }, instruction.kind);
    }
    indent_ -= 2;
  }

  const std::string& operand(std::size_t i) const { return operands_[i].text; }
  Terms operands_from(std::size_t first) const { return Terms(operands_).subspan(first); }
  DType result_type() const { return function_.type_of(at_->results[0]); }

  std::string fresh_name() { return fmt::format("v{}", names_++); }
  const std::string& name_result(Reg reg) { return terms_[index_of(reg)].text = fresh_name(); }

  void define(const std::string& expression) {
    line("const {} {} = {};", name_of(result_type()), name_result(at_->results[0]), expression);
  }

  /// Declares the results, for a call that fills them in.
  std::string declare_results() {
    std::string names;
    for (const Reg reg : at_->results) names += (names.empty() ? "" : ", ") + name_result(reg);
    line("{} {};", name_of(result_type()), names);
    return names;
  }

  std::string use(const Wrapper& wrapper) {
    wrappers_.try_emplace(wrapper.name, wrapper.definition);
    return wrapper.name;
  }

  static bool is_true(const Term& predicate) { return predicate.constant == Bits{1}; }

  void when(const Term& predicate, const std::string& statement) {
    line("{}{};", is_true(predicate) ? "" : fmt::format("if ({}) ", predicate.text), statement);
  }

  /// The values of one access, as one value.
  static std::string type_of_access(Terms values) {
    return values.size() == 1 ? std::string(name_of(values[0].type)) : fmt::format("u32x{}", values.size());
  }
  static std::string joined(Terms values) {
    return values.size() == 1 ? values[0].text : fmt::format("{}{{{}}}", type_of_access(values), list_of(values));
  }

  void print(const inst::Index& index) {
    define(fmt::format("{}()", pick(index.kind, {"thread_index", "block_x", "block_y", "grid_x"})));
  }

  void print(const inst::Compute& kind) {
    const bool is_uniform = target_.kind == TargetKind::Hip && is_uniform_[index_of(at_->results[0])];
    const bool divides = kind.op == ScalarOp::Div || kind.op == ScalarOp::Mod;
    if (is_uniform && divides && result_type() == DType::U32 && !operands_[1].constant)
      return define(fmt::format("uniform({})", compute(kind.op, result_type(), operands_, target_)));
    if (function_.divides_without_branches && divides && result_type() == DType::U32 && !operands_[1].constant) {
      return define(
          fmt::format("{}_unbranched({})", kind.op == ScalarOp::Div ? "divide" : "modulo", list_of(operands_)));
    }
    define(compute(kind.op, result_type(), operands_, target_));
  }

  // Each result has a statement of its own. They are equal and have no effects, so the vendor's compiler keeps one.
  void print(const inst::Asm& kind) {
    std::vector<Term> results;
    for (const DType type : kind.assembly.results) {
      results.push_back({fresh_name(), type});
      line("{} {};", name_of(type), results.back().text);
    }
    whole_line(asm_statement(kind.assembly.text, results, operands_from(1), target_));
    define(results[kind.assembly.result].text);
  }

  void print(const inst::Pack& /*kind*/) {
    if (target_.kind == TargetKind::Hip && operands_.size() == 2 && result_type() == DType::U32)
      return define(fmt::format("join_halves({})", list_of(operands_)));
    define(pack(result_type(), operands_));
  }
  void print(const inst::Unpack& kind) { define(unpack(result_type(), operands_[0], kind.part)); }
  void print(const inst::PackRounded& kind) {
    define(fmt::format("pack_{}({})", name_of(kind.type), list_of(operands_)));
  }

  // Before sm_90, bf16 has only the fused instruction. Adding -0 keeps the sign of a zero product.
  void print(const inst::ComputePair& pair) {
    const auto both = [&](double value) { return literal(DType::U32, from_double(pair.type, value) * 0x10001).text; };
    const std::string operands =
        pair.op == ScalarOp::Mul
            ? fmt::format("{}, {}", list_of(operands_), both(-0.0))
            : fmt::format("{}, {}, {}", operand(1), both(pair.op == ScalarOp::Add ? 1 : -1), operand(0));
    define(fmt::format("fma_{}x2({})", name_of(pair.type), operands));
  }

  void print(const inst::Dot4& dot) {
    std::string_view way = target_.has(Feature::Dot4) && dot.a_signed == dot.b_signed ? "same_signs" : "emulated";
    if (target_.has(Feature::Dot4MixedSigns)) way = "any_signs";
    define(fmt::format("dot4_{}<{}, {}>({})", way, dot.a_signed ? "i8" : "u8", dot.b_signed ? "i8" : "u8",
                       list_of(operands_)));
  }

  void print(const inst::Declare& /*kind*/) {
    line("{} {}{};", name_of(result_type()), name_result(at_->results[0]), operands_.empty() ? "" : " = " + operand(0));
  }

  void print(const inst::Assign& /*kind*/) { line("{} = {};", operand(0), operand(1)); }

  std::string loaded(const inst::Load& load) const {
    const Term& predicate = operands_[1];
    const Terms fallbacks = operands_from(2);
    const std::string type = type_of_access(fallbacks);
    if (load.space == Space::Global && !load.coherent && (load.read_only || !is_true(predicate))) {
      const Place place(operands_[0], load.offset);
      return fmt::format("load_global_if<{}, {}, {}>({}, {}, {})", type, place.offset,
                         load.read_only ? "kReadOnly" : "kWritable", predicate.text, place.address, joined(fallbacks));
    }
    const std::string call =
        fmt::format("load_{}<{}>({}, {})", load.coherent ? "coherent" : pick(load.space, {"global", "shared"}), type,
                    operand(0), load.offset);
    return is_true(predicate) ? call : fmt::format("{} ? {} : {}", predicate.text, call, joined(fallbacks));
  }

  void define_loaded(const std::string& expression) {
    if (at_->results.size() == 1) return define(expression);
    const std::string name = fresh_name();
    line("const u32x{} {} = {};", at_->results.size(), name, expression);
    for (std::size_t i = 0; i < at_->results.size(); ++i) {
      terms_[index_of(at_->results[i])].text = fmt::format("{}.{}", name, "xyzw"[i]);
    }
  }

  void print(const inst::Load& load) { define_loaded(loaded(load)); }

  void print(const inst::LoadBuffer& load) {
    const std::string type = type_of_access(std::vector(at_->results.size(), Term{"", result_type()}));
    define_loaded(fmt::format("load_buffer<{}, {}>({})", type, load.offset, list_of(operands_)));
  }

  void print(const inst::Store& store) {
    // A branch cuts up an inner loop's schedule. Elsewhere it costs less than a register for the address.
    if (target_.kind == TargetKind::Cuda && store.space == Space::Shared && loop_depth_ > 1 && !is_true(operands_[1]))
      return line("store_shared_if({}, {}, {}, {});", operand(1), operand(0), store.offset, joined(operands_from(2)));
    const std::string_view way = store.coherent ? "coherent" : pick(store.space, {"global", "shared"});
    when(operands_[1], fmt::format("store_{}({}, {}, {})", way, operand(0), store.offset, joined(operands_from(2))));
  }

  void print(const inst::Prefetch& prefetch) {
    when(operands_[1], fmt::format("prefetch({}, {})", operand(0), prefetch.offset));
  }

  std::string atomic_function(const inst::Atomic& atomic, DType type) const {
    const AtomicOp op = atomic.op;
    const std::string_view bits = name_of(bits_type(type));
    if (is_integer(type) || atomic.space == Space::Shared || !combiner_of(op)) {
      const bool needs_type = op == AtomicOp::Min || op == AtomicOp::Max || (op == AtomicOp::Add && is_float(type));
      return fmt::format("atomic_{}{}<{}>", name_of(op), pick(atomic.space, {"", "_shared"}),
                         needs_type ? name_of(type) : bits);
    }
    if (size_of(type) == 2) {
      const bool is_native =
          at_->results.empty() && target_.has(type == DType::F16 ? Feature::AtomicAddF16 : Feature::AtomicAddBF16);
      return fmt::format("atomic_add_{}{}", name_of(type), is_native ? "" : "_emulated");
    }
    if (op == AtomicOp::Add && (type == DType::F32 || target_.has(Feature::AtomicAddF64))) return "atomic_add";
    return fmt::format("atomic_{}_emulated<{}>", name_of(op), bits);
  }

  void print(const inst::Atomic& atomic) {
    const DType type = operands_[2].type;
    const bool is_vector = atomic.op == AtomicOp::Add && operands_.size() > 3;
    const std::string function =
        is_vector ? fmt::format("atomic_add_f32x{}", operands_.size() - 2) : atomic_function(atomic, type);
    const auto bitcast = [&](DType to, const Term& term) {
      return Term{compute(ScalarOp::Bitcast, to, {&term, 1}, target_), to};
    };
    const DType moved = combiner_of(atomic.op) ? type : bits_type(type);
    std::vector<Term> values;
    for (const Term& value : operands_from(2)) values.push_back(bitcast(moved, value));
    const std::string call = fmt::format("{}({}, {})", function, operand(0), list_of(values));
    if (at_->results.empty()) return when(operands_[1], call);
    const std::string old = bitcast(type, {call, moved}).text;
    define(is_true(operands_[1]) ? old : fmt::format("{} ? {} : 0", operand(1), old));
  }

  void print(const inst::Shuffle& shuffle) {
    const std::string_view mode = pick(shuffle.mode, {"lane", "xor", "up", "down"});
    if (target_.has(Feature::Dpp) && operands_[1].constant &&
        (shuffle.is_in_row || shuffle.mode == inst::Shuffle::Mode::Xor)) {
      return define(fmt::format("dpp_{}<{}>({})", mode, operand(1), operand(0)));
    }
    define(fmt::format("shuffle_{}({})", mode, list_of(operands_)));
  }

  void print(const inst::Barrier& barrier) {
    if (barrier.scope == inst::Barrier::Scope::Consumers && function_.consumer_threads < function_.threads) {
      return line("sync_first<{}>();", function_.consumer_threads);
    }
    line("sync_{}();", pick(barrier.scope, {"warp", "block", "block", "cluster"}));
  }

  void print(const inst::Pause& pause) { line("pause_for<{}>();", pause.nanoseconds); }

  void print(const inst::CopyAsync& copy) {
    const Place from(operands_[1], copy.global_offset);
    line("copy_async<{}, {}, {}>({}, {}, {});", copy.bytes, copy.shared_offset, from.offset, operand(0), from.address,
         operand(2));
  }

  static std::string_view name_of_queue(inst::Queue queue) { return pick(queue, {"copies", "stores", "multiplies"}); }

  void pin_operands() {
    if (!operands_.empty()) line("pin({});", list_of(operands_));
  }

  void print(const inst::Commit& commit) { line("commit_{}();", name_of_queue(commit.queue)); }

  void print(const inst::Await& await) {
    const bool reads_only = await.reads_only && await.queue == inst::Queue::TensorStore;
    line("await_{}{}<{}>();", name_of_queue(await.queue), reads_only ? "_reading" : "", await.pending);
    pin_operands();
  }

  void print(const inst::LoadMatrix& load) {
    const std::string results = declare_results();
    line("{}<{}>({}, {});", use(wrap(load, at_->results.size())), load.offset, results, operand(0));
  }

  void print(const inst::StoreMatrix& store) {
    line("{}<{}>({});", use(wrap(store, operands_.size() - 1)), store.offset, list_of(operands_));
  }

  void print(const inst::Mma& multiply) {
    const std::string results = declare_results();
    line("{}({}, {});", use(wrap(multiply, at_->results.size(), target_)), results, list_of(operands_));
  }

  void print(const inst::WarpgroupMma& multiply) {
    const std::size_t b = multiply.a ? 1 : 4;
    const auto descriptor = [&](std::size_t i, const inst::MatrixDescriptor& fields) {
      return fmt::format("descriptor({}) + {:#x}ull", operand(i), constant_part(fields));
    };
    line("{}({}, {}, {});", use(wrap(multiply)), list_of(operands_from(b + 1)),
         multiply.a ? descriptor(0, *multiply.a) : list_of(Terms(operands_).first(b)), descriptor(b, multiply.b));
  }

  void print(const inst::Fence& fence) {
    if (fence.kind == inst::Fence::Kind::Liveness) return line("keep_live({});", list_of(operands_));
    if (fence.kind == inst::Fence::Kind::WarpgroupMma) pin_operands();
    line("fence_{}();", pick(fence.kind, {"multiplies", "", "async_proxy", "mbarrier_init", "tmem_loads", "tmem_stores",
                                          "before_sync", "after_sync"}));
    if (fence.kind == inst::Fence::Kind::TmemLoads) pin_operands();
  }

  void print(const inst::TmemAllocate& kind) { line("tmem_allocate<{}>({});", kind.columns, operand(0)); }
  void print(const inst::TmemFree& kind) { line("tmem_free<{}>({});", kind.columns, operand(0)); }
  void print(const inst::TmemCommit& /*commit*/) { line("tmem_commit({});", operand(0)); }

  void print(const inst::TmemLoad& load) {
    const std::string results = declare_results();
    line("{}({}, {});", use(wrap(load, result_type(), at_->results.size())), results, operand(0));
  }

  void print(const inst::TmemStore& store) {
    line("{}({});", use(wrap(store, operands_[1].type, operands_.size() - 1)), list_of(operands_));
  }

  void print(const inst::TmemMma& multiply) {
    const std::string scales = operands_.size() > 3 ? ", " + list_of(operands_from(3)) : "";
    line("{}({}, descriptor({}) + {:#x}ull, descriptor({}) + {:#x}ull, {}u{});", use(wrap(multiply)), operand(0),
         operand(1), multiply.a, operand(2), multiply.b, multiply.descriptor, scales);
  }

  void print(const inst::Opaque& /*opaque*/) { define(fmt::format("opaque({})", operand(0))); }

  void print(const inst::MbarrierInit& init) { line("mbarrier_init({}, {});", operand(0), init.arrivals); }

  void print(const inst::MbarrierArrive& arrive) {
    if (arrive.after_copies) return line("mbarrier_arrive_after_copies({});", operand(0));
    line("mbarrier_arrive{}<{}>({});", operands_.size() > 1 ? "_in" : "", arrive.expected_bytes, list_of(operands_));
  }

  void print(const inst::MbarrierWait& /*kind*/) { line("mbarrier_wait({});", list_of(operands_)); }

  void print(const inst::TensorLoad& load) {
    line("{}({}, &map{});", use(wrap(load, operands_.size() - 2, target_)), list_of(operands_), load.map);
  }

  void print(const inst::TensorStore& store) {
    line("{}({}, &map{});", use(wrap(store, operands_.size() - 1)), list_of(operands_), store.map);
  }

  void print(const inst::PrefetchTensorMap& prefetch) { line("prefetch_tensor_map(&map{});", prefetch.map); }

  void print(const inst::SetRegisters& set) {
    line("{}_registers<{}>();", set.increase ? "increase" : "decrease", set.count);
  }

  void print(const inst::If& kind) {
    const std::vector<Block>& blocks = at_->blocks;
    line("if ({}) {{", kind.is_likely ? fmt::format("__builtin_expect({}, true)", operand(0)) : operand(0));
    print_block(blocks[0]);
    if (blocks.size() > 1 && !blocks[1].empty()) {
      line("}} else {{");
      print_block(blocks[1]);
    }
    line("}}");
  }

  void print(const inst::For& loop) {
    if (loop.unroll > 0) line("#pragma unroll {}", loop.unroll);
    line("for ({0} {1} = {2}; {1} < {3}; {1} += {4}) {{", name_of(result_type()), name_result(at_->results[0]),
         operand(0), operand(1), operand(2));
    ++loop_depth_;
    print_block(at_->blocks[0]);
    --loop_depth_;
    line("}}");
  }

  void print(const inst::While& /*kind*/) {
    line("while ({}) {{", operand(0));
    print_block(at_->blocks[0]);
    line("}}");
  }

  /// A conversion of `printf`, and the argument for it.
  std::array<std::string, 2> printable(const Term& term) const {
    if (term.type == DType::Bool) return {"%s", term.text + R"( ? "true" : "false")"};
    if (is_float(term.type)) return {term.type == DType::F64 ? "%.17g" : "%.9g", convert(DType::F64, term, target_)};
    const bool is_signed = is_signed_integer(term.type);
    return {is_signed ? "%lld" : "%llu", convert(is_signed ? DType::I64 : DType::U64, term, target_)};
  }

  void print(const inst::Print& kind) {
    constexpr std::size_t most_values = 31;  // CUDA's `printf` takes 32 arguments after the format
    std::string format = "%s";
    std::string arguments = ", " + string_literal(kind.text);
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      if (i > 0 && i % most_values == 0) {
        whole_line(fmt::format("print_line(\"{}\"{});", std::exchange(format, ""), std::exchange(arguments, "")));
      }
      const auto [conversion, argument] = printable(operands_[i]);
      format += " " + conversion;
      arguments += ", " + argument;
    }
    whole_line(fmt::format(R"(print_line("{}\n"{});)", format, arguments));
  }

  void print(const inst::Trap& trap) {
    const ir::Position& at = at_->position;
    whole_line(fmt::format("fail_assertion({}, {}, {});", string_literal(trap.message),
                           string_literal(base_name(program_, at)), at.line));
  }

  // `verify` lets neither of these through.
  static void print(const inst::MemoryEffect& /*kind*/) {}
  static void print(const inst::BufferAddress& /*kind*/) {}

  const Program& program_;
  const Function& function_;
  const Target& target_;
  bool line_info_;
  Wrappers& wrappers_;
  std::vector<Term> terms_;  ///< by register
  std::vector<bool> is_uniform_;
  const Instruction* at_ = nullptr;
  std::vector<Term> operands_;  ///< of `at_`
  std::string text_;
  std::size_t indent_ = 0;
  ir::Position position_;  ///< the last that is known
  int names_ = 0;
  int loop_depth_ = 0;
};

}  // namespace
}  // namespace print

std::string print_source(const Program& program, const Target& target, bool line_info) {
  verify(program, target);
  print::Wrappers wrappers;
  std::string entries;
  for (const Function& function : program.functions) {
    entries += print::FunctionPrinter(program, function, target, line_info, wrappers).run() + "\n";
  }
  std::string code;
  for (const auto& [name, definition] : wrappers) code += definition + "\n";
  code += entries;
  return fmt::format("// Generated by Kiln for {}.\n\nnamespace kiln {{\n\n{}{}}}  // namespace kiln\n", target.name,
                     print::primitives_for(code, target.kind), code);
}

}  // namespace kiln::gpu
