#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include <functional>
#include "core/bytes.h"
#include "trace/trace.h"

namespace dryfit {

// One device's part of a file from torch.cuda.memory._dump_snapshot.
struct Snapshot {
  // Opens with an Alloc for each block that is older than the record. A request that failed is an
  // Alloc and a Free. Labels have bytes, a stream and, as `op`, the Python line that asked.
  Trace trace;
  std::vector<std::int64_t> addresses;  // by tensor

  struct Origin {
    const char* line;     // outside PyTorch, if the stack has such a frame
    std::uint64_t stack;  // equal for equal stacks; 0 where there is none
    Phase phase;
  };
  std::vector<Origin> origins;     // by tensor
  std::size_t first_recorded = 0;  // the events before it are the older blocks
  std::size_t peak_event = 0;
  std::vector<int> devices;  // all that the file has

  // The rest is what PyTorch recorded, and owes nothing to a model of the allocator.
  int device = 0;
  // Without a history, the trace holds only the blocks in use when the snapshot was taken.
  bool has_history = false;
  // Only then can a replay be exact: the layout of older blocks has causes outside the record.
  bool starts_empty = false;
  bool private_pools = false;  // of CUDA graphs or a MemPool
  Bytes peak_requested = 0;    // live tensors before rounding, without requests that failed
  Bytes peak_reserved = 0;
  std::string alloc_conf;                   // for parse_allocator_config
  std::optional<std::size_t> failed_event;  // the Alloc of the first request that failed
  // What to replay at, if the device was ever full: reserved plus free memory at the first failure,
  // or else the reserved peak of a run that had to retry.
  std::optional<Bytes> capacity;
};

// Reads `device`, or by default the fullest: one that ran out, else the one that reserved most.
// Throws Error if the file is not a snapshot or records no memory there.
Snapshot load_snapshot(const std::filesystem::path& path, std::optional<int> device = {});

// Likewise for the bytes that `read` gives. What it throws is a clause, as Pickle's errors are.
Snapshot parse_snapshot(const std::function<std::string()>& read, std::string_view file,
                        std::optional<int> device = {});

// Joins snapshots of one device whose histories follow on from each other, from an empty allocator.
// Only `trace`, `addresses`, `alloc_conf` and `private_pools` are filled.
Snapshot join_snapshots(std::span<const std::filesystem::path> paths, int index = 0);

}  // namespace dryfit
