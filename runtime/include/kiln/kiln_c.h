/* Kiln's C API, for C99 and for other languages' bindings. No function throws, aborts or prints an error.
 *
 * The kiln_jit functions are in kiln::kiln, and the rest are also in kiln::runtime. Any thread may use any handle, and
 * a kernel may outlive the JIT or the bundle that it came from. Text is UTF-8. Start every options structure as zeros:
 * zero is each field's default, and later releases put new fields in `reserved`. */

#ifndef KILN_KILN_C_H
#define KILN_KILN_C_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(readability-identifier-naming, modernize-redundant-void-arg): this is C */

typedef enum kiln_status {
  KILN_OK,
  KILN_ERROR,          /* a mistake of the caller's, or a limit of the machine */
  KILN_INTERNAL_ERROR, /* a bug in Kiln */
  KILN_OUT_OF_MEMORY   /* on the host */
} kiln_status;

/* The message of this thread's latest failure, good until its next. */
const char* kiln_last_error(void);

/* Arguments */

typedef enum kiln_dtype {
  KILN_BOOL,
  KILN_I8,
  KILN_U8,
  KILN_I16,
  KILN_U16,
  KILN_I32,
  KILN_U32,
  KILN_I64,
  KILN_U64,
  KILN_F8E4M3,
  KILN_F8E5M2,
  KILN_F16,
  KILN_BF16,
  KILN_F32,
  KILN_F64
} kiln_dtype;

typedef enum kiln_device_kind { KILN_CPU, KILN_CUDA, KILN_HIP } kiln_device_kind;

typedef enum kiln_argument_kind {
  KILN_ARGUMENT_ABSENT,
  KILN_ARGUMENT_TENSOR,
  KILN_ARGUMENT_DLPACK,
  KILN_ARGUMENT_INT,
  KILN_ARGUMENT_UINT,
  KILN_ARGUMENT_FLOAT,
  KILN_ARGUMENT_BOOL,
  KILN_ARGUMENT_TYPE
} kiln_argument_kind;

typedef struct kiln_view {
  const void* data; /* element [0, 0, ...] */
  const int64_t* extents;
  const int64_t* strides; /* in elements; null means row-major with no gaps */
  int32_t rank;
  int32_t dtype;       /* a kiln_dtype */
  int32_t device_kind; /* a kiln_device_kind */
  int32_t device_index;
} kiln_view;

/* What its pointers point to must last until the launch returns. Those with no name fill the parameters in order. */
typedef struct kiln_argument {
  const char* name;
  int32_t kind; /* a kiln_argument_kind */
  union {
    kiln_view view;
    const void* dlpack; /* a DLTensor */
    int64_t integer;    /* also a bool or a kiln_dtype */
    uint64_t natural;
    double real;
  } value;
} kiln_argument;

/* A tensor on the host. */
kiln_argument kiln_tensor(const void* data, kiln_dtype dtype, int rank, const int64_t* extents, const int64_t* strides);
/* The same tensor, with its address on a GPU. */
kiln_argument kiln_on(kiln_argument tensor, kiln_device_kind kind, int index);
kiln_argument kiln_dlpack(const void* dl_tensor);
kiln_argument kiln_int(int64_t value);
kiln_argument kiln_uint(uint64_t value);
kiln_argument kiln_float(double value);
kiln_argument kiln_bool(int value);
kiln_argument kiln_type(kiln_dtype value);
kiln_argument kiln_absent(void);
/* For a run-time or a compile-time parameter. */
kiln_argument kiln_named(const char* name, kiln_argument argument);

/* Kernels */

typedef struct kiln_kernel kiln_kernel;

typedef struct kiln_launch_options {
  void* stream;  /* a cudaStream_t, CUstream or hipStream_t of the tensors' device */
  void* scratch; /* at a multiple of 256 and as large as kiln_prepare says; if null, Kiln provides it */
  size_t scratch_bytes;
  int32_t threads; /* on the CPU */
  int32_t tf32;    /* f32 products may round their operands to TF32 */
  int32_t debug;   /* the kernel's asserts are checked */
  int32_t reserved[15];
} kiln_launch_options;

/* `options` may be null. On the CPU the work is done when this returns; on a GPU it is queued on the stream. */
kiln_status kiln_launch(const kiln_kernel* kernel, const kiln_argument* arguments, size_t count,
                        const kiln_launch_options* options);
/* Does all of a launch but run it. `scratch_bytes` may be null. */
kiln_status kiln_prepare(const kiln_kernel* kernel, const kiln_argument* arguments, size_t count,
                         const kiln_launch_options* options, size_t* scratch_bytes);
/* Waits for the work on a GPU's stream. Fails if a launch on that GPU has failed a `require` inside a `parallel`, which
 * the next launch there would otherwise report. */
kiln_status kiln_synchronize(kiln_device_kind kind, int index, void* stream);
const char* kiln_kernel_name(const kiln_kernel* kernel);
/* Like every kiln_*_free, it accepts null. */
void kiln_kernel_free(kiln_kernel* kernel);

/* Bundles. Here and below, a function that fails leaves null in `result`, and a null `kernel_name` means the only one.
 */

typedef struct kiln_bundle kiln_bundle;

kiln_status kiln_bundle_open(const char* path, kiln_bundle** result);
/* The bytes need not outlive the call. */
kiln_status kiln_bundle_from_bytes(const void* bytes, size_t size, kiln_bundle** result);
/* Null past the last. */
const char* kiln_bundle_kernel_name(const kiln_bundle* bundle, size_t index);
kiln_status kiln_bundle_kernel(const kiln_bundle* bundle, const char* kernel_name, kiln_kernel** result);
void kiln_bundle_free(kiln_bundle* bundle);

/* The JIT */

typedef struct kiln_jit kiln_jit;

typedef enum kiln_mode { KILN_NATIVE, KILN_INTERPRET, KILN_SIMULATE } kiln_mode;

/* The fields of kiln::JitOptions. */
typedef struct kiln_jit_options {
  const char* arch;
  const char* cache_dir;
  const char* cache_url;
  const char* record;
  uint64_t cache_size;
  int32_t mode; /* a kiln_mode */
  int32_t no_cache;
  int32_t trust_cache;
  int32_t strict;
  int32_t reserved[16];
} kiln_jit_options;

/* `options` may be null. */
kiln_status kiln_jit_create(const kiln_jit_options* options, kiln_jit** result);
/* `program` is a .kiln file, the library's lib:NAME, or a bundle. */
kiln_status kiln_jit_load(const kiln_jit* jit, const char* program, const char* kernel_name, kiln_kernel** result);
/* Uses the bundle's images, and compiles what they do not serve. */
kiln_status kiln_jit_load_bundle(const kiln_jit* jit, const kiln_bundle* bundle, const char* kernel_name,
                                 kiln_kernel** result);
kiln_status kiln_jit_compile(const kiln_jit* jit, const char* source, const char* kernel_name, kiln_kernel** result);
void kiln_jit_free(kiln_jit* jit);

/* NOLINTEND(readability-identifier-naming, modernize-redundant-void-arg) */

#ifdef __cplusplus
}
#endif

#endif
