// Device memory is host address space that is never backed unless it is touched. Device pointers
// are therefore valid host pointers: small copies really happen, and large ones are skipped.

#include "memory.h"

#include <pthread.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "abi.h"
#include "card.h"

using namespace dryfit::vgpu;

namespace {

// What Python knows of the operator that is running.
enum class Values : int {
  Unseen = 0,  // it was called from C++
  Absent = 1,  // never computed: nothing is worth copying, and what is read back is zero
  True = 2,    // copies of any size matter
  Mixed = 3,
};
thread_local Values values = Values::Unseen;
// What autograd's own operators read back is a count that a kernel should have left.
std::atomic<int> backward_passes = 0;

bool is_skipped(std::size_t bytes) { return bytes > kLargestCopy && values != Values::True; }
constexpr std::size_t kPage = std::size_t{2} << 20;

// cudaMemoryType, in which pageable host memory is unregistered, and addresses reserved for
// cuMemMap.
enum class Space : int { Unregistered = 0, Host = 1, Device = 2, Managed = 3, Reserved = 4 };

struct Region {
  std::size_t bytes;
  Space space;
};

struct Ledger {
  std::mutex lock;
  std::map<std::uintptr_t, Region> regions;
  std::size_t used = 0;  // on the device
  std::size_t on_host = 0;
  std::size_t peak_on_host = 0;
};

bool is_on_host(Space space) { return space != Space::Device && space != Space::Reserved; }

// Never destroyed: libraries free their memory from their own destructors at exit.
Ledger& ledger() {
  static auto* const kLedger = [] {
    // A DataLoader forks while other threads allocate.
    constexpr auto kUnlock = [] { ledger().lock.unlock(); };
    pthread_atfork([] { ledger().lock.lock(); }, kUnlock, kUnlock);
    return new Ledger;
  }();
  return *kLedger;
}

thread_local int last_error = kSuccess;

std::size_t in_pages(std::size_t bytes) { return (bytes + kPage - 1) / kPage * kPage; }

bool take(std::size_t bytes) {
  const std::lock_guard guard(ledger().lock);
  static const bool kBottomless = std::getenv("DRYFIT_VGPU_BOTTOMLESS") != nullptr;
  if (!kBottomless && card().outside + ledger().used + bytes > card().capacity) return false;
  ledger().used += bytes;
  return true;
}

void give_back(std::size_t bytes) {
  const std::lock_guard guard(ledger().lock);
  ledger().used -= bytes;
}

int allocate(void** pointer, std::size_t bytes, Space space) {
  *pointer = nullptr;
  if (bytes == 0) return kSuccess;
  const std::size_t counted = space == Space::Device ? in_pages(bytes) : 0;
  if (counted != 0 && !take(counted)) return last_error = kOutOfMemory;
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) {
    give_back(counted);
    return last_error = kOutOfMemory;
  }
  // A huge page would back 2 MiB for every scalar written.
  madvise(address, bytes, MADV_NOHUGEPAGE);
  const std::lock_guard guard(ledger().lock);
  ledger().regions[reinterpret_cast<std::uintptr_t>(address)] = {bytes, space};
  if (is_on_host(space))
    ledger().peak_on_host = std::max(ledger().peak_on_host, ledger().on_host += bytes);
  *pointer = address;
  return kSuccess;
}

int release(void* pointer) {
  const std::lock_guard guard(ledger().lock);
  const auto node = ledger().regions.extract(reinterpret_cast<std::uintptr_t>(pointer));
  if (node.empty()) return pointer == nullptr ? kSuccess : kInvalidValue;
  const Region region = node.mapped();
  if (region.space == Space::Device) ledger().used -= in_pages(region.bytes);
  if (is_on_host(region.space)) ledger().on_host -= region.bytes;
  munmap(pointer, region.bytes);
  return kSuccess;
}

Space space_of(const void* pointer) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  const std::lock_guard guard(ledger().lock);
  auto found = ledger().regions.upper_bound(address);
  if (found == ledger().regions.begin()) return Space::Unregistered;
  --found;
  if (address - found->first >= found->second.bytes) return Space::Unregistered;
  return found->second.space == Space::Reserved ? Space::Device : found->second.space;
}

// Storing what is already there would make the kernel back the page, and most data here is zeros.
void copy_changes(char* to, const char* from, std::size_t bytes) {
  constexpr std::size_t kStride = 4096;
  for (std::size_t at = 0; at < bytes; at += kStride) {
    const std::size_t count = std::min(kStride, bytes - at);
    if (std::memcmp(to + at, from + at, count) != 0) std::memmove(to + at, from + at, count);
  }
}

}  // namespace

void* dryfit::vgpu::allocate_pageable(std::size_t bytes) {
  void* pointer = nullptr;
  allocate(&pointer, bytes, Space::Unregistered);
  return pointer;
}

bool dryfit::vgpu::release_pageable(void* pointer) {
  constexpr std::uintptr_t kSmallestPage = 4096;
  return reinterpret_cast<std::uintptr_t>(pointer) % kSmallestPage == 0 &&
         release(pointer) == kSuccess;
}

DRYFIT_EXPORT void dryfit_set_values(Values known) { values = known; }
DRYFIT_EXPORT void dryfit_count_backward(int change) { backward_passes += change; }

// Of large tensors, pinned memory and managed memory together.
DRYFIT_EXPORT std::size_t dryfit_peak_on_host() { return ledger().peak_on_host; }

DRYFIT_EXPORT int cudaGetLastError() {
  const int error = last_error;
  last_error = kSuccess;
  return error;
}
DRYFIT_EXPORT int cudaPeekAtLastError() { return last_error; }

DRYFIT_EXPORT int cudaMalloc(void** out, std::size_t n) { return allocate(out, n, Space::Device); }
DRYFIT_EXPORT int cudaMallocHost(void** out, std::size_t n) {
  return allocate(out, n, Space::Host);
}
DRYFIT_EXPORT int cudaHostAlloc(void** out, std::size_t n) { return allocate(out, n, Space::Host); }
// The driver evicts managed pages to the host under pressure, so they take no capacity.
DRYFIT_EXPORT int cudaMallocManaged(void** out, std::size_t n) {
  return allocate(out, n, Space::Managed);
}
DRYFIT_EXPORT int cudaFree(void* pointer) { return release(pointer); }
DRYFIT_EXPORT int cudaHostGetDevicePointer(void** out, void* pointer) {
  *out = pointer;
  return kSuccess;
}
DRYFIT_EXPORT int cudaFreeHost(void* pointer) { return release(pointer); }

DRYFIT_EXPORT int cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  const std::lock_guard guard(ledger().lock);
  *total = card().capacity;
  *free = card().capacity - std::min(card().capacity, card().outside + ledger().used);
  return kSuccess;
}

DRYFIT_EXPORT int cudaMemcpy(char* to, const char* from, std::size_t bytes, int kind) {
  constexpr int kDeviceToHost = 2;
  if (is_skipped(bytes)) return kSuccess;
  if (values != Values::Absent && !(values == Values::Unseen && backward_passes > 0)) {
    copy_changes(to, from, bytes);
  } else if (kind == kDeviceToHost) {
    std::memset(to, 0, bytes);
  }
  return kSuccess;
}
DRYFIT_EXPORT int cudaMemcpyAsync(char* to, const char* from, std::size_t bytes, int kind) {
  return cudaMemcpy(to, from, bytes, kind);
}

DRYFIT_EXPORT int cudaMemset(char* to, int value, std::size_t bytes) {
  if (is_skipped(bytes)) return kSuccess;
  for (std::size_t at = 0; at < bytes; ++at) {
    if (to[at] != static_cast<char>(value)) to[at] = static_cast<char>(value);
  }
  return kSuccess;
}
DRYFIT_EXPORT int cudaMemsetAsync(char* to, int value, std::size_t bytes) {
  return cudaMemset(to, value, bytes);
}

DRYFIT_EXPORT int cudaPointerGetAttributes(void* out, const void* pointer) {
  const struct {
    Space type;
    int device;
    const void* on_device;
    const void* on_host;
  } attributes = {space_of(pointer), 0, pointer, pointer};
  std::memcpy(out, &attributes, sizeof attributes);
  return kSuccess;
}

// Expandable segments. A physical allocation's handle is its size.
DRYFIT_EXPORT int cuMemAddressReserve(void** out, std::size_t bytes) {
  return allocate(out, bytes, Space::Reserved);
}
DRYFIT_EXPORT int cuMemAddressFree(void* pointer) { return release(pointer); }
DRYFIT_EXPORT int cuMemCreate(std::size_t* handle, std::size_t bytes) {
  *handle = bytes;
  return take(bytes) ? kSuccess : kOutOfMemory;
}
DRYFIT_EXPORT int cuMemRelease(std::size_t handle) {
  give_back(handle);
  return kSuccess;
}
DRYFIT_EXPORT int cuMemUnmap(void* pointer, std::size_t bytes) {
  madvise(pointer, bytes, MADV_DONTNEED);
  return kSuccess;
}
DRYFIT_EXPORT int cuMemGetAllocationGranularity(std::size_t* out) {
  *out = kPage;
  return kSuccess;
}
