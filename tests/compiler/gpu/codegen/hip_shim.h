#pragma once

// The built-in functions of AMD's compiler, for the host's: put before printed HIP source, they make it an ordinary
// shared library. Blocks run one after another, and each thread of a block is a fiber.

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

// Clang knows these attributes on any machine, and refuses them on a plain function.
#define amdgpu_flat_work_group_size(...) used
#define amdgpu_waves_per_eu(...) used

namespace kiln {
alignas(16) char shared_memory[160 * 1024];
}

namespace shim {

#ifdef __GFX9__
constexpr int kWave = 64;
#else
constexpr int kWave = 32;
#endif
constexpr int kMostThreads = 1024;
constexpr int kStackBytes = 512 * 1024;

/// What the lanes of a wave hand to one matrix instruction, or the first word of `a` to a shuffle.
struct Fragments {
  unsigned a[16], b[16], d[16];
};
/// Carries out the named instruction on a wave's fragments.
using MatrixUnit = void (*)(const char* name, bool a_signed, bool b_signed, Fragments* lanes);

struct Barrier {
  int arrived = 0;
  int passed = 0;
};

int threads, thread, running, block_x, block_y, blocks_x;
ucontext_t scheduler, fibers[kMostThreads];
bool ended[kMostThreads];
Barrier block_barrier, wave_barriers[kMostThreads / kWave];
Fragments fragments[kMostThreads];
MatrixUnit matrix_unit;
const unsigned long long* arguments;

inline void yield() { swapcontext(&fibers[thread], &scheduler); }

inline void wait_at(Barrier& barrier, int count) {
  const int passed = barrier.passed;
  if (++barrier.arrived == count) barrier = {0, passed + 1};
  while (barrier.passed == passed) yield();
}
inline void sync_wave() { wait_at(wave_barriers[thread / kWave], kWave); }

inline int permute(int address, int value) {
  fragments[thread].a[0] = value;
  sync_wave();
  value = fragments[thread / kWave * kWave + address / 4].a[0];
  sync_wave();
  return value;
}

/// The patterns that Kiln uses, from the "DPP_CTRL" table of AMD's manuals. A lane with no source gets 0.
inline int dpp(int value, int pattern) {
  const int lane = thread % 16;
  const int n = pattern % 16;
  int from = lane / 4 * 4 + (pattern >> lane % 4 * 2 & 3);
  if (pattern / 16 == 0x10) from = lane + n;
  if (pattern / 16 == 0x11) from = lane - n;
  if (pattern / 16 == 0x12) from = (lane + 16 - n) % 16;
  if (pattern == 0x141) from = lane / 8 * 8 + 7 - lane % 8;
  if (pattern / 16 == 0x16) from = lane ^ n;
  const int moved = permute((thread % kWave - lane + (from & 15)) * 4, value);
  return from == (from & 15) ? moved : 0;
}

using Buffer = int __attribute__((vector_size(16)));

template <typename T>
T load_buffer(Buffer buffer, unsigned own, unsigned common) {
  const auto* base = reinterpret_cast<const char*>((unsigned long long)buffer[1] << 32 | unsigned(buffer[0]));
  T value = {};
  if (own < unsigned(buffer[2])) memcpy(&value, base + own + common, sizeof value);
  return value;
}

#define SHIM_BUFFER_LOAD(suffix, T)                                                                                 \
  [[gnu::visibility("hidden")]] T load_##suffix(Buffer, int, int, int) asm("llvm.amdgcn.raw.buffer.load." #suffix); \
  T load_##suffix(Buffer buffer, int own, int common, int) { return load_buffer<T>(buffer, own, common); }
using Pair = int __attribute__((vector_size(8)));
SHIM_BUFFER_LOAD(i8, unsigned char)
SHIM_BUFFER_LOAD(i16, unsigned short)
SHIM_BUFFER_LOAD(i32, unsigned)
SHIM_BUFFER_LOAD(v2i32, Pair)
SHIM_BUFFER_LOAD(v4i32, Buffer)

template <typename Operand, typename Sums>
Sums multiply(const char* name, bool a_signed, Operand a, bool b_signed, Operand b, Sums sums) {
  memcpy(fragments[thread].a, &a, sizeof a);
  memcpy(fragments[thread].b, &b, sizeof b);
  memcpy(fragments[thread].d, &sums, sizeof sums);
  sync_wave();
  if (thread % kWave == 0) matrix_unit(name, a_signed, b_signed, &fragments[thread]);
  sync_wave();
  memcpy(&sums, fragments[thread].d, sizeof sums);
  return sums;
}

inline int dot4(bool a_signed, unsigned a, bool b_signed, unsigned b, unsigned sum) {
  const auto low_byte = [](bool is_signed, unsigned word) -> int { return is_signed ? (signed char)word : word % 256; };
  for (int shift = 0; shift < 32; shift += 8) sum += low_byte(a_signed, a >> shift) * low_byte(b_signed, b >> shift);
  return sum;
}

inline float flush(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }

template <typename T>
T exchange(T* place, T value) {
  const T old = *place;
  *place = value;
  return old;
}

template <typename T>
T next_argument(int& index) {
  T value;
  memcpy(&value, &arguments[index++], sizeof value);
  return value;
}

template <typename... Parameters>
void run_thread(void (*entry)(Parameters...)) {
  struct Call {
    Call(void (*entry)(Parameters...), Parameters... values) { entry(values...); }
  };
  int index = 0;
  Call{entry, next_argument<Parameters>(index)...};  // braces take the arguments in order
  ended[thread] = true;
  --running;
}

inline void run_block(void (*start)(), char* stacks) {
  memset(kiln::shared_memory, 0xFF, sizeof kiln::shared_memory);
  for (thread = 0; thread < threads; ++thread) {
    getcontext(&fibers[thread]);
    fibers[thread].uc_stack.ss_sp = stacks + thread * kStackBytes;
    fibers[thread].uc_stack.ss_size = kStackBytes;
    fibers[thread].uc_link = &scheduler;
    makecontext(&fibers[thread], start, 0);
    ended[thread] = false;
  }
  for (running = threads; running > 0;) {
    for (thread = 0; thread < threads; ++thread) {
      if (!ended[thread]) swapcontext(&scheduler, &fibers[thread]);
    }
  }
}

template <auto kEntry>
void launch(int grid_x, int grid_y, int block_threads, const unsigned long long* values, MatrixUnit unit) {
  blocks_x = grid_x, threads = block_threads, arguments = values, matrix_unit = unit;
  char* stacks = static_cast<char*>(malloc(threads * kStackBytes));
  for (block_y = 0; block_y < grid_y; ++block_y) {
    for (block_x = 0; block_x < grid_x; ++block_x) run_block([] { run_thread(kEntry); }, stacks);
  }
  free(stacks);
}

}  // namespace shim

#define __builtin_amdgcn_workitem_id_x() shim::thread
#define __builtin_amdgcn_workgroup_id_x() shim::block_x
#define __builtin_amdgcn_workgroup_id_y() shim::block_y
#define __builtin_amdgcn_workgroup_size_x() shim::threads
#define __builtin_amdgcn_grid_size_x() (shim::blocks_x * shim::threads)

#define __builtin_amdgcn_fence(order, scope)
#define __builtin_amdgcn_wave_barrier() shim::sync_wave()
#define __builtin_amdgcn_s_barrier() shim::wait_at(shim::block_barrier, shim::threads)
#define __builtin_amdgcn_s_sleep(count) shim::yield()
#define __builtin_amdgcn_ds_bpermute shim::permute
#define __builtin_amdgcn_update_dpp(old, value, pattern, ...) shim::dpp(value, pattern)
#define __builtin_amdgcn_permlanex16(old, value, ...) shim::permute((shim::thread % 32 ^ 16) * 4, value)
#define __builtin_amdgcn_readfirstlane(value) (value)

#define __hip_atomic_load(place, ...) (*(place))
#define __hip_atomic_store(place, value, ...) (*(place) = (value))
#define __hip_atomic_fetch_add(place, value, ...) shim::exchange(place, *(place) + (value))
#define __hip_atomic_fetch_min(place, value, ...) shim::exchange(place, (value) < *(place) ? (value) : *(place))
#define __hip_atomic_fetch_max(place, value, ...) shim::exchange(place, (value) > *(place) ? (value) : *(place))
#define __hip_atomic_fetch_and(place, value, ...) shim::exchange(place, *(place) & (value))
#define __hip_atomic_fetch_or(place, value, ...) shim::exchange(place, *(place) | (value))
#define __hip_atomic_fetch_xor(place, value, ...) shim::exchange(place, *(place) ^ (value))
#define __hip_atomic_exchange(place, value, ...) shim::exchange(place, value)
#define __hip_atomic_compare_exchange_strong(place, expected, value, ...) \
  __atomic_compare_exchange_n(place, expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)

#define __builtin_amdgcn_sdot4(a, b, c, clamp) shim::dot4(true, a, true, b, c)
#define __builtin_amdgcn_udot4(a, b, c, clamp) shim::dot4(false, a, false, b, c)
#define __builtin_amdgcn_sudot4(a_signed, a, b_signed, b, c, clamp) shim::dot4(a_signed, a, b_signed, b, c)

#define __builtin_amdgcn_exp2f(x) shim::flush(exp2f(x))
#define __builtin_amdgcn_logf(x) log2f(shim::flush(x))
#define __builtin_amdgcn_rcpf(x) shim::flush(1 / shim::flush(x))
#define __builtin_amdgcn_rsqf(x) (1 / sqrtf(shim::flush(x)))
#define __builtin_amdgcn_sqrtf(x) sqrtf(shim::flush(x))
#define __builtin_amdgcn_fractf(x) ((x) - floorf(x))
#define __builtin_amdgcn_sinf(turns) sinf((turns) * 6.28318531F)
#define __builtin_amdgcn_cosf(turns) cosf((turns) * 6.28318531F)

#define SHIM_MATRIX(name)                                                    \
  template <typename Operand, typename Sums, typename... Modifiers>          \
  Sums __builtin_amdgcn_##name(Operand a, Operand b, Sums c, Modifiers...) { \
    return shim::multiply(#name, true, a, true, b, c);                       \
  }
#define SHIM_MIXED_MATRIX(name)                                                                    \
  template <typename Operand, typename Sums>                                                       \
  Sums __builtin_amdgcn_##name(bool a_signed, Operand a, bool b_signed, Operand b, Sums c, bool) { \
    return shim::multiply(#name, a_signed, a, b_signed, b, c);                                     \
  }
SHIM_MATRIX(mfma_f32_16x16x16f16)
SHIM_MATRIX(mfma_f32_32x32x8f16)
SHIM_MATRIX(mfma_f32_16x16x4f32)
SHIM_MATRIX(mfma_f32_16x16x16bf16_1k)
SHIM_MATRIX(mfma_f32_32x32x8bf16_1k)
SHIM_MATRIX(mfma_i32_16x16x16i8)
SHIM_MATRIX(mfma_i32_16x16x32_i8)
SHIM_MATRIX(mfma_f32_16x16x32_fp8_bf8)
SHIM_MATRIX(wmma_f32_16x16x16_f16_w32)
SHIM_MATRIX(wmma_f32_16x16x16_bf16_w32)
SHIM_MATRIX(wmma_f32_16x16x16_f16_w32_gfx12)
SHIM_MATRIX(wmma_f32_16x16x16_bf16_w32_gfx12)
SHIM_MATRIX(wmma_f32_16x16x16_fp8_bf8_w32_gfx12)
SHIM_MIXED_MATRIX(wmma_i32_16x16x16_iu8_w32)
SHIM_MIXED_MATRIX(wmma_i32_16x16x16_iu8_w32_gfx12)

#define SHIM_UNARY(name)                                            \
  extern "C" float __ocml_##name##_f32(float x) { return name(x); } \
  extern "C" double __ocml_##name##_f64(double x) { return name(x); }
SHIM_UNARY(fabs)
SHIM_UNARY(floor)
SHIM_UNARY(ceil)
SHIM_UNARY(rint)
SHIM_UNARY(exp)
SHIM_UNARY(exp2)
SHIM_UNARY(log)
SHIM_UNARY(log2)
SHIM_UNARY(log1p)
SHIM_UNARY(sqrt)
SHIM_UNARY(sin)
SHIM_UNARY(cos)
SHIM_UNARY(tanh)
SHIM_UNARY(erf)
extern "C" float __ocml_rsqrt_f32(float x) { return 1 / sqrtf(x); }
extern "C" double __ocml_rsqrt_f64(double x) { return 1 / sqrt(x); }
extern "C" float __ocml_fmod_f32(float x, float y) { return fmodf(x, y); }
extern "C" double __ocml_fmod_f64(double x, double y) { return fmod(x, y); }
extern "C" float __ocml_fma_f32(float x, float y, float z) { return fmaf(x, y, z); }
extern "C" double __ocml_fma_f64(double x, double y, double z) { return fma(x, y, z); }
