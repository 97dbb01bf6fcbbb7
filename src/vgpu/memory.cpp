// Device memory is host address space that is never backed unless it is touched. Device pointers
// are therefore valid host pointers. contents.h says what is kept there.

#include "memory.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "abi.h"
#include "card.h"
#include "contents.h"

using namespace dryfit::vgpu;

namespace {

constexpr std::size_t kPage = std::size_t{2} << 20;

// cudaMemoryType, in which pageable host memory is unregistered, and addresses reserved for
// cuMemMap.
enum class Space : int { Unregistered = 0, Host = 1, Device = 2, Managed = 3, Reserved = 4 };

struct Region {
  std::size_t bytes;
  Space space;
  int device;
};

struct Ledger {
  std::mutex lock;
  std::map<std::uintptr_t, Region> regions;
  std::map<int, std::size_t> used;  // by device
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

bool take(int device, std::size_t bytes) {
  const std::lock_guard guard(ledger().lock);
  static const bool kBottomless = std::getenv("DRYFIT_VGPU_BOTTOMLESS") != nullptr;
  std::size_t& used = ledger().used[device];
  if (!kBottomless && card().outside + used + bytes > card().capacity) return false;
  used += bytes;
  return true;
}

void give_back(int device, std::size_t bytes) {
  const std::lock_guard guard(ledger().lock);
  ledger().used[device] -= bytes;
}

int allocate(void** pointer, std::size_t bytes, Space space) {
  *pointer = nullptr;
  if (bytes == 0) return kSuccess;
  const std::size_t counted = space == Space::Device ? in_pages(bytes) : 0;
  const int device = current_device();
  if (counted != 0 && !take(device, counted)) return last_error = kOutOfMemory;
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) {
    give_back(device, counted);
    return last_error = kOutOfMemory;
  }
  // A huge page would back 2 MiB for every scalar written.
  madvise(address, bytes, MADV_NOHUGEPAGE);
  const std::lock_guard guard(ledger().lock);
  ledger().regions[reinterpret_cast<std::uintptr_t>(address)] = {bytes, space, device};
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
  if (region.space == Space::Device) ledger().used[region.device] -= in_pages(region.bytes);
  if (is_on_host(region.space)) ledger().on_host -= region.bytes;
  munmap(pointer, region.bytes);
  return kSuccess;
}

Region region_of(const void* pointer) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  const std::lock_guard guard(ledger().lock);
  auto found = ledger().regions.upper_bound(address);
  if (found == ledger().regions.begin()) return {};
  --found;
  return address - found->first < found->second.bytes ? found->second : Region{};
}

// A physical allocation's handle is its size, which is in whole pages, plus its device.
int device_of(std::size_t handle) { return static_cast<int>(handle % kPage); }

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
  *free =
      card().capacity - std::min(card().capacity, card().outside + ledger().used[current_device()]);
  return kSuccess;
}

DRYFIT_EXPORT int cudaMemcpy(void* to, const void* from, std::size_t bytes) {
  copy_contents(to, from, bytes);
  return kSuccess;
}
DRYFIT_EXPORT int cudaMemcpyAsync(void* to, const void* from, std::size_t bytes) {
  return cudaMemcpy(to, from, bytes);
}
DRYFIT_EXPORT int cudaMemcpyPeerAsync(void* to, int, const void* from, int, std::size_t bytes) {
  return cudaMemcpy(to, from, bytes);
}
DRYFIT_EXPORT int cudaMemcpyPeer(void* to, int, const void* from, int, std::size_t bytes) {
  return cudaMemcpy(to, from, bytes);
}

DRYFIT_EXPORT int cudaMemset(void* to, int value, std::size_t bytes) {
  fill_contents(to, value, bytes);
  return kSuccess;
}
DRYFIT_EXPORT int cudaMemsetAsync(void* to, int value, std::size_t bytes) {
  return cudaMemset(to, value, bytes);
}

DRYFIT_EXPORT int cudaPointerGetAttributes(void* out, const void* pointer) {
  const Region region = region_of(pointer);
  const struct {
    Space type;
    int device;
    const void* on_device;
    const void* on_host;
  } attributes = {region.space == Space::Reserved ? Space::Device : region.space, region.device,
                  pointer, pointer};
  std::memcpy(out, &attributes, sizeof attributes);
  return kSuccess;
}

// Expandable segments.
DRYFIT_EXPORT int cuMemAddressReserve(void** out, std::size_t bytes) {
  return allocate(out, bytes, Space::Reserved);
}
DRYFIT_EXPORT int cuMemAddressFree(void* pointer) { return release(pointer); }
DRYFIT_EXPORT int cuMemCreate(std::size_t* handle, std::size_t bytes) {
  *handle = bytes + current_device();
  return take(current_device(), bytes) ? kSuccess : kOutOfMemory;
}
DRYFIT_EXPORT int cuMemRelease(std::size_t handle) {
  give_back(device_of(handle), handle - device_of(handle));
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
