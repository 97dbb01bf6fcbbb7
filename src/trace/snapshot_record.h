#pragma once

// What a PyTorch memory snapshot says, with the differences between its versions ironed out. The
// schema is in the docstring of torch.cuda.memory._snapshot.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/bytes.h"
#include "trace/pickle.h"

namespace dryfit {

struct SnapshotRecord {
  enum class Action : std::uint8_t {
    Alloc,
    FreeRequested,
    FreeCompleted,
    Reserve,  // a new segment, or pages mapped
    Release,
    OutOfMemory,
  };

  struct Entry {
    Action action = Action::Alloc;
    std::int64_t address = 0;
    Bytes size = 0;
    Bytes device_free = 0;  // at OutOfMemory
    std::int64_t stream = 0;
    Pickle::Value frames;          // innermost first; None or empty where stacks were not recorded
    bool in_private_pool = false;  // of a CUDA graph or a MemPool
  };

  struct Device {
    std::vector<Entry> history;
    // The blocks in use when the snapshot was taken: Alloc, or FreeRequested for those that wait
    // for a stream.
    std::vector<Entry> blocks;
    Bytes reserved = 0;  // at that moment too
    bool expandable = false;
    std::map<std::int64_t, Bytes> private_segments;  // by address
    Bytes private_at_start = 0;
  };

  std::map<int, Device> devices;  // those that hold or held anything
  std::string alloc_conf;
};

SnapshotRecord read_record(Pickle& pickle);

// Whether both stacks were recorded, and are the same.
bool same_stack(Pickle& pickle, Pickle::Value a, Pickle::Value b);

}  // namespace dryfit
