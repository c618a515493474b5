#pragma once

// Asynchronous copies, mbarriers and clusters. The instructions whose operands vary in number are written by the
// printer: mma, wgmma, ldmatrix, stmatrix and TMA.

#include "templates/cuda/cuda.h"

namespace kiln {

/// shared_address: as instructions take it.
KILN_DEVICE u32 shared_address(i32 address) { return u32(__cvta_generic_to_shared(shared_memory)) + address; }

/// sync_first: a barrier for the first threads of the block.
template <int kThreads>
KILN_DEVICE void sync_first() {
  asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory");
}

/// sync_cluster: a barrier.
KILN_DEVICE void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

/// prefetch: into L2.
KILN_DEVICE void prefetch(i64 address, i64 offset) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address + offset)); }

/// evict_first: the policy of L2 for bytes that are not read again soon. It is for TMA: on cp.async, NVRTC 13.0
/// turns it into an illegal instruction.
KILN_DEVICE u64 evict_first() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

/// copy_async: what is not read becomes zeros.
template <int kBytes, int kToOffset, int kFromOffset>
KILN_DEVICE void copy_async(i32 to, i64 from, u32 bytes_read) {
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0+%1], [%2+%3], 16, %4;" ::"r"(shared_address(to)),
                 "n"(kToOffset), "l"(from), "n"(kFromOffset), "r"(bytes_read)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0+%1], [%2+%3], %4, %5;" ::"r"(shared_address(to)), "n"(kToOffset),
                 "l"(from), "n"(kFromOffset), "n"(kBytes), "r"(bytes_read)
                 : "memory");
  }
}

/// commit_copies, await_copies: groups of cp.async.
KILN_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kPending>
KILN_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

/// commit_stores, await_stores, await_stores_reading: groups of TMA stores.
KILN_DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
template <int kPending>
KILN_DEVICE void await_stores() {
  asm volatile("cp.async.bulk.wait_group %0;" ::"n"(kPending) : "memory");
}
template <int kPending>
KILN_DEVICE void await_stores_reading() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

/// fence_multiplies, commit_multiplies, await_multiplies: groups of wgmma.
KILN_DEVICE void fence_multiplies() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
KILN_DEVICE void commit_multiplies() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPending>
KILN_DEVICE void await_multiplies() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// pin: no access to these registers moves across this point.
KILN_DEVICE void pin_one(f32& x) { asm volatile("" : "+f"(x)::"memory"); }
KILN_DEVICE void pin_one(i32& x) { asm volatile("" : "+r"(x)::"memory"); }
KILN_DEVICE void pin_one(u32& x) { asm volatile("" : "+r"(x)::"memory"); }
template <typename T>
KILN_DEVICE void pin_one(const T& x) {
  asm volatile("" ::"r"(bit_cast<u32>(x)) : "memory");
}
template <typename... Registers>
KILN_DEVICE void pin(Registers&&... registers) {
  (pin_one(registers), ...);
}

/// keep_live: a use that never happens, since a grid has two dimensions. Before CUDA 13.3, ptxas may take a wgmma for
/// the last use of its A, and give those registers away although the next trip of a loop needs them.
KILN_DEVICE void use_word(u32 word) { asm volatile("st.volatile.shared.b32 [%0], %1;" ::"r"(0), "r"(word)); }
template <typename... Words>
KILN_DEVICE void keep_live(Words... words) {
  if (blockIdx.z != 0) (use_word(words), ...);
}

/// descriptor: the address field of a wgmma descriptor. The other fields and any offset are a constant to add.
KILN_DEVICE u64 descriptor(i32 address) { return (shared_address(address) & 0x3FFFF) >> 4; }

/// fence_async_proxy: lets TMA and wgmma see this thread's writes to shared memory.
KILN_DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// fence_mbarrier_init: lets TMA and other blocks see this thread's new mbarriers.
KILN_DEVICE void fence_mbarrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

/// wait_for_previous_launch: until it has ended, and its writes can be seen.
KILN_DEVICE void wait_for_previous_launch() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

/// mbarrier_init: a phase ends after this many arrivals.
KILN_DEVICE void mbarrier_init(i32 mbarrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(mbarrier)), "r"(arrivals) : "memory");
}

/// mbarrier_arrive: the phase will also wait for `kBytes` more bytes of TMA loads.
template <int kBytes>
KILN_DEVICE void mbarrier_arrive(i32 mbarrier) {
  const u32 at = shared_address(mbarrier);
  if constexpr (kBytes == 0) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(at) : "memory");
  } else {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(at), "n"(kBytes) : "memory");
  }
}

/// mbarrier_arrive_in: the same in one block of the cluster.
template <int kBytes>
KILN_DEVICE void mbarrier_arrive_in(i32 mbarrier, i32 rank) {
  u32 at;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(at) : "r"(shared_address(mbarrier)), "r"(rank));
  if constexpr (kBytes == 0) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(at) : "memory");
  } else {
    asm volatile("mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%0], %1;" ::"r"(at), "n"(kBytes) : "memory");
  }
}

/// mbarrier_arrive_after_copies: once this thread's cp.async so far are done.
KILN_DEVICE void mbarrier_arrive_after_copies(i32 mbarrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(mbarrier)) : "memory");
}

/// mbarrier_wait: until the phase of that parity has ended.
KILN_DEVICE void mbarrier_wait(i32 mbarrier, u32 parity) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }" ::"r"(
                   shared_address(mbarrier)),
               "r"(parity)
               : "memory");
}

/// tmem_allocate: waits for columns of tensor memory, and leaves their address in shared memory.
template <int kColumns>
KILN_DEVICE void tmem_allocate(i32 slot) {
  asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;" ::"r"(shared_address(slot)),
               "n"(kColumns)
               : "memory");
  asm volatile("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;" ::: "memory");
}

/// tmem_free: before the block ends.
template <int kColumns>
KILN_DEVICE void tmem_free(i32 address) {
  asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, %1;" ::"r"(address), "n"(kColumns) : "memory");
}

/// tmem_commit: arrives once this thread's products so far are done.
KILN_DEVICE void tmem_commit(i32 mbarrier) {
  asm volatile(
      "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::"r"(shared_address(mbarrier))
      : "memory");
}

/// fence_tmem_loads: waits for this thread's.
KILN_DEVICE void fence_tmem_loads() { asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory"); }

/// fence_tmem_stores: waits for this thread's.
KILN_DEVICE void fence_tmem_stores() { asm volatile("tcgen05.wait::st.sync.aligned;" ::: "memory"); }

/// fence_before_sync, fence_after_sync: between these, a barrier orders accesses to tensor memory too.
KILN_DEVICE void fence_before_sync() { asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory"); }
KILN_DEVICE void fence_after_sync() { asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory"); }

/// TensorMap: the driver's `CUtensorMap`.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// prefetch_tensor_map: into the cache that TMA reads it from.
KILN_DEVICE void prefetch_tensor_map(const TensorMap* map) { asm volatile("prefetch.tensormap [%0];" ::"l"(map)); }

/// increase_registers, decrease_registers: for each thread of four warps.
template <int kCount>
KILN_DEVICE void increase_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <int kCount>
KILN_DEVICE void decrease_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

}  // namespace kiln
