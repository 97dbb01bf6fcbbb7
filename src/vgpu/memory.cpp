// Device memory is host address space that is never backed unless it is touched. Device pointers
// are therefore valid host pointers: small copies really happen, and large ones are skipped.

#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <map>
#include <mutex>

#include "abi.h"
#include "card.h"

using namespace dryfit::vgpu;

// Set from Python around operators whose results are never computed: what they read back from the
// device is then zero, and not whatever the block held before.
extern "C" {
__attribute__((visibility("default"))) int dryfit_blind_reads = 0;
}

namespace {

constexpr std::size_t kLargestCopy = std::size_t{32} << 20;
constexpr std::size_t kPage = std::size_t{2} << 20;

// cudaMemoryType, and a range of addresses reserved for cuMemMap.
enum class Space : int { Unregistered = 0, Host = 1, Device = 2, Managed = 3, Reserved = 4 };

struct Region {
  std::size_t bytes;
  Space space;
};

struct Ledger {
  std::mutex lock;
  std::map<std::uintptr_t, Region> regions;
  std::size_t used = card().outside;
};

// Never destroyed: libraries free their memory from their own destructors at exit.
Ledger& ledger() {
  static auto* const kLedger = new Ledger;
  return *kLedger;
}

thread_local int last_error = kSuccess;

std::size_t in_pages(std::size_t bytes) { return (bytes + kPage - 1) / kPage * kPage; }

bool take(std::size_t bytes) {
  const std::lock_guard guard(ledger().lock);
  if (ledger().used + bytes > card().capacity) return false;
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
  *pointer = address;
  return kSuccess;
}

int release(void* pointer) {
  const std::lock_guard guard(ledger().lock);
  const auto node = ledger().regions.extract(reinterpret_cast<std::uintptr_t>(pointer));
  if (node.empty()) return pointer == nullptr ? kSuccess : kInvalidValue;
  const Region region = node.mapped();
  if (region.space == Space::Device) ledger().used -= in_pages(region.bytes);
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
DRYFIT_EXPORT int cudaFreeHost(void* pointer) { return release(pointer); }

DRYFIT_EXPORT int cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  const std::lock_guard guard(ledger().lock);
  *total = card().capacity;
  *free = card().capacity - std::min(card().capacity, ledger().used);
  return kSuccess;
}

DRYFIT_EXPORT int cudaMemcpy(char* to, const char* from, std::size_t bytes, int kind) {
  constexpr int kDeviceToHost = 2;
  if (bytes > kLargestCopy) return kSuccess;
  if (kind == kDeviceToHost && dryfit_blind_reads != 0) {
    std::memset(to, 0, bytes);
  } else {
    copy_changes(to, from, bytes);
  }
  return kSuccess;
}
DRYFIT_EXPORT int cudaMemcpyAsync(char* to, const char* from, std::size_t bytes, int kind) {
  return cudaMemcpy(to, from, bytes, kind);
}

DRYFIT_EXPORT int cudaMemset(char* to, int value, std::size_t bytes) {
  if (bytes > kLargestCopy) return kSuccess;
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
