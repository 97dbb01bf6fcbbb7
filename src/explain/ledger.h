#pragma once

#include "explain/message.h"
#include "job/device.h"
#include "memory/breakdown.h"

namespace dryfit {

// Where a card's memory was when the request failed.
struct Ledger {
  Bytes live = 0;
  Bytes cached = 0;
  Bytes outside = 0;
  Bytes others = 0;
  Bytes free = 0;
  Bytes spilled = 0;  // by which the rest exceed the card, as Windows allows
  std::vector<Bytes> other_processes;

  // More than a context and NCCL take, where the message does not say whose it is.
  bool hides_others() const { return others == 0 && outside > 4 * kGiB; }
};

// Absent unless the message has the capacity, and what was allocated and reserved.
std::optional<Ledger> make_ledger(const Message& message);

// They sum to the capacity. Empty where the message says too little.
std::vector<Share> ledger_rows(const Message& message);

// The catalog's card of that maker whose capacity is nearest, if it is near.
std::optional<Device> likely_card(const Message& message);

}  // namespace dryfit
