// NCCL for one rank that runs alone. Every other rank is taken to hold what this one does, so small
// exchanges give the answers that consistency checks expect. Large ones move nothing.

#include <cstdlib>
#include <span>

#include "contents.h"
#include "stubs.h"

using namespace dryfit::vgpu;

namespace {

enum Type : int { kInt32 = 2, kInt64 = 4, kFloat32 = 7, kFloat64 = 8 };
constexpr int kSum = 0;

struct UniqueId {
  char bytes[128];
};

// A communicator's handle is its number of ranks, above a serial number.
using Communicator = std::uintptr_t;
constexpr int kSerialBits = 32;
Communicator communicator_of(int ranks) {
  return static_cast<Communicator>(ranks) << kSerialBits | new_handle();
}
int ranks_of(Communicator communicator) { return static_cast<int>(communicator >> kSerialBits); }

std::size_t bytes_of(std::size_t count, int type) {
  constexpr std::size_t kSizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  return count * (static_cast<std::size_t>(type) < std::size(kSizes) ? kSizes[type] : 1);
}

int fill_slots(const void* from, char* to, std::size_t bytes, int slots) {
  for (int slot = 0; slot < slots; ++slot) copy_contents(to + slot * bytes, from, bytes);
  return kSuccess;
}

thread_local bool is_in_group = false;
thread_local std::span<const char> last_sent;  // by rank 0, in this group

template <typename T>
void multiply(void* values, std::size_t count, int factor) {
  for (T* value = static_cast<T*>(values); count-- > 0; ++value) *value *= static_cast<T>(factor);
}

}  // namespace

DRYFIT_EXPORT int ncclGetUniqueId(UniqueId* out) { return answer(out, UniqueId{}); }
DRYFIT_EXPORT int ncclCommInitRank(Communicator* out, int ranks) {
  return answer(out, communicator_of(ranks));
}
DRYFIT_EXPORT int ncclCommInitRankConfig(Communicator* out, int ranks) {
  return ncclCommInitRank(out, ranks);
}
// DataParallel's, whose ranks are all in this process. A handle's lowest bits are its rank.
DRYFIT_EXPORT int ncclCommInitAll(Communicator* out, int ranks) {
  for (int rank = 0; rank < ranks; ++rank) out[rank] = communicator_of(ranks) + rank;
  return kSuccess;
}
// A part's size is known only to all ranks together, so Python gives it beforehand.
DRYFIT_EXPORT int ncclCommSplit(Communicator /*whole*/, int colour, int /*key*/,
                                Communicator* out) {
  const char* ranks = std::getenv("DRYFIT_VGPU_GROUP_SIZE");
  if (ranks == nullptr) return not_emulated("ncclCommSplit");
  return answer(out, colour < 0 ? 0 : communicator_of(std::atoi(ranks)));
}
DRYFIT_EXPORT int ncclCommCount(Communicator communicator, int* out) {
  return answer(out, ranks_of(communicator));
}
ANSWERS_SECOND(ncclCommUserRank, int, 0)
ANSWERS_SECOND(ncclCommGetAsyncError, int, kSuccess)
ANSWERS(ncclRedOpCreatePreMulSum, int, 100)
SUCCEEDS(ncclRedOpDestroy)
SUCCEEDS(ncclCommAbort)
SUCCEEDS(ncclCommDestroy)
SUCCEEDS(ncclCommFinalize)
SUCCEEDS(ncclCommRegister)
SUCCEEDS(ncclCommDeregister)
SUCCEEDS(ncclSend)
SUCCEEDS(ncclRecv)

NOT_EMULATED(ncclMemAlloc)

DRYFIT_EXPORT int ncclGroupStart() {
  is_in_group = true;
  return kSuccess;
}
DRYFIT_EXPORT int ncclGroupEnd() {
  last_sent = {};
  is_in_group = false;
  return kSuccess;
}
// all_gather into a list is a group of broadcasts, one from each rank in turn.
DRYFIT_EXPORT int ncclBroadcast(const char* from, char* to, std::size_t count, int type, int root) {
  const std::size_t bytes = bytes_of(count, type);
  if (root == 0 && is_in_group) last_sent = {from, bytes};
  return fill_slots(last_sent.size() == bytes ? last_sent.data() : from, to, bytes, 1);
}
// torch::cuda::nccl::broadcast calls it for each of its devices in turn, from rank 0 on.
DRYFIT_EXPORT int ncclBcast(char* buffer, std::size_t count, int type, int root,
                            Communicator communicator) {
  constexpr Communicator kRankBits = 0xF;
  return ncclBroadcast(buffer, buffer, count, type, (communicator & kRankBits) != 0 ? 1 : root);
}
DRYFIT_EXPORT int ncclAllGather(const void* from, char* to, std::size_t count, int type,
                                Communicator communicator) {
  return fill_slots(from, to, bytes_of(count, type), ranks_of(communicator));
}
DRYFIT_EXPORT int ncclAlltoAll(const void* from, char* to, std::size_t count, int type,
                               Communicator communicator) {
  return ncclAllGather(from, to, count, type, communicator);
}
DRYFIT_EXPORT int ncclGather(const void* from, char* to, std::size_t count, int type, int /*root*/,
                             Communicator communicator) {
  return ncclAllGather(from, to, count, type, communicator);
}
DRYFIT_EXPORT int ncclAllReduce(const void* from, char* to, std::size_t count, int type,
                                int operation, Communicator communicator) {
  fill_slots(from, to, bytes_of(count, type), 1);
  if (operation != kSum || !has_values(to)) return kSuccess;
  const int ranks = ranks_of(communicator);
  if (type == kInt32) multiply<std::uint32_t>(to, count, ranks);
  if (type == kInt64) multiply<std::uint64_t>(to, count, ranks);
  if (type == kFloat32) multiply<float>(to, count, ranks);
  if (type == kFloat64) multiply<double>(to, count, ranks);
  return kSuccess;
}
DRYFIT_EXPORT int ncclReduceScatter(const void* from, char* to, std::size_t count, int type,
                                    int operation, Communicator communicator) {
  return ncclAllReduce(from, to, count, type, operation, communicator);
}
DRYFIT_EXPORT int ncclReduce(const void* from, char* to, std::size_t count, int type, int operation,
                             int /*root*/, Communicator communicator) {
  if (to == nullptr) return kSuccess;  // only the root receives
  return ncclAllReduce(from, to, count, type, operation, communicator);
}
