#pragma once

// Functions around the instructions that come in too many shapes to keep in templates/. Each takes its results, by
// reference, and then the instruction's operands.

#include <cstddef>
#include <string>

#include "compiler/gpu/thread_ir/thread_ir.h"
#include "runtime/target/target.h"

namespace kiln::gpu::print {

struct Wrapper {
  std::string name;
  std::string definition;
};

Wrapper wrap(const inst::Mma& multiply, std::size_t accumulators, const Target& target);
/// It takes whole descriptors in place of addresses.
Wrapper wrap(const inst::WarpgroupMma& multiply);

/// It takes whole descriptors too, and then that of the instruction.
Wrapper wrap(const inst::TmemMma& multiply);
Wrapper wrap(const inst::TmemLoad& load, DType type, std::size_t count);
Wrapper wrap(const inst::TmemStore& store, DType type, std::size_t count);

// These two are templates over the offset.
Wrapper wrap(const inst::LoadMatrix& load, std::size_t count);
Wrapper wrap(const inst::StoreMatrix& store, std::size_t count);

// These two take a pointer to the tensor map last.
Wrapper wrap(const inst::TensorLoad& load, std::size_t rank, const Target& target);
Wrapper wrap(const inst::TensorStore& store, std::size_t rank);

/// The bits of a wgmma descriptor, less those of its base address.
std::uint64_t constant_part(const inst::MatrixDescriptor& descriptor);

/// `text` broken after commas into lines of 120 columns at most, where it can be, with later ones indented further.
std::string folded(std::string_view text, std::size_t indent);

}  // namespace kiln::gpu::print
