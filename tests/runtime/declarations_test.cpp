// Checks Kiln's own declarations of the CUDA driver and NVRTC against NVIDIA's headers.

#include <gtest/gtest.h>

#if __has_include(<cuda.h>) && __has_include(<nvrtc.h>)
#include <cuda.h>
#include <nvrtc.h>
#endif

#if defined(CUDA_VERSION) && CUDA_VERSION >= 12000

#include <map>
#include <type_traits>

#include "3rdparty/gpu_api.h"
#include "3rdparty/rtc_api.h"

namespace kiln::api {

/// Whether the two are passed alike. Where Kiln's pointer is not a handle, what they point to must be alike too.
template <typename Ours, typename Theirs>
constexpr bool is_alike() {
  if constexpr (std::is_pointer_v<Ours> != std::is_pointer_v<Theirs>) {
    return false;
  } else if constexpr (std::is_same_v<Ours, void*> || std::is_same_v<Ours, const void*>) {
    return true;
  } else if constexpr (std::is_pointer_v<Ours>) {
    return is_alike<std::remove_cv_t<std::remove_pointer_t<Ours>>, std::remove_cv_t<std::remove_pointer_t<Theirs>>>();
  } else {
    return sizeof(Ours) == sizeof(Theirs) && alignof(Ours) >= alignof(Theirs) &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  }
}

template <typename Ours, typename Theirs>
constexpr bool kIsCalledAlike = false;
template <typename R, typename... Ours, typename S, typename... Theirs>
constexpr bool kIsCalledAlike<R (*)(Ours...), S (*)(Theirs...)> = is_alike<R, S>() && (is_alike<Ours, Theirs>() && ...);

static_assert(Cuda::kMultiprocessorCount == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
static_assert(Cuda::kClockKilohertz == CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
static_assert(Cuda::kMemoryClockKilohertz == CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
static_assert(Cuda::kMemoryBusBits == CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
static_assert(Cuda::kIntegrated == CU_DEVICE_ATTRIBUTE_INTEGRATED);
static_assert(Cuda::kL2CacheSize == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
static_assert(Cuda::kCapabilityMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(Cuda::kCapabilityMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(Cuda::kMemoryPoolsSupported == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
static_assert(Cuda::kMaxDynamicSharedBytes == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
static_assert(Cuda::kNonPortableClusterSizeAllowed == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED);
static_assert(Cuda::kJitErrorLogBuffer == CU_JIT_ERROR_LOG_BUFFER);
static_assert(Cuda::kJitErrorLogBufferSize == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
static_assert(Cuda::kPoolReleaseThreshold == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
static_assert(Cuda::kHostMapped == CU_MEMHOSTALLOC_DEVICEMAP);
static_assert(Cuda::kMapTypes == std::array<int, 4>{CU_TENSOR_MAP_DATA_TYPE_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                                    CU_TENSOR_MAP_DATA_TYPE_UINT32, CU_TENSOR_MAP_DATA_TYPE_UINT64});
static_assert(Cuda::kMapInterleaveNone == CU_TENSOR_MAP_INTERLEAVE_NONE);
static_assert(Cuda::kMapSwizzle128 == CU_TENSOR_MAP_SWIZZLE_128B && CU_TENSOR_MAP_SWIZZLE_64B == 2 &&
              CU_TENSOR_MAP_SWIZZLE_32B == 1);
static_assert(Cuda::kMapPromoteTo128 == CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
static_assert(Cuda::kMapFillWithZeros == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
static_assert(Cuda::PoolProperties{}.allocation_type == CU_MEM_ALLOCATION_TYPE_PINNED);
static_assert(Cuda::PoolProperties{}.location_type == CU_MEM_LOCATION_TYPE_DEVICE);
static_assert(offsetof(Cuda::PoolProperties, location_id) == offsetof(CUmemPoolProps, location.id));
static_assert(Cuda::LaunchAttribute{}.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
static_assert(offsetof(Cuda::LaunchAttribute, value) == offsetof(CUlaunchAttribute, value));
static_assert(sizeof(Cuda::LaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(Cuda::LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(Cuda::LaunchConfig, attribute_count) == offsetof(CUlaunchConfig, numAttrs));
static_assert(Cuda::BoxCopy::Side{}.memory_type == CU_MEMORYTYPE_UNIFIED);
static_assert(offsetof(Cuda::BoxCopy, from.memory_type) == offsetof(CUDA_MEMCPY3D, srcMemoryType));
static_assert(offsetof(Cuda::BoxCopy, from.address) == offsetof(CUDA_MEMCPY3D, srcDevice));
static_assert(offsetof(Cuda::BoxCopy, to.pitch) == offsetof(CUDA_MEMCPY3D, dstPitch));
static_assert(offsetof(Cuda::BoxCopy, row_bytes) == offsetof(CUDA_MEMCPY3D, WidthInBytes));
static_assert(kNoDevice == CUDA_ERROR_NO_DEVICE && kEventDisableTiming == CU_EVENT_DISABLE_TIMING);
static_assert(kCaptureModeRelaxed == CU_STREAM_CAPTURE_MODE_RELAXED && CU_STREAM_CAPTURE_STATUS_NONE == 0);
static_assert(kCaptureModeThreadLocal == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
static_assert(kNotReady == CUDA_ERROR_NOT_READY && kStreamNonBlocking == CU_STREAM_NON_BLOCKING);
static_assert(Rtc::kCompilationFailed == NVRTC_ERROR_COMPILATION);

// Kiln calls the first version of this one, which every driver has. The second has the same parameters.
#ifdef cuEventElapsedTime
#undef cuEventElapsedTime
decltype(cuEventElapsedTime_v2) cuEventElapsedTime;
#endif

// The header's macros turn a function's name into that of its versioned symbol.
#define SYMBOL_OF(function) #function
#define EXPECT_DECLARES(member, function)                                 \
  static_assert(kIsCalledAlike<decltype(member), decltype(&(function))>); \
  EXPECT_EQ(symbols.extract(&(member)).mapped(), SYMBOL_OF(function))

TEST(Declarations, MatchNvidiasHeaders) {
  Common common = {};
  Streams streams = {};
  Cuda cuda = {};
  Rtc rtc = {};
  Nvrtc nvrtc = {};
  std::map<const void*, std::string> symbols;
  const auto note = [&](auto& member, const char* symbol, auto... /*amd*/) { symbols[&member] = symbol; };
  common.for_each(note);
  streams.for_each(note);
  cuda.for_each(note, note);
  rtc.for_each(note);
  nvrtc.for_each(note);

  EXPECT_DECLARES(common.init, cuInit);
  EXPECT_DECLARES(common.device_count, cuDeviceGetCount);
  EXPECT_DECLARES(common.get_function, cuModuleGetFunction);
  EXPECT_DECLARES(common.launch, cuLaunchKernel);
  EXPECT_DECLARES(common.allocate, cuMemAlloc);
  EXPECT_DECLARES(common.free, cuMemFree);
  EXPECT_DECLARES(common.set_bytes, cuMemsetD8Async);
  EXPECT_DECLARES(common.synchronize_stream, cuStreamSynchronize);
  EXPECT_DECLARES(common.wait_for_event, cuStreamWaitEvent);
  EXPECT_DECLARES(common.is_capturing, cuStreamIsCapturing);
  EXPECT_DECLARES(common.exchange_capture_mode, cuThreadExchangeStreamCaptureMode);
  EXPECT_DECLARES(common.create_event, cuEventCreate);
  EXPECT_DECLARES(common.destroy_event, cuEventDestroy);
  EXPECT_DECLARES(common.record_event, cuEventRecord);
  EXPECT_DECLARES(common.query_event, cuEventQuery);
  EXPECT_DECLARES(common.synchronize_event, cuEventSynchronize);
  EXPECT_DECLARES(common.elapsed_time, cuEventElapsedTime);
  EXPECT_DECLARES(streams.create_stream, cuStreamCreate);
  EXPECT_DECLARES(streams.destroy_stream, cuStreamDestroy);
  EXPECT_DECLARES(streams.begin_capture, cuStreamBeginCapture);
  EXPECT_DECLARES(streams.end_capture, cuStreamEndCapture);
  EXPECT_DECLARES(streams.destroy_graph, cuGraphDestroy);
  EXPECT_DECLARES(streams.instantiate_graph, cuGraphInstantiateWithFlags);
  EXPECT_DECLARES(streams.launch_graph, cuGraphLaunch);
  EXPECT_DECLARES(streams.destroy_executable, cuGraphExecDestroy);
  EXPECT_DECLARES(cuda.driver_version, cuDriverGetVersion);
  EXPECT_DECLARES(cuda.error_name, cuGetErrorName);
  EXPECT_DECLARES(cuda.error_text, cuGetErrorString);
  EXPECT_DECLARES(cuda.get_device, cuDeviceGet);
  EXPECT_DECLARES(cuda.device_name, cuDeviceGetName);
  EXPECT_DECLARES(cuda.device_attribute, cuDeviceGetAttribute);
  EXPECT_DECLARES(cuda.device_memory, cuDeviceTotalMem);
  EXPECT_DECLARES(cuda.retain_primary_context, cuDevicePrimaryCtxRetain);
  EXPECT_DECLARES(cuda.current_context, cuCtxGetCurrent);
  EXPECT_DECLARES(cuda.context_device, cuCtxGetDevice);
  EXPECT_DECLARES(cuda.push_context, cuCtxPushCurrent);
  EXPECT_DECLARES(cuda.pop_context, cuCtxPopCurrent);
  EXPECT_DECLARES(cuda.load_module, cuModuleLoadDataEx);
  EXPECT_DECLARES(cuda.set_function_attribute, cuFuncSetAttribute);
  EXPECT_DECLARES(cuda.copy, cuMemcpy);
  EXPECT_DECLARES(cuda.copy_in_stream, cuMemcpyAsync);
  EXPECT_DECLARES(cuda.copy_box_in_stream, cuMemcpy3DAsync_v2);
  EXPECT_DECLARES(cuda.allocate_on_host, cuMemHostAlloc);
  EXPECT_DECLARES(cuda.create_pool, cuMemPoolCreate);
  EXPECT_DECLARES(cuda.set_pool_attribute, cuMemPoolSetAttribute);
  EXPECT_DECLARES(cuda.allocate_from_pool, cuMemAllocFromPoolAsync);
  EXPECT_DECLARES(cuda.free_in_stream, cuMemFreeAsync);
  EXPECT_DECLARES(cuda.context_id, cuCtxGetId);
  EXPECT_DECLARES(cuda.encode_tensor_map, cuTensorMapEncodeTiled);
  EXPECT_DECLARES(cuda.replace_map_address, cuTensorMapReplaceAddress);
  EXPECT_DECLARES(cuda.launch_with_attributes, cuLaunchKernelEx);
  EXPECT_DECLARES(rtc.version, nvrtcVersion);
  EXPECT_DECLARES(rtc.error_text, nvrtcGetErrorString);
  EXPECT_DECLARES(rtc.create, nvrtcCreateProgram);
  EXPECT_DECLARES(rtc.destroy, nvrtcDestroyProgram);
  EXPECT_DECLARES(rtc.compile, nvrtcCompileProgram);
  EXPECT_DECLARES(rtc.log_size, nvrtcGetProgramLogSize);
  EXPECT_DECLARES(rtc.log, nvrtcGetProgramLog);
  EXPECT_DECLARES(rtc.binary_size, nvrtcGetCUBINSize);
  EXPECT_DECLARES(rtc.binary, nvrtcGetCUBIN);
  EXPECT_DECLARES(nvrtc.ptx_size, nvrtcGetPTXSize);
  EXPECT_DECLARES(nvrtc.ptx, nvrtcGetPTX);
  EXPECT_DECLARES(nvrtc.arch_count, nvrtcGetNumSupportedArchs);
  EXPECT_DECLARES(nvrtc.archs, nvrtcGetSupportedArchs);
  EXPECT_TRUE(symbols.empty());
}

}  // namespace kiln::api

#else

TEST(Declarations, MatchNvidiasHeaders) { GTEST_SKIP() << "this machine has no headers of CUDA 12 or later"; }

#endif
