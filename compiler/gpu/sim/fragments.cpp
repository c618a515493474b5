#include "compiler/gpu/sim/fragments.h"

#include <algorithm>

namespace kiln::gpu::sim {
namespace {

/// An element of A or of B, from its index along M or N and its index along K.
Element operand_element(Matrix matrix, int outer, int k, int product = 0) {
  return matrix == Matrix::A ? Element{outer, k, product} : Element{k, outer, product};
}

/// Lanes 4p to 4p + 3 and 4p + 16 to 4p + 19 compute product p.
Element volta_element(Matrix matrix, int lane, int i) {
  const int product = lane % 16 / 4;
  const int high = lane < 16 ? 0 : 4;
  if (matrix != Matrix::D) return operand_element(matrix, lane % 4 + high, i, product);
  return {(lane & 1) + (i & 2) + high, (i & 4) + (lane & 2) + (i & 1), product};
}

/// Each register covers 8 rows of A, or 8 columns of B, and the four lanes of a group lie side by side along K. A wgmma
/// gives each warp such fragments too, with D going on in steps of 8 columns.
Element mma_element(const inst::Mma& multiply, Matrix matrix, int lane, int i) {
  const int group = lane / 4;
  const int in_group = lane % 4;
  if (matrix == Matrix::D) return {group + i / 2 % 2 * 8, i / 4 * 8 + in_group * 2 + i % 2};
  const int packed = std::max(32 / width_of(multiply.a_type), 1);
  const int reg = i / packed;
  const int row_blocks = matrix == Matrix::A ? multiply.m / 8 : 1;
  return operand_element(matrix, group + reg % row_blocks * 8, (reg / row_blocks * 4 + in_group) * packed + i % packed);
}

Element mfma_element(const inst::Mma& multiply, Matrix matrix, int lane, int i) {
  const int side = multiply.m;
  const int groups = 64 / side;
  if (matrix == Matrix::D) return {(i / 4 * groups + lane / side) * 4 + i % 4, lane % side};
  return operand_element(matrix, lane % side, lane / side * (multiply.k / groups) + i);
}

/// Both halves of the wave hold all of A and of B.
Element rdna3_element(Matrix matrix, int lane, int i) {
  if (matrix == Matrix::D) return {2 * i + lane / 16, lane % 16};
  return operand_element(matrix, lane % 16, i);
}

/// The halves of the wave take turns along K, 8 bytes at a time.
Element rdna4_element(const inst::Mma& multiply, Matrix matrix, int lane, int i) {
  if (matrix == Matrix::D) return {lane / 16 * 8 + i, lane % 16};
  const int run = 8 / size_of(multiply.a_type);
  return operand_element(matrix, lane % 16, (i / run * 2 + lane / 16) * run + i % run);
}

}  // namespace

Element element_of(const inst::Mma& multiply, Matrix matrix, int lane, int i) {
  switch (multiply.unit) {
    case inst::MatrixUnit::Mfma: return mfma_element(multiply, matrix, lane, i);
    case inst::MatrixUnit::WmmaRdna3: return rdna3_element(matrix, lane, i);
    case inst::MatrixUnit::WmmaRdna4: return rdna4_element(multiply, matrix, lane, i);
    case inst::MatrixUnit::Mma: break;
  }
  if (multiply.k == 4 && multiply.a_type == DType::F16) return volta_element(matrix, lane, i);
  return mma_element(multiply, matrix, lane, i);
}

}  // namespace kiln::gpu::sim
