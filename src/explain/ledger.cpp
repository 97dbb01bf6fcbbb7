#include "explain/ledger.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace dryfit {

std::optional<Ledger> make_ledger(const Message& message) {
  if (!message.capacity || !message.allocated || !message.reserved) return std::nullopt;
  const Bytes capacity = message.capacity->bytes;
  const Bytes rounding = 4 * message.capacity->error;
  const Bytes reserved = std::max(*message.reserved, *message.allocated);
  Ledger ledger = {.live = *message.allocated,
                   .cached = reserved - *message.allocated,
                   .free = message.free.value_or(0)};

  // In a container its own pid looks foreign. It is then the smallest that holds what it reserved.
  std::vector<Bytes>& others = ledger.other_processes = message.processes;
  std::erase_if(others, [&](Bytes size) { return size > capacity; });
  std::ranges::sort(others);
  const auto own = std::ranges::lower_bound(others, reserved - rounding);
  if (!message.own_process && own != others.end()) others.erase(own);

  const Bytes rest = capacity - ledger.free - reserved;
  if (rest < -rounding) {
    ledger.spilled = -rest;
  } else if (rest < 0) {
    ledger.live += rest;
  } else {
    ledger.others =
        std::min(std::accumulate(others.begin(), others.end(), Bytes{0},
                                 [&](Bytes a, Bytes b) { return std::min(a + b, capacity); }),
                 rest);
    ledger.outside = rest - ledger.others;
  }
  return ledger;
}

std::vector<Share> ledger_rows(const Message& message) {
  std::vector<Share> rows;
  if (const std::optional<Ledger> ledger = make_ledger(message)) {
    rows = {{"live tensors", ledger->live},
            {"cached but unusable", ledger->cached},
            {"outside PyTorch", ledger->outside},
            {"other processes", ledger->others},
            {"free", ledger->free},
            {"spilled to the host", -ledger->spilled}};
  } else if (message.capacity && message.free) {
    rows = {{"in use", message.capacity->bytes - *message.free}, {"free", *message.free}};
  }
  std::erase_if(rows, [](const Share& row) { return row.bytes == 0; });
  return rows;
}

std::optional<Device> likely_card(const Message& message) {
  if (!message.capacity || message.sign->maker.empty()) return std::nullopt;
  const std::string_view maker = message.sign->maker;
  const Runtime runtime = maker == "AMD"      ? Runtime::Rocm
                          : maker == "Google" ? Runtime::Xla
                          : maker == "Intel"  ? Runtime::Gaudi
                                              : Runtime::Cuda;
  // Drivers differ by a few hundred MiB. A TPU's messages count its reserve or not, by release, and
  // an early abort allows 95% of what is left.
  const double tolerance = runtime == Runtime::Xla ? 0.07 : 0.02;
  const double seen = static_cast<double>(message.capacity->bytes) /
                      (message.sign->phrase.starts_with("Aborting") ? 0.95 : 1);
  return card_with_capacity(runtime, std::llround(seen), tolerance);
}

}  // namespace dryfit
