// Uses the JIT in an application that has its own CUDA memory, stream and graph.

#include <cuda_runtime_api.h>
#include <kiln/kiln.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <vector>

namespace {

constexpr int kSkipped = 77;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

float* to_device(const std::vector<float>& values, cudaStream_t stream) {
  void* address = nullptr;
  check(cudaMalloc(&address, values.size() * sizeof(float)));
  check(cudaMemcpyAsync(address, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice, stream));
  return static_cast<float*>(address);
}

}  // namespace

int main() try {
  if (int devices = 0; cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) {
    std::puts("skipped: there is no CUDA device");
    return kSkipped;
  }
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

  constexpr int m = 300, n = 500, k = 200;
  std::vector<float> result(m * n);
  float* const a_data = to_device(std::vector<float>(m * k, 2), stream);
  float* const b_data = to_device(std::vector<float>(k * n, 3), stream);
  float* const c_data = to_device(result, stream);
  const kiln::View a = kiln::view(a_data, {m, k}).on(kiln::cuda());
  const kiln::View b = kiln::view(b_data, {k, n}).on(kiln::cuda());
  const kiln::View c = kiln::view(c_data, {m, n}).on(kiln::cuda());

  const kiln::Kernel gemm = kiln::Jit().load("lib:gemm");
  const kiln::LaunchOptions on_stream{.stream = stream};
  gemm.prepare(a, b, c, on_stream);  // Compiling and loading happen here, outside the capture.

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  gemm(a, b, c, on_stream);
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  check(cudaGraphLaunch(executable, stream));

  check(cudaMemcpyAsync(result.data(), c_data, result.size() * sizeof(float), cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
  check(cudaGraphExecDestroy(executable));
  check(cudaGraphDestroy(graph));
  check(cudaStreamDestroy(stream));
  for (float* data : {a_data, b_data, c_data}) check(cudaFree(data));

  const auto right = std::ranges::count(result, 6.0F * k);
  std::printf("%td of %d elements are right\n", right, m * n);
  return right == m * n ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
