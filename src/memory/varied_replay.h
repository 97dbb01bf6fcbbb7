#pragma once

// The room that a job needs when its batches vary in length.
//
// A batch leaves segments of its own sizes in the cache. When a later one puts a small tensor in a
// large segment, that segment cannot go back to the device, and what is left of it may be too short
// for the large tensors that come next. Few orders of lengths do this, so the need is searched for:
//
// - Orders of lengths are drawn, always the same ones. Each starts from loading, because the first
//   step decides where the optimizer's state and the workspaces lie for good.
// - The device starts as small as the live tensors, and grows at each refusal. So the cache is
//   emptied as often as it can be, and the result does not depend on the card.
// - The largest hole can be as large as the largest tensor that grows with the length. That is
//   counted whether or not an order showed it.
// - The other holes have no such bound, so an order that was not drawn may be worse. The allowance
//   is a quarter of the most that they held, and of what the worst order lost beyond that one hole,
//   less what the largest hole has to spare.
// - The search ends early where the answer is plain, and then allows for the orders that it left.
//
// docs/varied-lengths.md has the measured risk.

#include <functional>

#include "memory/caching_allocator.h"
#include "memory/elastic_trace.h"

namespace dryfit {

struct VariedNeed {
  Bytes room = 0;         // that cudaMalloc must be able to hand out
  std::size_t event = 0;  // the request that needs most
};

enum class Wanted : std::uint8_t {
  Figure,   // one that holds, also where it is above the room
  Verdict,  // a figure above the room says only that
};

// It stops once it knows whether `room` is enough. Whatever the room, one as large as the figure is
// found to be enough.
VariedNeed varied_need(const ElasticTrace& elastic, const AllocatorConfig& config, Bytes room,
                       Wanted wanted);

// Trains `steps` steps on a device of fixed size, with the lengths that `next_batch` gives. Returns
// how many steps it finished.
std::int64_t steps_survived(const ElasticTrace& elastic, const AllocatorConfig& config, Bytes room,
                            std::int64_t steps, const std::function<Lengths()>& next_batch);

}  // namespace dryfit
