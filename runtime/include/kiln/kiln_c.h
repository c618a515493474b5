/* Kiln's C API, for C99 and for other languages' bindings. No function throws, aborts or prints an error.
 *
 * The kiln_jit and kiln_job functions are in kiln::kiln, and the rest are also in kiln::runtime. Any thread may use any
 * handle, and each may outlive the one that it came from. Text is UTF-8. Start every options structure as zeros: zero
 * is each field's default, and later releases put new fields in `reserved`. */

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

typedef enum kiln_log_level { KILN_LOG_WARNING, KILN_LOG_INFO, KILN_LOG_DEBUG } kiln_log_level;

/* Sends messages up to `level` to `handler` in place of standard error; null undoes that. Any thread may call the
 * handler, one at a time, and it must not call Kiln. */
kiln_status kiln_set_log_handler(void (*handler)(kiln_log_level level, const char* message, void* context),
                                 void* context, kiln_log_level level);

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
  KILN_F64,
  KILN_F8E4M3FNUZ,
  KILN_F8E5M2FNUZ,
  KILN_E8M0,
  KILN_I4,
  KILN_U4,
  KILN_F4E2M1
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

/* Room for the extents and strides of a tensor that Kiln describes. It must last as long as that kiln_argument. */
typedef struct kiln_dims {
  int64_t extents[8];
  int64_t strides[8];
} kiln_dims;

/* Each makes `tensor` another view of its memory, described in `dims`, which may be those that it has now. A negative
 * axis counts from the last. */
kiln_status kiln_slice(kiln_argument* tensor, kiln_dims* dims, int axis, int64_t begin, int64_t end, int64_t step);
kiln_status kiln_select(kiln_argument* tensor, kiln_dims* dims, int axis, int64_t index);
kiln_status kiln_transpose(kiln_argument* tensor, kiln_dims* dims, int first, int second);
/* One of the extents may be -1. */
kiln_status kiln_reshape(kiln_argument* tensor, kiln_dims* dims, int rank, const int64_t* extents);

/* Kernels */

typedef struct kiln_kernel kiln_kernel;

typedef struct kiln_launch_options {
  void* stream;  /* kiln_stream_handle, or a cudaStream_t or hipStream_t, of the tensors' device */
  void* scratch; /* at a multiple of 256 and as large as kiln_prepare says; if null, Kiln provides it */
  size_t scratch_bytes;
  int32_t threads;         /* on the CPU */
  int32_t tf32;            /* f32 products may round their operands to TF32 */
  int32_t debug;           /* the kernel's asserts are checked */
  int32_t batch_invariant; /* a row's bits do not depend on the rest of its batch, nor on its size */
  int32_t reserved[14];
} kiln_launch_options;

/* `options` may be null. On the CPU the work is done when this returns; on a GPU it is queued on the stream. */
kiln_status kiln_launch(const kiln_kernel* kernel, const kiln_argument* arguments, size_t count,
                        const kiln_launch_options* options);
/* Does all of a launch but run it. A tensor's address may be null, and so may `scratch_bytes`. */
kiln_status kiln_prepare(const kiln_kernel* kernel, const kiln_argument* arguments, size_t count,
                         const kiln_launch_options* options, size_t* scratch_bytes);
/* Waits for the work on a GPU's stream. Fails if a launch on that GPU has failed a `require` inside a `parallel`, which
 * the next launch there would otherwise report. */
kiln_status kiln_synchronize(kiln_device_kind kind, int index, void* stream);
const char* kiln_kernel_name(const kiln_kernel* kernel);
/* As in `gemm(A: T[M, K], B: T[K, N], out C: U[M, N])`. */
const char* kiln_kernel_signature(const kiln_kernel* kernel);

typedef enum kiln_parameter_kind {
  KILN_INPUT,
  KILN_OUTPUT,
  KILN_INOUT,
  KILN_SCALAR,
  KILN_CONSTANT
} kiln_parameter_kind;

typedef struct kiln_parameter {
  const char* name;
  const char* type; /* `f32`, or the name of a compile-time parameter; empty for a KILN_CONSTANT */
  int32_t kind;     /* a kiln_parameter_kind */
  int32_t rank;
  int32_t optional;
} kiln_parameter;

/* In the order of a call, then the compile-time ones, and null past the last. It lasts as long as the kernel. */
const kiln_parameter* kiln_kernel_parameter(const kiln_kernel* kernel, size_t index);
/* Describes the `out` tensor called `name` for a call with these arguments, which may leave such tensors out. `result`
 * is on the arguments' device, and has a null address. */
kiln_status kiln_kernel_output(const kiln_kernel* kernel, const kiln_argument* arguments, size_t count,
                               const char* name, kiln_dims* dims, kiln_view* result);
/* Like every kiln_*_free, it accepts null. */
void kiln_kernel_free(kiln_kernel* kernel);

/* Devices, as in <kiln/device.h>. Here and below, a function that fails to make a handle leaves null in `result`. */

typedef struct kiln_device_info {
  kiln_device_kind kind;
  int32_t index;
  char name[256];
  char arch[64];
  int32_t processors;
  uint64_t memory_bytes; /* 0 for the host */
  int32_t reserved[16];
} kiln_device_info;

/* The GPUs, and last the CPU. Writes at most `capacity` of them, and counts them all. */
kiln_status kiln_devices(kiln_device_info* devices, size_t capacity, size_t* count);
kiln_status kiln_default_device(kiln_device_info* result);

typedef struct kiln_buffer kiln_buffer;
typedef struct kiln_stream kiln_stream;
typedef struct kiln_event kiln_event;
typedef struct kiln_graph kiln_graph;

/* A row-major tensor of zeros. */
kiln_status kiln_buffer_create(kiln_device_kind kind, int index, kiln_dtype dtype, int rank, const int64_t* extents,
                               kiln_buffer** result);
/* Good until the buffer is freed. */
kiln_argument kiln_buffer_tensor(const kiln_buffer* buffer);
void kiln_buffer_free(kiln_buffer* buffer);
/* Follows the work on the default stream and on those that Kiln made, and waits for the copy. */
kiln_status kiln_copy(kiln_argument to, kiln_argument from);

kiln_status kiln_stream_create(kiln_device_kind kind, int index, kiln_stream** result);
/* Uses the application's cudaStream_t or hipStream_t without owning it. */
kiln_status kiln_stream_borrow(kiln_device_kind kind, int index, void* handle, kiln_stream** result);
void* kiln_stream_handle(const kiln_stream* stream);
kiln_status kiln_stream_launch(const kiln_stream* stream, const kiln_kernel* kernel, const kiln_argument* arguments,
                               size_t count, const kiln_launch_options* options);
/* Unless both are on the stream's GPU, the copy has finished when this returns. */
kiln_status kiln_stream_copy(const kiln_stream* stream, kiln_argument to, kiln_argument from);
kiln_status kiln_stream_clear(const kiln_stream* stream, kiln_argument tensor);
kiln_status kiln_stream_record(const kiln_stream* stream, kiln_event** result);
kiln_status kiln_stream_wait(const kiln_stream* stream, const kiln_event* event);
kiln_status kiln_stream_synchronize(const kiln_stream* stream);
/* Records what `work` puts on the stream, and runs none of it. If `work` gives a failure, so does this. */
kiln_status kiln_stream_capture(const kiln_stream* stream, kiln_status (*work)(void* context), void* context,
                                kiln_graph** result);
kiln_status kiln_stream_replay(const kiln_stream* stream, const kiln_graph* graph);
void kiln_stream_free(kiln_stream* stream);

kiln_status kiln_event_is_done(const kiln_event* event, int* result);
kiln_status kiln_event_synchronize(const kiln_event* event);
kiln_status kiln_event_seconds_since(const kiln_event* event, const kiln_event* start, double* result);
void kiln_event_free(kiln_event* event);
void kiln_graph_free(kiln_graph* graph);

/* Bundles. Here and below, a null `kernel_name` means the only one. */

typedef struct kiln_bundle kiln_bundle;

kiln_status kiln_bundle_open(const char* path, kiln_bundle** result);
/* The bytes need not outlive the call. */
kiln_status kiln_bundle_from_bytes(const void* bytes, size_t size, kiln_bundle** result);
/* Null past the last. */
const char* kiln_bundle_kernel_name(const kiln_bundle* bundle, size_t index);
kiln_status kiln_bundle_kernel(const kiln_bundle* bundle, const char* kernel_name, kiln_kernel** result);
kiln_status kiln_bundle_save(const kiln_bundle* bundle, const char* path);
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
/* `kernel` with `text` after the `=` of a compile-time parameter: a function, or a list of candidates. */
kiln_status kiln_jit_specialize(const kiln_jit* jit, const kiln_kernel* kernel, const char* parameter, const char* text,
                                kiln_kernel** result);
/* The backward kernel: NAME_backward if the same file has one, and otherwise one that the compiler derives. */
kiln_status kiln_jit_gradient(const kiln_jit* jit, const kiln_kernel* kernel, kiln_kernel** result);
void kiln_jit_free(kiln_jit* jit);

/* A call to compile ahead. Its tensors' addresses may be null, and nothing need outlive the function that takes it. */
typedef struct kiln_call {
  const kiln_kernel* kernel;
  const kiln_argument* arguments;
  size_t count;
  const kiln_launch_options* options; /* may be null */
} kiln_call;

typedef struct kiln_job kiln_job;

/* Compiles and loads in the background, on `threads` threads or, for 0, on every processor. */
kiln_status kiln_jit_prepare(const kiln_jit* jit, const kiln_call* calls, size_t count, int threads, kiln_job** result);
/* Gives the first failure among the calls. */
kiln_status kiln_job_wait(const kiln_job* job);
/* Neither waits nor cancels. */
void kiln_job_free(kiln_job* job);

/* The fields of kiln::BundleOptions. */
typedef struct kiln_bundle_options {
  const char* arch;
  int32_t no_ptx;
  int32_t no_source;
  int32_t threads;
  int32_t reserved[13];
} kiln_bundle_options;

/* `options` may be null. */
kiln_status kiln_jit_bundle(const kiln_jit* jit, const kiln_call* calls, size_t count,
                            const kiln_bundle_options* options, kiln_bundle** result);

/* NOLINTEND(readability-identifier-naming, modernize-redundant-void-arg) */

#ifdef __cplusplus
}
#endif

#endif
