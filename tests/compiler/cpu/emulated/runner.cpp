// Runs the job in a file with the real loader and thread pool, and writes it back with its results. It holds no
// compiler, so it is quick to build for another architecture and to start under an emulator.

#include <cstdio>

#include "runtime/device/cpu/module.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/os.h"
#include "tests/compiler/cpu/emulated/job.h"

int main(int argc, char** argv) try {
  using namespace kiln;
  using cpu::testing::Job;
  using cpu::testing::JobFile;
  const std::string path = os::arguments(argc, argv).at(1);
  Job job = JobFile::read(os::read_file(path));
  for (Job::Tensor& tensor : job.tensors) {
    job.call.arguments[tensor.parameter].value = reinterpret_cast<std::uintptr_t>(tensor.bytes.data());
  }
  cpu::Module(job.image).run(job.image.launch_plan, job.call);
  os::write_file(path, JobFile::write(job));
  return 0;
} catch (const kiln::Error& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
