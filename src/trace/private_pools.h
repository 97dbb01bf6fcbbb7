#pragma once

#include "trace/snapshot_record.h"

namespace dryfit {

// Marks the entries of the history, and the blocks, that lie in a private pool. Returns the bytes
// that such pools held before the history.
Bytes mark_private_pools(SnapshotRecord::Device& device);

}  // namespace dryfit
