// The half of the C API that needs the compiler.

#include "runtime/launch/c_api.h"

#include <kiln/kiln.h>

using namespace kiln::c_api;

struct kiln_jit {
  explicit kiln_jit(const kiln::JitOptions& options) : jit(options) {}

  kiln::Jit jit;
};

struct kiln_job {
  explicit kiln_job(std::future<void> from) : done(std::move(from)) {}

  std::shared_future<void> done;
};

namespace {

static_assert(KILN_SIMULATE == static_cast<int>(kiln::Mode::Simulate));

kiln::JitOptions options_from(const kiln_jit_options* options) {
  if (options == nullptr) return {};
  check_reserved(*options);
  if (options->mode < 0 || options->mode > KILN_SIMULATE) kiln::fail("{} is not a kiln_mode", options->mode);
  return {.arch = or_empty(options->arch),
          .mode = static_cast<kiln::Mode>(options->mode),
          .cache_dir = or_empty(options->cache_dir),
          .cache_size = options->cache_size,
          .cache_url = or_empty(options->cache_url),
          .no_cache = options->no_cache != 0,
          .trust_cache = options->trust_cache != 0,
          .strict = options->strict != 0,
          .record = or_empty(options->record)};
}

kiln::BundleOptions options_from(const kiln_bundle_options* options) {
  if (options == nullptr) return {};
  check_reserved(*options);
  return {.arch = or_empty(options->arch),
          .no_ptx = options->no_ptx != 0,
          .no_source = options->no_source != 0,
          .threads = options->threads};
}

std::vector<kiln::Launch> launches_of(const kiln_call* calls, std::size_t count) {
  std::vector<kiln::Launch> launches;
  for (std::size_t i = 0; i < count; ++i) {
    const kiln_call& call = required(calls, "calls")[i];
    const Arguments arguments(call.arguments, call.count);
    launches.push_back({required(call.kernel, "kernel")->kernel,
                        {arguments.all().begin(), arguments.all().end()},
                        kiln::c_api::options_from(call.options)});
  }
  return launches;
}

}  // namespace

kiln_status kiln_jit_create(const kiln_jit_options* options, kiln_jit** result) {
  return create(result, [&] { return options_from(options); });
}

kiln_status kiln_jit_load(const kiln_jit* jit, const char* program, const char* kernel_name, kiln_kernel** result) {
  return create(result,
                [&] { return required(jit, "jit")->jit.load(required(program, "program"), or_empty(kernel_name)); });
}

kiln_status kiln_jit_load_bundle(const kiln_jit* jit, const kiln_bundle* bundle, const char* kernel_name,
                                 kiln_kernel** result) {
  return create(result, [&] {
    return required(jit, "jit")->jit.load(required(bundle, "bundle")->bundle, or_empty(kernel_name));
  });
}

kiln_status kiln_jit_compile(const kiln_jit* jit, const char* source, const char* kernel_name, kiln_kernel** result) {
  return create(result,
                [&] { return required(jit, "jit")->jit.compile(required(source, "source"), or_empty(kernel_name)); });
}

kiln_status kiln_jit_specialize(const kiln_jit* jit, const kiln_kernel* kernel, const char* parameter, const char* text,
                                kiln_kernel** result) {
  return create(result, [&] {
    return required(jit, "jit")
        ->jit.specialize(required(kernel, "kernel")->kernel, required(parameter, "parameter"), required(text, "text"));
  });
}

kiln_status kiln_jit_gradient(const kiln_jit* jit, const kiln_kernel* kernel, kiln_kernel** result) {
  return create(result, [&] { return required(jit, "jit")->jit.gradient(required(kernel, "kernel")->kernel); });
}

void kiln_jit_free(kiln_jit* jit) { delete jit; }

kiln_status kiln_jit_prepare(const kiln_jit* jit, const kiln_call* calls, size_t count, int threads,
                             kiln_job** result) {
  return create(result, [&] { return required(jit, "jit")->jit.prepare(launches_of(calls, count), threads); });
}

kiln_status kiln_job_wait(const kiln_job* job) {
  return guarded([&] { required(job, "job")->done.get(); });
}

void kiln_job_free(kiln_job* job) { delete job; }

kiln_status kiln_jit_bundle(const kiln_jit* jit, const kiln_call* calls, size_t count,
                            const kiln_bundle_options* options, kiln_bundle** result) {
  return create(result,
                [&] { return required(jit, "jit")->jit.bundle(launches_of(calls, count), options_from(options)); });
}
