// Nothing reaches the network, or a server on this machine, except while Python makes a request
// that only reads.

#include <sys/socket.h>

#include <atomic>

#include "interpose.h"

using namespace dryfit::guard;

namespace {

std::atomic<int> open_reads = 0;

bool is_forbidden(const sockaddr* address) {
  const bool internet =
      address != nullptr && (address->sa_family == AF_INET || address->sa_family == AF_INET6);
  return internet && open_reads == 0;
}

}  // namespace

extern "C" __attribute__((visibility("default"))) void dryfit_count_reads(int change) {
  open_reads += change;
}

REPLACE(connect, (int socket, const sockaddr* to, Word size),
        is_forbidden(to) ? fail(ENETUNREACH) : next(socket, to, size))
REPLACE(sendto, (int socket, Word data, Word count, Word flags, const sockaddr* to, Word size),
        is_forbidden(to) ? count : next(socket, data, count, flags, to, size))
