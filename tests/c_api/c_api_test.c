/* Uses the C API from C. The first argument picks a test. */

#include <kiln/kiln_c.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void expect(int holds, const char* text, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: expected %s\nthe last error: %s\n", line, text, kiln_last_error());
  exit(1);
}

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define EXPECT_OK(call) EXPECT((call) == KILN_OK)
#define EXPECT_ERROR(call, words) EXPECT((call) == KILN_ERROR && strstr(kiln_last_error(), words) != NULL)

static const char* const kSource =
    "kernel scale<T, NEGATE = false>(x: T[N], bias: T[N]?, out y: T[N], gain: f32 = 2, offset: u64 = 0) {\n"
    "  parallel n in tiles(N, 4) {\n"
    "    var v = x[n] * gain + f32(offset)\n"
    "    if has(bias) { v += bias[n] }\n"
    "    if NEGATE { v = -v }\n"
    "    y[n] = v\n"
    "  }\n"
    "}\n";

static kiln_jit* interpreter(void) {
  const kiln_jit_options options = {.mode = KILN_INTERPRET, .no_cache = 1};
  kiln_jit* jit = NULL;
  EXPECT_OK(kiln_jit_create(&options, &jit));
  return jit;
}

static void expect_multiplies(const kiln_kernel* gemm) {
  const int64_t square[] = {2, 2};
  const int64_t by_columns[] = {1, 2};
  const float a[] = {1, 2, 3, 4};
  const float b[] = {5, 7, 6, 8};
  float c[4] = {0};
  const kiln_argument arguments[] = {kiln_tensor(a, KILN_F32, 2, square, NULL),
                                     kiln_tensor(b, KILN_F32, 2, square, by_columns),
                                     kiln_tensor(c, KILN_F32, 2, square, NULL)};
  const kiln_launch_options options = {.threads = 2};
  size_t scratch_bytes = 1;
  EXPECT(strcmp(kiln_kernel_name(gemm), "gemm") == 0);
  EXPECT_OK(kiln_prepare(gemm, arguments, 3, &options, &scratch_bytes));
  EXPECT_OK(kiln_synchronize(KILN_CPU, 0, NULL));
  EXPECT(scratch_bytes == 0 && c[0] == 0);
  EXPECT_OK(kiln_launch(gemm, arguments, 3, &options));
  EXPECT(c[0] == 19 && c[1] == 22 && c[2] == 43 && c[3] == 50);
}

static void test_arguments(void) {
  int64_t three[] = {3};
  float x[] = {1, 2, 3, 4};
  float y[3] = {0};
  /* A DLTensor of x's last three elements. */
  const struct {
    void* data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
  } tail = {x, 1, 0, 1, 2, 32, 1, three, NULL, sizeof(float)};
  const kiln_argument input = kiln_tensor(x, KILN_F32, 1, three, NULL);
  const kiln_argument output = kiln_tensor(y, KILN_F32, 1, three, NULL);
  const kiln_argument plain[] = {input, kiln_absent(), output};
  const kiln_argument full[] = {kiln_named("y", output),
                                input,
                                kiln_dlpack(&tail),
                                kiln_named("gain", kiln_float(0.5)),
                                kiln_named("offset", kiln_uint(10)),
                                kiln_named("NEGATE", kiln_bool(1)),
                                kiln_named("T", kiln_type(KILN_F32))};

  kiln_jit* jit = interpreter();
  kiln_kernel* scale = NULL;
  kiln_kernel* gemm = NULL;
  EXPECT_OK(kiln_jit_compile(jit, kSource, "scale", &scale));
  kiln_kernel* library = NULL;
  EXPECT_OK(kiln_jit_load(jit, "lib:gemm", NULL, &library));
  EXPECT_ERROR(kiln_jit_specialize(jit, library, "BX", "[8, 16]", &gemm), "`BX`");
  EXPECT_OK(kiln_jit_specialize(jit, library, "BM", "[8, 16]", &gemm));
  kiln_kernel* backward = NULL;
  EXPECT_OK(kiln_jit_gradient(jit, scale, &backward));
  EXPECT(strcmp(kiln_kernel_name(backward), "scale_backward") == 0);
  kiln_kernel_free(backward);
  kiln_kernel_free(library);
  kiln_jit_free(jit);

  EXPECT_OK(kiln_launch(scale, plain, 3, NULL));
  EXPECT(y[0] == 2 && y[2] == 6);
  EXPECT_OK(kiln_launch(scale, full, 7, NULL));
  EXPECT(y[0] == -12.5F && y[2] == -15.5F);
  expect_multiplies(gemm);
  kiln_kernel_free(scale);
  kiln_kernel_free(gemm);
}

static void test_errors(void) {
  const int64_t extents[9] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
  float x[2] = {0};
  const kiln_launch_options unset = {.reserved = {1}};
  kiln_argument arguments[] = {kiln_tensor(x, KILN_F32, 1, extents, NULL), kiln_absent(), kiln_int(3)};
  kiln_jit* jit = interpreter();
  kiln_kernel* kernel = (kiln_kernel*)jit;
  kiln_bundle* bundle = NULL;

  EXPECT_ERROR(kiln_jit_compile(jit, "kernel f( {", NULL, &kernel), ":1:");
  EXPECT(kernel == NULL);
  EXPECT_ERROR(kiln_jit_load(jit, "no-such.kiln", NULL, &kernel), "no-such.kiln");
  EXPECT_ERROR(kiln_jit_load(NULL, "lib:gemm", NULL, &kernel), "`jit` is null");
  EXPECT_ERROR(kiln_jit_load(jit, "lib:gemm", NULL, NULL), "`result` is null");
  EXPECT_ERROR(kiln_bundle_from_bytes("junk", 4, &bundle), "bundle");
  EXPECT_ERROR(kiln_launch(NULL, arguments, 3, NULL), "`kernel` is null");

  EXPECT_OK(kiln_jit_compile(jit, kSource, NULL, &kernel));
  EXPECT_ERROR(kiln_launch(kernel, arguments, 3, NULL), "`y` must be a tensor");
  EXPECT_ERROR(kiln_launch(kernel, NULL, 3, NULL), "`arguments` is null");
  EXPECT_ERROR(kiln_launch(kernel, arguments, 3, &unset), "zeros");
  arguments[2] = kiln_on(kiln_tensor(x + 1, KILN_F32, 1, extents, NULL), KILN_HIP, 1);
  EXPECT_ERROR(kiln_launch(kernel, arguments, 3, NULL), "hip:1");
  arguments[2].value.view.dtype = 99;
  EXPECT_ERROR(kiln_launch(kernel, arguments, 3, NULL), "arguments[2]: 99");
  arguments[2] = kiln_tensor(x + 1, KILN_F32, 9, extents, NULL);
  EXPECT_ERROR(kiln_launch(kernel, arguments, 3, NULL), "8 axes");

  kiln_kernel_free(kernel);
  kiln_bundle_free(bundle);
  kiln_jit_free(jit);
}

struct Step {
  kiln_stream* stream;
  kiln_kernel* scale;
  kiln_argument arguments[3];
};

static kiln_status scale_and_copy_back(void* context) {
  const struct Step* step = context;
  const kiln_status status = kiln_stream_launch(step->stream, step->scale, step->arguments, 3, NULL);
  return status != KILN_OK ? status : kiln_stream_copy(step->stream, step->arguments[0], step->arguments[2]);
}

static void test_devices(void) {
  const int64_t shape[] = {2, 3};
  const int64_t flat[] = {-1};
  float values[] = {1, 2, 3, 4, 5, 6};
  const kiln_argument host = kiln_tensor(values, KILN_F32, 2, shape, NULL);
  kiln_device_info all[64];
  kiln_device_info first;
  size_t count = 0;
  EXPECT_OK(kiln_devices(all, 64, &count));
  EXPECT_OK(kiln_default_device(&first));
  EXPECT(all[count - 1].kind == KILN_CPU && strcmp(all[count - 1].arch, "cpu") == 0 && first.processors > 0);

  struct Step step = {0};
  kiln_jit* jit = interpreter();
  kiln_buffer *x = NULL, *y = NULL;
  kiln_dims row, output;
  kiln_view needed;
  EXPECT_OK(kiln_jit_compile(jit, kSource, NULL, &step.scale));
  EXPECT_OK(kiln_stream_create(KILN_CPU, 0, &step.stream));
  EXPECT_OK(kiln_buffer_create(KILN_CPU, 0, KILN_F32, 2, shape, &x));
  EXPECT_OK(kiln_copy(kiln_buffer_tensor(x), host));
  step.arguments[0] = kiln_buffer_tensor(x);
  EXPECT_OK(kiln_slice(&step.arguments[0], &row, 1, 0, 3, 2));
  EXPECT_OK(kiln_transpose(&step.arguments[0], &row, 0, 1));
  EXPECT_ERROR(kiln_reshape(&step.arguments[0], &row, 1, flat), "has no view");
  EXPECT_OK(kiln_select(&step.arguments[0], &row, -1, 1)); /* 4 and 6 */
  EXPECT_ERROR(kiln_kernel_output(step.scale, step.arguments, 1, "x", &output, &needed), "no `out` tensor `x`");
  EXPECT_OK(kiln_kernel_output(step.scale, step.arguments, 1, "y", &output, &needed));
  EXPECT_OK(kiln_buffer_create(needed.device_kind, needed.device_index, needed.dtype, needed.rank, needed.extents, &y));

  kiln_graph* graph = NULL;
  kiln_event *start = NULL, *end = NULL;
  double seconds = -1;
  int is_done = 0;
  EXPECT_ERROR(kiln_stream_capture(step.stream, scale_and_copy_back, &step, &graph), "`y` is missing");
  step.arguments[2] = kiln_buffer_tensor(y);
  EXPECT_OK(kiln_stream_capture(step.stream, scale_and_copy_back, &step, &graph));
  EXPECT_OK(kiln_stream_record(step.stream, &start));
  EXPECT_OK(kiln_stream_replay(step.stream, graph));
  EXPECT_OK(kiln_stream_replay(step.stream, graph));
  EXPECT_OK(kiln_stream_record(step.stream, &end));
  EXPECT_OK(kiln_stream_wait(step.stream, end));
  EXPECT_OK(kiln_event_seconds_since(end, start, &seconds));
  EXPECT_OK(kiln_event_is_done(end, &is_done));
  EXPECT_OK(kiln_stream_copy(step.stream, host, kiln_buffer_tensor(x)));
  EXPECT(seconds >= 0 && is_done && values[2] == 3 && values[3] == 16 && values[4] == 5 && values[5] == 24);
  EXPECT_OK(kiln_stream_clear(step.stream, host));
  EXPECT(values[5] == 0);
  EXPECT_ERROR(kiln_copy(host, kiln_int(1)), "not a tensor");

  kiln_event_free(start);
  kiln_event_free(end);
  kiln_graph_free(graph);
  kiln_buffer_free(x);
  kiln_buffer_free(y);
  kiln_stream_free(step.stream);
  kiln_kernel_free(step.scale);
  kiln_jit_free(jit);
}

static void count_warnings(kiln_log_level level, const char* message, void* context) {
  if (level == KILN_LOG_WARNING && strstr(message, "never_stored") != NULL) ++*(int*)context;
}

static void test_ahead(void) {
  const int64_t length[] = {100};
  const kiln_argument shape = kiln_tensor(NULL, KILN_F16, 1, length, NULL);
  const kiln_argument arguments[] = {shape, kiln_absent(), shape};
  const kiln_bundle_options unknown = {.arch = "sm_1"};
  kiln_jit* jit = interpreter();
  kiln_kernel *scale = NULL, *idle = NULL;
  kiln_bundle* bundle = NULL;
  int warnings = 0;
  EXPECT_OK(kiln_set_log_handler(count_warnings, &warnings, KILN_LOG_WARNING));
  EXPECT_OK(kiln_jit_compile(jit, "kernel idle(out never_stored: f32[N]) {}", NULL, &idle));
  EXPECT_OK(kiln_set_log_handler(NULL, NULL, KILN_LOG_WARNING));
  EXPECT(warnings == 1 && strcmp(kiln_kernel_signature(idle), "idle(out never_stored: f32[N])") == 0);

  EXPECT_OK(kiln_jit_compile(jit, kSource, NULL, &scale));
  const kiln_parameter* bias = kiln_kernel_parameter(scale, 1);
  EXPECT(strcmp(bias->name, "bias") == 0 && bias->kind == KILN_INPUT && bias->rank == 1 && bias->optional);
  EXPECT(kiln_kernel_parameter(scale, 6)->kind == KILN_CONSTANT && kiln_kernel_parameter(scale, 7) == NULL);

  const kiln_call calls[] = {{scale, arguments, 3, NULL}, {scale, arguments, 1, NULL}};
  kiln_job *good = NULL, *bad = NULL;
  EXPECT_OK(kiln_jit_prepare(jit, calls, 1, 0, &good));
  EXPECT_OK(kiln_jit_prepare(jit, calls, 2, 2, &bad));
  EXPECT_OK(kiln_job_wait(good));
  EXPECT_ERROR(kiln_job_wait(bad), "`y` is missing");
  EXPECT_ERROR(kiln_jit_bundle(jit, calls, 1, &unknown, &bundle), "sm_1");
  kiln_job_free(good);
  kiln_job_free(bad);
  kiln_kernel_free(scale);
  kiln_kernel_free(idle);
  kiln_jit_free(jit);
}

static void test_bundle(const char* path) {
  const kiln_jit_options strict = {.no_cache = 1, .strict = 1};
  kiln_jit* jit = NULL;
  kiln_bundle* bundle = NULL;
  kiln_kernel* alone = NULL;
  kiln_kernel* through_jit = NULL;
  EXPECT_OK(kiln_bundle_open(path, &bundle));
  EXPECT(strcmp(kiln_bundle_kernel_name(bundle, 0), "gemm") == 0 && kiln_bundle_kernel_name(bundle, 1) == NULL);
  EXPECT_ERROR(kiln_bundle_kernel(bundle, "gemv", &alone), "gemv");
  EXPECT_OK(kiln_bundle_kernel(bundle, NULL, &alone));
  EXPECT_OK(kiln_jit_create(&strict, &jit));
  EXPECT_OK(kiln_jit_load_bundle(jit, bundle, "gemm", &through_jit));
  kiln_bundle_free(bundle);
  kiln_jit_free(jit);
  expect_multiplies(alone);
  expect_multiplies(through_jit);
  kiln_kernel_free(alone);
  kiln_kernel_free(through_jit);
}

int main(int argc, char** argv) {
  if (argc == 2 && strcmp(argv[1], "arguments") == 0) {
    test_arguments();
  } else if (argc == 2 && strcmp(argv[1], "errors") == 0) {
    test_errors();
  } else if (argc == 2 && strcmp(argv[1], "devices") == 0) {
    test_devices();
  } else if (argc == 2 && strcmp(argv[1], "ahead") == 0) {
    test_ahead();
  } else {
    EXPECT(argc == 3 && strcmp(argv[1], "bundle") == 0);
    test_bundle(argv[2]);
  }
  return 0;
}
