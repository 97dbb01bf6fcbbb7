#pragma once

// A KV cache that grows by a token never fits the blocks that it has just freed. A trace has only a
// few of its rounds, so what the others may strand is an allowance.

#include "job/job.h"
#include "memory/replay.h"

namespace dryfit {

struct GrowingCacheNeed {
  Bytes capacity = 0;  // 0 where no cache grows, or segments are expandable
  OutOfMemory at;      // the request that would fail with less
};

GrowingCacheNeed growing_cache_need(const Job& job, const Trace& trace);

}  // namespace dryfit
