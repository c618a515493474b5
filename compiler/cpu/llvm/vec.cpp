#include "compiler/cpu/llvm/vec.h"

#include <llvm-c/Core.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "compiler/cpu/llvm/builder.h"
#include "runtime/support/fail.h"

namespace kiln::cpu {
namespace {

bool is_real(DType type) { return type == DType::F32 || type == DType::F64; }

LLVMBuilderRef cursor(const Vec& x) { return x.builder->cursor(); }

Vec with_handle(Vec model, LLVMValueRef handle) {
  model.handle = handle;
  return model;
}

// Both operands, with one type and one count of lanes.
std::pair<Vec, Vec> unify(const Operand& a, const Operand& b) {
  const Vec x = a.like(b.vec);
  const Vec y = b.like(a.vec);
  ensure(x.type == y.type, "operands have one type");
  const int lanes = std::max(x.lanes, y.lanes);
  return {splat(x, lanes), splat(y, lanes)};
}

Vec binary(const Operand& a, const Operand& b, LLVMOpcode if_unsigned, LLVMOpcode if_signed, LLVMOpcode if_real) {
  const auto [x, y] = unify(a, b);
  const LLVMOpcode opcode = is_real(x.type) ? if_real : is_signed_integer(x.type) ? if_signed : if_unsigned;
  // Index arithmetic is full of these, and constant strides must stay visible.
  const std::int64_t identity = opcode == LLVMMul || opcode == LLVMSDiv ? 1 : 0;
  const bool commutes = opcode == LLVMAdd || opcode == LLVMMul;
  if ((commutes || opcode == LLVMSub || opcode == LLVMSDiv) && y.known() == identity) return x;
  if (commutes && x.known() == identity) return y;
  if ((opcode == LLVMMul || opcode == LLVMAnd) && (x.known() == 0 || y.known() == 0)) return x.known() == 0 ? x : y;
  return with_handle(x, LLVMBuildBinOp(cursor(x), opcode, x.handle, y.handle, ""));
}

Vec compare(const Operand& a, const Operand& b, LLVMIntPredicate if_unsigned, LLVMIntPredicate if_signed,
            LLVMRealPredicate if_real) {
  const auto [x, y] = unify(a, b);
  const LLVMIntPredicate predicate = is_signed_integer(x.type) ? if_signed : if_unsigned;
  return {x.builder,
          is_real(x.type) ? LLVMBuildFCmp(cursor(x), if_real, x.handle, y.handle, "")
                          : LLVMBuildICmp(cursor(x), predicate, x.handle, y.handle, ""),
          DType::Bool, x.lanes};
}

LLVMValueRef int32(const Vec& model, int value) { return model.builder->constant(DType::I32, value).handle; }

LLVMValueRef build_store(const Vec& address, const Vec& value, unsigned alignment) {
  const Vec stored = value.type == DType::Bool ? cast(value, DType::U8) : value;
  LLVMValueRef instruction = LLVMBuildStore(cursor(value), stored.handle, address.handle);
  LLVMSetAlignment(instruction, alignment);
  return instruction;
}

}  // namespace

std::optional<std::int64_t> Vec::known() const {
  if (lanes != 1 || LLVMIsAConstantInt(handle) == nullptr) return std::nullopt;
  return static_cast<std::int64_t>(normalize(type, LLVMConstIntGetZExtValue(handle)));
}

Vec Operand::like(const Vec& model) const {
  return vec.exists() ? vec : model.builder->constant(model.type, convert(model.type, number_type, number));
}

Vec operator+(const Operand& a, const Operand& b) { return binary(a, b, LLVMAdd, LLVMAdd, LLVMFAdd); }
Vec operator-(const Operand& a, const Operand& b) { return binary(a, b, LLVMSub, LLVMSub, LLVMFSub); }
Vec operator*(const Operand& a, const Operand& b) { return binary(a, b, LLVMMul, LLVMMul, LLVMFMul); }
Vec operator/(const Operand& a, const Operand& b) { return binary(a, b, LLVMUDiv, LLVMSDiv, LLVMFDiv); }
Vec operator%(const Operand& a, const Operand& b) { return binary(a, b, LLVMURem, LLVMSRem, LLVMFRem); }
Vec operator&(const Operand& a, const Operand& b) { return binary(a, b, LLVMAnd, LLVMAnd, LLVMAnd); }
Vec operator|(const Operand& a, const Operand& b) { return binary(a, b, LLVMOr, LLVMOr, LLVMOr); }
Vec operator^(const Operand& a, const Operand& b) { return binary(a, b, LLVMXor, LLVMXor, LLVMXor); }
Vec operator<<(const Operand& a, const Operand& b) { return binary(a, b, LLVMShl, LLVMShl, LLVMShl); }
Vec operator>>(const Operand& a, const Operand& b) { return binary(a, b, LLVMLShr, LLVMAShr, LLVMLShr); }
Vec operator<(const Operand& a, const Operand& b) { return compare(a, b, LLVMIntULT, LLVMIntSLT, LLVMRealOLT); }
Vec operator<=(const Operand& a, const Operand& b) { return compare(a, b, LLVMIntULE, LLVMIntSLE, LLVMRealOLE); }
Vec equal(const Operand& a, const Operand& b) { return compare(a, b, LLVMIntEQ, LLVMIntEQ, LLVMRealOEQ); }
Vec unequal(const Operand& a, const Operand& b) { return compare(a, b, LLVMIntNE, LLVMIntNE, LLVMRealUNE); }
Vec is_nan(const Vec& x) { return compare(x, x, LLVMIntNE, LLVMIntNE, LLVMRealUNO); }

Vec operator-(const Vec& x) { return is_real(x.type) ? with_handle(x, LLVMBuildFNeg(cursor(x), x.handle, "")) : 0 - x; }

Vec operator~(const Vec& x) { return with_handle(x, LLVMBuildNot(cursor(x), x.handle, "")); }

Vec select(const Vec& condition, const Operand& a, const Operand& b) {
  const auto [first, second] = unify(a, b);
  const int lanes = std::max(first.lanes, condition.lanes);
  const Vec x = splat(first, lanes);
  const Vec y = splat(second, lanes);
  if (const std::optional<std::int64_t> taken = condition.known()) return *taken != 0 ? x : y;
  return with_handle(x, LLVMBuildSelect(cursor(x), splat(condition, lanes).handle, x.handle, y.handle, ""));
}

Vec lesser(const Operand& a, const Operand& b) {
  const auto [x, y] = unify(a, b);
  return select(y < x, y, x);
}

Vec greater(const Operand& a, const Operand& b) {
  const auto [x, y] = unify(a, b);
  return select(x < y, y, x);
}

Vec multiply_add(const Vec& a, const Operand& b, const Operand& c) {
  if (!is_real(a.type) || !a.builder->machine().has_fma()) return a * b + c;
  return intrinsic("llvm.fma", {a, b.like(a), c.like(a)});
}

Vec contractible(const Vec& x) {
  if (LLVMIsABinaryOperator(x.handle) != nullptr) LLVMSetFastMathFlags(x.handle, LLVMFastMathAllowContract);
  return x;
}

Vec intrinsic(const char* name, Vecs operands) {
  const int lanes = std::ranges::max(operands, {}, &Vec::lanes).lanes;
  std::vector<LLVMValueRef> handles;
  for (Vec& operand : operands) {
    operand = splat(operand, lanes);
    handles.push_back(operand.handle);
  }
  return with_handle(operands[0], operands[0].builder->call_intrinsic(name, {LLVMTypeOf(handles[0])}, handles));
}

Vec machine_intrinsic(const char* name, const Vecs& operands, DType result) {
  std::vector<LLVMValueRef> handles;
  for (const Vec& operand : operands) handles.push_back(operand.handle);
  LLVMValueRef call = operands[0].builder->call_intrinsic(name, {}, handles);
  return {operands[0].builder, call, result, static_cast<int>(LLVMGetVectorSize(LLVMTypeOf(call)))};
}

Vec cast(const Vec& x, DType to) {
  LLVMTypeRef type = x.builder->type_of(to, x.lanes);
  LLVMValueRef handle = x.handle;
  if (type != LLVMTypeOf(handle)) {
    const LLVMOpcode opcode = LLVMGetCastOpcode(handle, is_signed_integer(x.type), type, is_signed_integer(to));
    handle = LLVMBuildCast(cursor(x), opcode, handle, type, "");
  }
  return {x.builder, handle, to, x.lanes};
}

Vec bitcast(const Vec& x, DType to) {
  const int lanes = x.lanes * size_of(x.type) / size_of(to);
  return {x.builder, LLVMBuildBitCast(cursor(x), x.handle, x.builder->type_of(to, lanes), ""), to, lanes};
}

Vec cast_half(const Vec& x) {
  LLVMTypeRef half = LLVMHalfTypeInContext(x.builder->context());
  if (x.lanes > 1) half = LLVMVectorType(half, x.lanes);
  const DType to = x.type == DType::F16 ? DType::F32 : DType::F16;
  LLVMTypeRef result = x.builder->type_of(to, x.lanes);
  LLVMValueRef handle = to == DType::F32
                            ? LLVMBuildFPExt(cursor(x), LLVMBuildBitCast(cursor(x), x.handle, half, ""), result, "")
                            : LLVMBuildBitCast(cursor(x), LLVMBuildFPTrunc(cursor(x), x.handle, half, ""), result, "");
  return {x.builder, handle, to, x.lanes};
}

Vec splat(const Vec& x, int lanes) {
  if (x.lanes == lanes) return x;
  ensure(x.lanes == 1, "only a scalar is repeated");
  return shuffle(x, lanes, [](int) { return 0; });
}

Vec shuffle(const Vec& a, const Vec& b, int lanes, const std::function<int(int)>& source) {
  if (lanes == 1) return source(0) < a.lanes ? lane_of(a, source(0)) : lane_of(b, source(0) - a.lanes);
  const auto as_vector = [](const Vec& x) {
    if (x.lanes > 1) return x.handle;
    LLVMValueRef empty = LLVMGetPoison(LLVMVectorType(LLVMTypeOf(x.handle), 1));
    return LLVMBuildInsertElement(cursor(x), empty, x.handle, int32(x, 0), "");
  };
  LLVMValueRef first = as_vector(a);
  LLVMValueRef second = b.exists() ? as_vector(b) : LLVMGetPoison(LLVMTypeOf(first));
  const Vec mask = a.builder->constant_lanes(DType::I32, lanes, source);
  return {a.builder, LLVMBuildShuffleVector(cursor(a), first, second, mask.handle, ""), a.type, lanes};
}

Vec shuffle(const Vec& x, int lanes, const std::function<int(int)>& source) { return shuffle(x, {}, lanes, source); }

Vec resized(const Vec& x, int lanes) {
  return x.lanes == lanes ? x : shuffle(x, lanes, [&](int lane) { return std::min(lane, x.lanes - 1); });
}

Vec in_full(const Vec& x) {
  if (x.type == DType::Bool || size_of(x.type) < 4) return x;
  return bitcast(intrinsic("llvm.arithmetic.fence", {bitcast(x, size_of(x.type) == 4 ? DType::F32 : DType::F64)}),
                 x.type);
}

Vec lane_of(const Vec& x, int lane) {
  if (x.lanes == 1) return x;
  return {x.builder, LLVMBuildExtractElement(cursor(x), x.handle, int32(x, lane), ""), x.type};
}

Vec join_lanes(const Vecs& scalars) {
  Vec joined = splat(scalars[0], static_cast<int>(scalars.size()));
  for (int lane = 1; lane < joined.lanes; ++lane) {
    joined.handle =
        LLVMBuildInsertElement(cursor(joined), joined.handle, scalars[lane].handle, int32(joined, lane), "");
  }
  return joined;
}

Vec any_lane(const Vec& mask) {
  if (mask.lanes == 1) return mask;
  Builder& builder = *mask.builder;
  return {&builder, builder.call_intrinsic("llvm.vector.reduce.or", {LLVMTypeOf(mask.handle)}, {mask.handle}),
          DType::Bool};
}

Vec offset(const Vec& address, const Operand& count, DType element) {
  Builder& builder = *address.builder;
  Vec steps = count.like(builder.integer(0));
  if (steps.known() == 0) return address;
  LLVMTypeRef type = builder.type_of(element == DType::Bool ? DType::U8 : element);
  return with_handle(address, LLVMBuildGEP2(builder.cursor(), type, address.handle, &steps.handle, 1, ""));
}

Vec address_bits(const Vec& address) {
  LLVMTypeRef type = address.builder->type_of(DType::I64);
  return {address.builder, LLVMBuildPtrToInt(cursor(address), address.handle, type, ""), DType::I64};
}

Vec load(const Vec& address, DType type, int lanes) {
  if (type == DType::Bool) return unequal(load(address, DType::U8, lanes), 0);
  LLVMValueRef handle = LLVMBuildLoad2(cursor(address), address.builder->type_of(type, lanes), address.handle, "");
  LLVMSetAlignment(handle, 1);
  return {address.builder, handle, type, lanes};
}

Vec load_address(const Vec& address) {
  return with_handle(address, LLVMBuildLoad2(cursor(address), address.builder->address_type(), address.handle, ""));
}

void store(const Vec& address, const Vec& value) { build_store(address, value, 1); }

void store_fields(const Vec& address, const Vecs& fields) {
  for (std::size_t i = 0; i < fields.size(); ++i) store(offset(address, i, DType::U64), fields[i]);
}

void store_streaming(const Vec& address, const Vec& value) {
  constexpr std::string_view kKind = "nontemporal";
  LLVMContextRef context = address.builder->context();
  LLVMMetadataRef one = LLVMValueAsMetadata(int32(address, 1));
  LLVMSetMetadata(build_store(address, value, 16), LLVMGetMDKindIDInContext(context, kKind.data(), kKind.size()),
                  LLVMMetadataAsValue(context, LLVMMDNodeInContext2(context, &one, 1)));
}

void store_releasing(const Vec& address, const Vec& value) {
  LLVMSetOrdering(build_store(address, value, size_of(value.type)), LLVMAtomicOrderingRelease);
}

void prefetch(const Vec& address, int cache_level) {
  constexpr int kRead = 0;
  constexpr int kData = 1;
  address.builder->call_intrinsic(
      "llvm.prefetch", {address.builder->address_type()},
      {address.handle, int32(address, kRead), int32(address, 4 - cache_level), int32(address, kData)});
}

Vec update_atomically(AtomicOp op, const Vec& address, const Vec& value) {
  const bool is_signed = is_signed_integer(value.type);
  const std::array kinds = {LLVMAtomicRMWBinOpAdd,
                            is_signed ? LLVMAtomicRMWBinOpMin : LLVMAtomicRMWBinOpUMin,
                            is_signed ? LLVMAtomicRMWBinOpMax : LLVMAtomicRMWBinOpUMax,
                            LLVMAtomicRMWBinOpAnd,
                            LLVMAtomicRMWBinOpOr,
                            LLVMAtomicRMWBinOpXor,
                            LLVMAtomicRMWBinOpXchg};
  return {value.builder,
          LLVMBuildAtomicRMW(cursor(value), kinds.at(static_cast<std::size_t>(op)), address.handle, value.handle,
                             LLVMAtomicOrderingMonotonic, false),
          value.type};
}

Vec compare_and_swap(const Vec& address, const Vec& expected, const Vec& value) {
  const DType raw = bits_type(value.type);
  const Vec from = bitcast(expected, raw);
  const Vec to = bitcast(value, raw);
  LLVMValueRef outcome = LLVMBuildAtomicCmpXchg(cursor(value), address.handle, from.handle, to.handle,
                                                LLVMAtomicOrderingMonotonic, LLVMAtomicOrderingMonotonic, false);
  return bitcast({value.builder, LLVMBuildExtractValue(cursor(value), outcome, 0, ""), raw}, value.type);
}

Vec update_atomically(const Vec& address, DType type, const std::function<Vec(const Vec&)>& next) {
  const DType raw = bits_type(type);
  Vec seen;
  address.builder->repeat_until([&] {
    seen = load(address, raw);
    LLVMSetAlignment(seen.handle, size_of(type));
    LLVMSetOrdering(seen.handle, LLVMAtomicOrderingMonotonic);
    return equal(compare_and_swap(address, seen, bitcast(next(bitcast(seen, type)), raw)), seen);
  });
  return bitcast(seen, type);
}

}  // namespace kiln::cpu
