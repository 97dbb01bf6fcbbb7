// Turns a device's record into a Trace. The record mixes what the program asked for with what the
// allocator did about it, and only the first may reach the trace.
//
// - A free is deferred when its completion does not follow its request at once.
// - Released segments mean empty_cache(), unless the allocator was making room for the next
//   request. It then records that request's stack with each release. Where there are no stacks, a
//   release counts as empty_cache() unless the request fails: that leaves the same cache behind.
// - Blocks older than the record are those freed in it, or in use at its end, with no allocation.
// - The segments of private pools are the exception: they are the program's own doing.

#include "trace/snapshot.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "core/checked.h"
#include "core/error.h"
#include "core/text.h"
#include "trace/snapshot_record.h"
#include "trace/stacks.h"

namespace dryfit {
namespace {

using Action = SnapshotRecord::Action;
using Device = SnapshotRecord::Device;
using Entry = SnapshotRecord::Entry;

Bytes checked_total(Bytes total) {
  if (std::abs(total) > kLargestTotal) throw Error("its sizes add up to exabytes");
  return total;
}

Bytes reserved_change(const Entry& entry) {
  if (entry.action == Action::Reserve) return entry.size;
  return entry.action == Action::Release ? -entry.size : 0;
}

// Reserved memory is known at the end, and the history leads back from there.
struct Reserved {
  Bytes at_start = 0;
  Bytes peak = 0;
  std::optional<Bytes> capacity;  // at the first failure

  explicit Reserved(const Device& device) : at_start(device.reserved), peak(device.reserved) {
    for (auto entry = device.history.rbegin(); entry != device.history.rend(); ++entry) {
      at_start = checked_total(at_start - reserved_change(*entry));
      peak = std::max(peak, at_start);
      if (entry->action == Action::OutOfMemory) capacity = at_start + entry->device_free;
    }
  }
};

// By address. The action is Alloc, or FreeRequested for a block that was already waiting.
std::map<std::int64_t, Entry> blocks_older_than_history(const Device& device) {
  std::map<std::int64_t, Entry> older;
  std::unordered_set<std::int64_t> seen;
  for (Entry entry : device.history) {
    const bool frees =
        entry.action == Action::FreeRequested || entry.action == Action::FreeCompleted;
    if (!frees && entry.action != Action::Alloc) continue;
    if (!seen.insert(entry.address).second || !frees) continue;
    entry.action = entry.action == Action::FreeRequested ? Action::Alloc : Action::FreeRequested;
    entry.frames = {};  // they show who freed it
    older.emplace(entry.address, entry);
  }
  for (const Entry& block : device.blocks) {
    if (!seen.contains(block.address)) older.emplace(block.address, block);
  }
  return older;
}

class Converter {
 public:
  explicit Converter(Snapshot& snapshot) : snapshot_(snapshot) {}

  void convert(Pickle& pickle, const Device& device) {
    pickle_ = &pickle;
    stacks_.emplace(pickle, snapshot_.trace);
    if (snapshot_.trace.events.empty()) change_private_pools(device.private_at_start);
    for (const auto& [address, block] : blocks_older_than_history(device)) {
      if (live_.contains(address)) continue;  // an earlier part made it
      allocate(block);
      if (block.action == Action::FreeRequested) request_free(address, /*deferred=*/true);
    }
    snapshot_.first_recorded = snapshot_.trace.events.size();
    for (std::span<const Entry> rest = device.history; !rest.empty();) {
      rest = rest.subspan(convert_next(rest));
    }
  }

  bool retried() const { return retried_; }

 private:
  struct Live {
    TensorId tensor = 0;
    bool waiting = false;
  };

  // Returns how many entries it used.
  std::size_t convert_next(std::span<const Entry> entries) {
    const Entry& entry = entries.front();
    if (entry.action == Action::FreeRequested) {
      const bool at_once = entries.size() > 1 && entries[1].action == Action::FreeCompleted &&
                           entries[1].address == entry.address;
      request_free(entry.address, !at_once);
      if (at_once) complete_free(entry.address);
      return at_once ? 2 : 1;
    }
    if (entry.action == Action::Alloc || entry.action == Action::OutOfMemory) {
      request(entry);
      return 1;
    }
    const auto end = std::ranges::find_if(entries, [](const Entry& later) {
      return later.action == Action::Alloc || later.action == Action::OutOfMemory ||
             later.action == Action::FreeRequested;
    });
    const std::span<const Entry> upkeep(entries.begin(), end);
    const bool before_request = end != entries.end() && end->action != Action::FreeRequested;
    convert_upkeep(upkeep, before_request ? &*end : nullptr);
    return upkeep.size() + (before_request ? 1 : 0);
  }

  // Converts what the allocator did between two calls by the program, and the request after it.
  void convert_upkeep(std::span<const Entry> upkeep, const Entry* next_request) {
    std::vector<std::int64_t> completed;
    const auto complete_frees = [&] {
      for (const std::int64_t address : std::exchange(completed, {})) complete_free(address);
    };
    bool retry = false;
    Bytes private_change = 0;
    for (const Entry& entry : upkeep) {
      if (entry.action == Action::FreeCompleted) completed.push_back(entry.address);
      if (entry.in_private_pool) private_change += reserved_change(entry);
      // A MemPool releases its own segments as it goes, and leaves the rest of the cache.
      if (entry.action != Action::Release || entry.in_private_pool) continue;
      if (next_request != nullptr && makes_room(entry, *next_request)) {
        retry = retried_ = true;
        continue;
      }
      complete_frees();
      const std::vector<Event>& events = snapshot_.trace.events;
      if (events.empty() || events.back().kind != Event::Kind::EmptyCache) {
        emit(Event::Kind::EmptyCache, 0);
      }
    }
    if (!retry) complete_frees();
    change_private_pools(private_change);
    // A retry waits for deferred frees after the cache has failed it. Were they in the trace before
    // the request, it could take their blocks and skip the retry.
    std::vector<TensorId> awaited;
    awaited.reserve(completed.size());
    for (const std::int64_t address : completed) awaited.push_back(forget(address));
    if (next_request != nullptr) request(*next_request);
    for (const TensorId tensor : awaited) emit(Event::Kind::Free, tensor);
  }

  void change_private_pools(Bytes bytes) {
    Trace& trace = snapshot_.trace;
    if (bytes != 0) trace.private_pools.push_back({trace.events.size(), bytes});
  }

  bool makes_room(const Entry& release, const Entry& request) {
    if (pickle_->list(request.frames).empty()) return request.action == Action::OutOfMemory;
    return same_stack(*pickle_, release.frames, request.frames);
  }

  void request(const Entry& entry) {
    if (entry.action == Action::Alloc) return allocate(entry);
    if (!snapshot_.failed_event) snapshot_.failed_event = snapshot_.trace.events.size();
    const TensorId tensor = add_tensor(entry);
    emit(Event::Kind::Alloc, tensor);
    emit(Event::Kind::Free, tensor);
  }

  void allocate(const Entry& entry) {
    const TensorId tensor = add_tensor(entry);
    if (!live_.emplace(entry.address, Live{tensor}).second) {
      throw Error("its history allocates address {:#x} twice", entry.address);
    }
    emit(Event::Kind::Alloc, tensor);
    requested_ = checked_total(requested_ + entry.size);
    if (requested_ <= snapshot_.peak_requested) return;
    snapshot_.peak_requested = requested_;
    snapshot_.peak_event = snapshot_.trace.events.size() - 1;
  }

  Live& live_at(std::int64_t address) {
    const auto found = live_.find(address);
    if (found == live_.end()) throw Error("its history frees address {:#x} twice", address);
    return found->second;
  }

  void request_free(std::int64_t address, bool deferred) {
    Live& live = live_at(address);
    if (std::exchange(live.waiting, true)) return;
    requested_ -= snapshot_.trace.tensors[live.tensor].bytes;
    if (deferred) emit(Event::Kind::FreeDeferred, live.tensor);
  }

  TensorId forget(std::int64_t address) {
    request_free(address, /*deferred=*/false);
    return live_.extract(address).mapped().tensor;
  }

  void complete_free(std::int64_t address) { emit(Event::Kind::Free, forget(address)); }

  void emit(Event::Kind kind, TensorId tensor) { snapshot_.trace.events.push_back({tensor, kind}); }

  TensorId add_tensor(const Entry& entry) {
    std::vector<TensorLabel>& tensors = snapshot_.trace.tensors;
    const Stacks::Summary stack = stacks_->read(entry.frames);
    tensors.push_back({.bytes = entry.size,
                       .op = stack.origin,
                       .stream = stream_id(entry.stream),
                       .in_private_pool = entry.in_private_pool});
    snapshot_.addresses.push_back(entry.address);
    snapshot_.origins.push_back({stack.line, stack.identity, stack.phase});
    return static_cast<TensorId>(tensors.size() - 1);
  }

  StreamId stream_id(std::int64_t handle) {
    constexpr std::size_t kLastStream = std::numeric_limits<StreamId>::max();
    const std::size_t id = streams_.try_emplace(handle, streams_.size()).first->second;
    if (id > kLastStream) throw Error("it uses over {} streams", kLastStream + 1);
    return static_cast<StreamId>(id);
  }

  Pickle* pickle_ = nullptr;
  Snapshot& snapshot_;
  std::unordered_map<std::int64_t, Live> live_;  // by address
  std::unordered_map<std::int64_t, std::size_t> streams_{{0, 0}};
  std::optional<Stacks> stacks_;
  Bytes requested_ = 0;
  bool retried_ = false;
};

int fullest_device(const SnapshotRecord& record) {
  if (record.devices.empty()) throw Error("it records no GPU memory");
  return std::ranges::max_element(record.devices, {},
                                  [](const auto& numbered) {
                                    const Reserved reserved(numbered.second);
                                    return std::pair(reserved.capacity.has_value(), reserved.peak);
                                  })
      ->first;
}

// Older versions record no settings, and some platforms ignore a request for expandable segments.
// The segments themselves tell the truth.
std::string effective_conf(std::string_view recorded, bool expandable) {
  std::vector<std::string> options = split(recorded, ",");
  std::erase_if(options, [](std::string_view option) {
    return trim(option.substr(0, option.find(':'))) == "expandable_segments";
  });
  if (expandable) options.emplace_back("expandable_segments:True");
  return fmt::to_string(fmt::join(options, ","));
}

Snapshot convert(Pickle& pickle, const SnapshotRecord& record, int index) {
  const Device& device = record.devices.at(index);
  const Reserved reserved(device);
  Snapshot snapshot{.device = index,
                    .has_history = !device.history.empty(),
                    .starts_empty = reserved.at_start == 0,
                    .peak_reserved = reserved.peak,
                    .alloc_conf = effective_conf(record.alloc_conf, device.expandable),
                    .capacity = reserved.capacity};
  Converter converter(snapshot);
  converter.convert(pickle, device);
  snapshot.private_pools = !snapshot.trace.private_pools.empty();
  if (converter.retried() && !snapshot.capacity) snapshot.capacity = reserved.peak;
  return snapshot;
}

std::string read_file(const std::filesystem::path& path) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) throw Error("{}", to_lower(error.message()));
  if (size > Pickle::kMostBytes) throw Error("it is over {}", format_bytes(Pickle::kMostBytes));
  std::string bytes(size, '\0');
  if (!std::ifstream(path, std::ios::binary)
           .read(bytes.data(), static_cast<std::streamsize>(size))) {
    throw Error("it cannot be opened");
  }
  return bytes;
}

}  // namespace

Snapshot load_snapshot(const std::filesystem::path& path, std::optional<int> device) {
  return parse_snapshot([&] { return read_file(path); }, path.string(), device);
}

Snapshot parse_snapshot(const std::function<std::string()>& read, std::string_view file,
                        std::optional<int> device) {
  const std::string name = printable(file);
  std::vector<int> devices;
  try {
    Pickle pickle(read());
    const SnapshotRecord record = read_record(pickle);
    const int fullest = fullest_device(record);
    const int chosen = device.value_or(fullest);
    for (const auto& numbered : record.devices) devices.push_back(numbered.first);
    if (record.devices.contains(chosen)) {
      Snapshot snapshot = convert(pickle, record, chosen);
      snapshot.devices = devices;
      return snapshot;
    }
  } catch (const Error& error) {
    throw Error(
        "cannot read {} as a memory snapshot: {}. To make one, call "
        "torch.cuda.memory._record_memory_history(max_entries=100_000) before the job and "
        "torch.cuda.memory._dump_snapshot(path) after it.",
        name, error.what());
  }
  throw Error("{} records no memory on device {}. Choose one of: {}.", name, device.value_or(0),
              fmt::join(devices, ", "));
}

Snapshot join_snapshots(std::span<const std::filesystem::path> paths, int index) {
  Snapshot snapshot{.device = index};
  Converter converter(snapshot);
  for (const std::filesystem::path& path : paths) {
    Pickle pickle(read_file(path));
    const SnapshotRecord record = read_record(pickle);
    if (!record.devices.contains(index)) continue;
    const Device& device = record.devices.at(index);
    converter.convert(pickle, device);
    snapshot.alloc_conf = effective_conf(record.alloc_conf, device.expandable);
  }
  snapshot.private_pools = !snapshot.trace.private_pools.empty();
  return snapshot;
}

}  // namespace dryfit
