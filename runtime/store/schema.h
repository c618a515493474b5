#pragma once

// The stored fields of the runtime's types, in order. A released version keeps its fields, and codec.h says how
// to add one.

#include "runtime/abi/image.h"
#include "runtime/abi/signature.h"
#include "runtime/abi/variant.h"
#include "runtime/store/codec.h"

namespace kiln::store {

template <auto Last>
struct EndsAt {
  static constexpr auto last = Last;
};

// clang-format off
template <> struct Schema<DType> : EndsAt<kTypeTable.back().type> {};
template <> struct Schema<ScalarOp> : EndsAt<static_cast<ScalarOp>(kScalarOpCount - 1)> {};
template <> struct Schema<Input::Kind> : EndsAt<Input::Kind::FailureWord> {};
template <> struct Schema<Formula::Node::Kind> : EndsAt<Formula::Node::Kind::Apply> {};
template <> struct Schema<Access> : EndsAt<Access::InOut> {};
template <> struct Schema<Extent::Kind> : EndsAt<Extent::Kind::Expression> {};
template <> struct Schema<Alignment> : EndsAt<Alignment::Whole> {};
template <> struct Schema<CodeFormat> : EndsAt<CodeFormat::CpuBlob> {};
// clang-format on

template <>
struct Schema<Formula::Node> {
  static void fields(auto& archive, auto& v) {
    archive(v.kind, v.type);
    switch (v.kind) {
      case Formula::Node::Kind::Literal: return archive(v.literal);
      case Formula::Node::Kind::Input: return archive(v.input.kind, v.input.index, v.input.axis);
      case Formula::Node::Kind::Apply: return archive(v.op, v.operands[0], v.operands[1], v.operands[2]);
    }
  }
};

template <>
struct Schema<ConstantParameter> {
  static void fields(auto& archive, auto& v) { archive(v.name, v.fallback, v.compiler_decides); }
};

template <>
struct Schema<Extent> {
  static void fields(auto& archive, auto& v) { archive(v.kind, v.index, v.exact, v.text); }
};

template <>
struct Schema<Parameter> {
  static void fields(auto& archive, auto& v) {
    archive(v.name, v.is_tensor, v.type, v.type_constant, v.access, v.optional, v.extents, v.fallback);
  }
};

template <>
struct Schema<Signature> {
  static void fields(auto& archive, auto& v) { archive(v.name, v.constants, v.sizes, v.parameters, v.formula.nodes); }
};

template <>
struct Schema<TensorFacts> {
  static void fields(auto& archive, auto& v) { archive(v.present, v.unit_axis, v.alignment, v.same_as); }
};

template <>
struct Schema<Variant> {
  static void fields(auto& archive, auto& v) {
    archive(v.constants, v.tensors, v.compact, v.may_alias, v.tf32, v.debug);
    archive.since(2, "batch_invariant", v.batch_invariant);
  }
};

template <>
struct Schema<SizeClass> {
  static void fields(auto& archive, auto& v) { archive(v.sizes, v.processors); }
};

template <>
struct Schema<Guard> {
  static void fields(auto& archive, auto& v) { archive(v.condition, v.message); }
};

template <>
struct Schema<Check> {
  static void fields(auto& archive, auto& v) { archive(v.code, v.message); }
};

template <>
struct Schema<TensorMap> {
  static void fields(auto& archive, auto& v) {
    archive(v.element_bytes, v.address, v.extents, v.byte_strides, v.box, v.swizzle_bytes);
  }
};

template <>
struct Schema<ClearStep> {
  static void fields(auto& archive, auto& v) { archive(v.address, v.bytes); }
};

template <>
struct Schema<LaunchStep> {
  static void fields(auto& archive, auto& v) {
    archive(v.entry, v.grid_x, v.grid_y, v.threads, v.cluster, v.shared_bytes, v.tensor_maps, v.arguments);
    archive.since(2, "may_start_early", v.may_start_early);
  }
};

template <>
struct Schema<LaunchPlan> {
  static void fields(auto& archive, auto& v) {
    archive(v.formula.nodes, v.guards, v.workspace_bytes, v.steps);
    archive.since(2, "checks", v.checks);
  }
};

template <>
struct Schema<Alias> {
  static void fields(auto& archive, auto& v) { archive(v.input, v.output); }
};

template <>
struct Schema<Image> {
  static void fields(auto& archive, auto& v) {
    archive(v.arch, v.format, v.code, v.launch_plan);
    archive.since(2, "warnings", v.warnings);
    archive.since(2, "in_place", v.in_place);
  }
};

}  // namespace kiln::store
