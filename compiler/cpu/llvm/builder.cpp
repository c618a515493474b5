#include "compiler/cpu/llvm/builder.h"

#include <llvm-c/Core.h>

#include <cstring>
#include <utility>

#include "runtime/support/fail.h"

namespace kiln::cpu {
namespace {

void add_attribute(LLVMValueRef function, std::string_view name, std::string_view value) {
  LLVMContextRef context = LLVMGetTypeContext(LLVMTypeOf(function));
  LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                          LLVMCreateStringAttribute(context, name.data(), name.size(), value.data(), value.size()));
}

void add_attribute(LLVMValueRef function, std::string_view name) {
  LLVMContextRef context = LLVMGetTypeContext(LLVMTypeOf(function));
  const unsigned kind = LLVMGetEnumAttributeKindForName(name.data(), name.size());
  LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex, LLVMCreateEnumAttribute(context, kind, 0));
}

void set_odds(LLVMValueRef branch, Builder::Odds odds) {
  if (odds == Builder::Odds::Even) return;
  LLVMContextRef context = LLVMGetTypeContext(LLVMTypeOf(branch));
  const auto weight = [&](bool high) {
    return LLVMValueAsMetadata(LLVMConstInt(LLVMInt32TypeInContext(context), high ? 1000 : 1, false));
  };
  constexpr std::string_view kName = "branch_weights";
  LLVMMetadataRef parts[] = {LLVMMDStringInContext2(context, kName.data(), kName.size()),
                             weight(odds == Builder::Odds::Likely), weight(odds == Builder::Odds::Rare)};
  LLVMSetMetadata(branch, LLVMGetMDKindIDInContext(context, "prof", 4),
                  LLVMMetadataAsValue(context, LLVMMDNodeInContext2(context, parts, 3)));
}

void add_incoming(const Vec& phi, const Vec& value, LLVMBasicBlockRef from) {
  ensure(LLVMTypeOf(phi.handle) == LLVMTypeOf(value.handle), "values that meet have one type");
  LLVMValueRef handle = value.handle;
  LLVMAddIncoming(phi.handle, &handle, &from, 1);
}

Vec start_phi(const Vec& first, LLVMBasicBlockRef from) {
  Vec phi = first;
  phi.handle = LLVMBuildPhi(first.builder->cursor(), LLVMTypeOf(first.handle), "");
  add_incoming(phi, first, from);
  return phi;
}

}  // namespace

Builder::Builder(Machine machine)
    : machine_(std::move(machine)),
      context_(LLVMContextCreate()),
      module_(LLVMModuleCreateWithNameInContext("kiln", context_)),
      cursor_(LLVMCreateBuilderInContext(context_)) {}

Builder::~Builder() {
  LLVMDisposeBuilder(cursor_);
  LLVMContextDispose(context_);
}

LLVMTypeRef Builder::type_of(DType type, int lanes) const {
  LLVMTypeRef element = type == DType::F32   ? LLVMFloatTypeInContext(context_)
                        : type == DType::F64 ? LLVMDoubleTypeInContext(context_)
                                             : LLVMIntTypeInContext(context_, type == DType::Bool ? 1 : width_of(type));
  return lanes == 1 ? element : LLVMVectorType(element, lanes);
}

LLVMTypeRef Builder::address_type() const { return LLVMPointerTypeInContext(context_, 0); }

unsigned Builder::calling_convention() const {
  return machine_.platform.windows && !machine_.is_arm() ? LLVMWin64CallConv : LLVMCCallConv;
}

void Builder::define_entry(const std::string& name, const std::function<void(const EntryParameters&)>& body) {
  LLVMTypeRef types[] = {address_type(), type_of(DType::I64), address_type(), address_type()};
  function_ =
      LLVMAddFunction(module_, name.c_str(), LLVMFunctionType(LLVMVoidTypeInContext(context_), types, 4, false));
  LLVMSetFunctionCallConv(function_, calling_convention());
  add_attribute(function_, "nounwind");
  add_attribute(function_, "no-jump-tables", "true");
  add_attribute(function_, "tune-cpu", machine_.tuning);
  add_attribute(function_, "prefer-vector-width", std::to_string(8 * machine_.vector_bytes()));
  if (machine_.platform.windows) {
    add_attribute(function_, "noredzone");
    add_attribute(function_, "probe-stack", "inline-asm");
  }
  const auto parameter = [&](unsigned index, std::string_view label, DType type) {
    LLVMSetValueName2(LLVMGetParam(function_, index), label.data(), label.size());
    return Vec{this, LLVMGetParam(function_, index), type};
  };
  services_ = parameter(3, "services", DType::U64);

  LLVMPositionBuilderAtEnd(cursor_, new_block("start"));
  LLVMBasicBlockRef rest = new_block("body");
  LLVMBuildBr(cursor_, rest);
  continue_in(rest);
  body({parameter(0, "arguments", DType::U64), parameter(1, "task", DType::I64), parameter(2, "memory", DType::U64),
        services_});
  LLVMBuildRetVoid(cursor_);
}

Vec Builder::at_start(const std::function<Vec()>& make) {
  LLVMBasicBlockRef here = LLVMGetInsertBlock(cursor_);
  LLVMPositionBuilderBefore(cursor_, LLVMGetBasicBlockTerminator(LLVMGetEntryBasicBlock(function_)));
  const Vec made = make();
  LLVMPositionBuilderAtEnd(cursor_, here);
  return made;
}

Vec Builder::stack_slot(int bytes) {
  return at_start([&] {
    LLVMValueRef slot = LLVMBuildAlloca(cursor_, LLVMArrayType2(type_of(DType::U8), bytes), "");
    LLVMSetAlignment(slot, 16);
    return Vec{this, slot, DType::U64};
  });
}

Vec Builder::constant(DType type, Bits bits) {
  if (type == DType::Bool) return {this, LLVMConstInt(type_of(type), bits != 0, false), type};
  const DType raw = unsigned_of_size(size_of(type));
  return {this, LLVMConstBitCast(LLVMConstInt(type_of(raw), normalize(raw, bits), false), type_of(type)), type};
}

Vec Builder::constant_lanes(DType type, int lanes, const std::function<Bits(int)>& bits) {
  std::vector<LLVMValueRef> elements;
  for (int lane = 0; lane < lanes; ++lane) elements.push_back(constant(type, bits(lane)).handle);
  return {this, lanes == 1 ? elements[0] : LLVMConstVector(elements.data(), lanes), type, lanes};
}

Vec Builder::text(std::string_view bytes) {
  LLVMValueRef contents = LLVMConstStringInContext2(context_, bytes.data(), bytes.size(), false);
  LLVMValueRef global = LLVMAddGlobal(module_, LLVMTypeOf(contents), "text");
  LLVMSetInitializer(global, contents);
  LLVMSetGlobalConstant(global, true);
  LLVMSetLinkage(global, LLVMPrivateLinkage);
  return {this, global, DType::U64};
}

Vec Builder::to_address(const Vec& bits) {
  return {this, LLVMBuildIntToPtr(cursor_, bits.handle, address_type(), ""), DType::U64};
}

LLVMValueRef Builder::call_intrinsic(const char* name, std::vector<LLVMTypeRef> overloads,
                                     std::vector<LLVMValueRef> operands) {
  const unsigned id = LLVMLookupIntrinsicID(name, std::strlen(name));
  if (id == 0) bug("LLVM has no {}", name);
  LLVMValueRef callee = LLVMGetIntrinsicDeclaration(module_, id, overloads.data(), overloads.size());
  for (unsigned i = 0; i < operands.size(); ++i) {
    operands[i] = LLVMBuildBitCast(cursor_, operands[i], LLVMTypeOf(LLVMGetParam(callee, i)), "");
  }
  return LLVMBuildCall2(cursor_, LLVMGlobalGetValueType(callee), callee, operands.data(), operands.size(), "");
}

void Builder::call_service(std::size_t member, const Vecs& arguments) {
  std::vector<LLVMTypeRef> types;
  std::vector<LLVMValueRef> handles;
  for (const Vec& argument : arguments) {
    types.push_back(LLVMTypeOf(argument.handle));
    handles.push_back(argument.handle);
  }
  LLVMTypeRef signature = LLVMFunctionType(LLVMVoidTypeInContext(context_), types.data(), types.size(), false);
  const Vec callee = load_address(offset(services_, member));
  LLVMValueRef call = LLVMBuildCall2(cursor_, signature, callee.handle, handles.data(), handles.size(), "");
  LLVMSetInstructionCallConv(call, calling_convention());
}

void Builder::finish_streaming() { call_intrinsic("llvm.x86.sse.sfence", {}, {}); }

LLVMBasicBlockRef Builder::new_block(const char* name) {
  return LLVMAppendBasicBlockInContext(context_, function_, name);
}

void Builder::continue_in(LLVMBasicBlockRef block) {
  LLVMMoveBasicBlockAfter(block, LLVMGetInsertBlock(cursor_));
  LLVMPositionBuilderAtEnd(cursor_, block);
}

Vecs Builder::merge(const Vecs& a, LLVMBasicBlockRef from_a, const Vecs& b, LLVMBasicBlockRef from_b) {
  Vecs merged;
  for (std::size_t i = 0; i < a.size(); ++i) {
    add_incoming(merged.emplace_back(start_phi(a[i], from_a)), b[i], from_b);
  }
  return merged;
}

Vecs Builder::loop(const Vec& count, Vecs carried, const std::function<Vecs(const Vec&, const Vecs&)>& body,
                   std::optional<std::size_t> goes_on) {
  const std::optional<std::int64_t> trips = count.known();
  if (trips && *trips <= 1) return *trips == 1 ? body(integer(0), carried) : std::move(carried);
  LLVMBasicBlockRef before = LLVMGetInsertBlock(cursor_);
  LLVMBasicBlockRef top = new_block("loop");
  LLVMBasicBlockRef after = new_block("done");
  if (trips) {
    LLVMBuildBr(cursor_, top);
  } else {
    set_odds(LLVMBuildCondBr(cursor_, (count > 0).handle, top, after), Odds::Likely);
  }

  continue_in(top);
  const Vec index = start_phi(integer(0), before);
  Vecs current;
  for (const Vec& value : carried) current.push_back(start_phi(value, before));
  Vecs next = body(index, current);
  const Vec next_index{this, LLVMBuildNSWAdd(cursor_, index.handle, integer(1).handle, ""), DType::I64};
  LLVMBasicBlockRef bottom = LLVMGetInsertBlock(cursor_);
  add_incoming(index, next_index, bottom);
  for (std::size_t i = 0; i < current.size(); ++i) add_incoming(current[i], next[i], bottom);
  const Vec has_more = unequal(next_index, count);
  LLVMBuildCondBr(cursor_, (goes_on ? has_more & next[*goes_on] : has_more).handle, top, after);

  continue_in(after);
  return trips ? std::move(next) : merge(carried, before, next, bottom);
}

void Builder::loop(const Vec& count, const std::function<void(const Vec&)>& body) {
  loop(count, {}, [&](const Vec& index, const Vecs&) {
    body(index);
    return Vecs{};
  });
}

void Builder::repeat_until(const std::function<Vec()>& body) {
  LLVMBasicBlockRef top = new_block("retry");
  LLVMBasicBlockRef after = new_block("done");
  LLVMBuildBr(cursor_, top);
  continue_in(top);
  const Vec finished = body();
  LLVMBuildCondBr(cursor_, finished.handle, after, top);
  continue_in(after);
}

Vecs Builder::branch(const Vec& condition, const std::function<Vecs()>& then, const std::function<Vecs()>& otherwise,
                     Odds odds) {
  if (const std::optional<std::int64_t> taken = condition.known()) return *taken != 0 ? then() : otherwise();
  LLVMBasicBlockRef blocks[] = {new_block("then"), new_block("else")};
  LLVMBasicBlockRef after = new_block("join");
  set_odds(LLVMBuildCondBr(cursor_, condition.handle, blocks[0], blocks[1]), odds);
  Vecs results[2];
  for (int side = 0; side < 2; ++side) {
    continue_in(blocks[side]);
    results[side] = side == 0 ? then() : otherwise();
    blocks[side] = LLVMGetInsertBlock(cursor_);
    LLVMBuildBr(cursor_, after);
  }
  continue_in(after);
  return merge(results[0], blocks[0], results[1], blocks[1]);
}

void Builder::either(const Vec& condition, const std::function<void()>& then, const std::function<void()>& otherwise,
                     Odds odds) {
  const auto yielding_nothing = [](const std::function<void()>& way) {
    return [&way] {
      way();
      return Vecs{};
    };
  };
  branch(condition, yielding_nothing(then), yielding_nothing(otherwise), odds);
}

void Builder::when(const Vec& condition, const std::function<void()>& then, Odds odds) {
  either(condition, then, [] {}, odds);
}

}  // namespace kiln::cpu
