// Nothing reaches the network, or a server on this machine, but the connections that Python makes
// for a request that only reads (python/dryfit/run/network.py), and the look-up of names.

#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <numeric>
#include <span>

#include "interpose.h"

using namespace dryfit::guard;

namespace {

constexpr in_port_t kDnsPort = 53;

thread_local bool may_connect = false;

// Resolvers work on threads of their own, which know nothing of the request.
bool is_forbidden(const void* to) {
  const auto* address = static_cast<const sockaddr_in*>(to);  // IPv6 has its port there too
  return address != nullptr &&
         (address->sin_family == AF_INET || address->sin_family == AF_INET6) &&
         ntohs(address->sin_port) != kDnsPort;
}

bool is_dropped(const msghdr* message) {
  return message != nullptr && message->msg_namelen > 0 && is_forbidden(message->msg_name);
}

Word size_of(const msghdr& message) {
  const std::span parts(message.msg_iov, message.msg_iovlen);
  return std::accumulate(parts.begin(), parts.end(), Word{0}, [](Word sum, const iovec& part) {
    return sum + static_cast<Word>(part.iov_len);
  });
}

template <typename Send>
Word send_all(std::span<mmsghdr> messages, const Send& send) {
  if (std::ranges::none_of(messages, [](const mmsghdr& one) { return is_dropped(&one.msg_hdr); }))
    return send();
  for (mmsghdr& one : messages) one.msg_len = static_cast<unsigned>(size_of(one.msg_hdr));
  return std::ssize(messages);
}

}  // namespace

// For the calling thread alone.
extern "C" __attribute__((visibility("default"))) void dryfit_let_connect(bool let) {
  may_connect = let;
}

// clang-format off
REPLACE(connect, (int socket, const sockaddr* to, Word size),
        is_forbidden(to) && !may_connect ? fail(ENETUNREACH) : next(socket, to, size))
REPLACE(sendto, (int socket, Word data, Word count, Word flags, const sockaddr* to, Word size),
        is_forbidden(to) ? count : next(socket, data, count, flags, to, size))
REPLACE(sendmsg, (int socket, const msghdr* message, Word flags),
        is_dropped(message) ? size_of(*message) : next(socket, message, flags))
REPLACE(sendmmsg, (int socket, mmsghdr* messages, unsigned count, Word flags),
        send_all({messages, count}, [&] { return next(socket, messages, count, flags); }))
// clang-format on
