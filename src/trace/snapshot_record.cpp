#include "trace/snapshot_record.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/checked.h"
#include "core/error.h"
#include "core/text.h"
#include "trace/private_pools.h"

namespace dryfit {
namespace {

using Action = SnapshotRecord::Action;
using Value = Pickle::Value;

// Other actions, such as "snapshot", move no memory.
constexpr std::array<std::pair<std::string_view, Action>, 8> kActions = {{
    {"alloc", Action::Alloc},
    {"free_requested", Action::FreeRequested},
    {"free_completed", Action::FreeCompleted},
    {"segment_alloc", Action::Reserve},
    {"segment_map", Action::Reserve},
    {"segment_free", Action::Release},
    {"segment_unmap", Action::Release},
    {"oom", Action::OutOfMemory},
}};

constexpr std::int64_t kMostDevices = 128;  // PyTorch's device index is a signed byte

Value required(Pickle& pickle, Value dict, std::string_view key) {
  const Value value = pickle.find(dict, key);
  if (value.is_none()) throw Error("it lacks the '{}' that a memory snapshot has", key);
  return value;
}

std::int64_t integer_or(Pickle& pickle, Value dict, std::string_view key, std::int64_t absent) {
  const Value value = pickle.find(dict, key);
  return value.is_none() ? absent : pickle.integer(value);
}

std::int64_t integer_up_to(Pickle& pickle, Value dict, std::string_view key, std::int64_t most) {
  const std::int64_t number = pickle.integer(required(pickle, dict, key));
  if (number < 0 || number > most) throw Error("it has an impossible '{}' of {}", key, number);
  return number;
}

Bytes size_at(Pickle& pickle, Value dict, std::string_view key) {
  return integer_up_to(pickle, dict, key, kLargestTensor);
}

bool names_private_pool(Pickle& pickle, Value dict, std::string_view key) {
  return std::ranges::any_of(pickle.list(pickle.find(dict, key)),
                             [&](Value part) { return pickle.integer(part) != 0; });
}

void read_segment(Pickle& pickle, Value segment, SnapshotRecord::Device& device) {
  device.reserved += size_at(pickle, segment, "total_size");
  if (device.reserved > kLargestTotal) throw Error("its segments add up to exabytes");
  device.expandable |= integer_or(pickle, segment, "is_expandable", 0) != 0;
  const std::int64_t stream = integer_or(pickle, segment, "stream", 0);
  // Blocks tile their segment, and older versions give them no address.
  std::int64_t address = integer_up_to(pickle, segment, "address", kLargestTotal);
  if (names_private_pool(pickle, segment, "segment_pool_id"))
    device.private_segments[address] = size_at(pickle, segment, "total_size");
  for (const Value block : pickle.list(required(pickle, segment, "blocks"))) {
    const Bytes size = size_at(pickle, block, "size");
    const std::string_view state = pickle.text(required(pickle, block, "state"));
    if (state != "inactive") {
      const bool rounded_only = pickle.find(block, "requested_size").is_none();
      // Older versions keep the stack in a list of the block's tenants.
      const std::span<const Value> tenants = pickle.list(pickle.find(block, "history"));
      device.blocks.push_back(
          {.action = state == "active_allocated" ? Action::Alloc : Action::FreeRequested,
           .address = address,
           .size = rounded_only ? size : size_at(pickle, block, "requested_size"),
           .stream = stream,
           .frames = pickle.find(tenants.empty() ? block : tenants.front(), "frames")});
    }
    address += size;
    if (address > kLargestTotal) throw Error("its blocks add up to exabytes");
  }
}

void read_entry(Pickle& pickle, Value entry, SnapshotRecord::Device& device) {
  const std::string_view name = pickle.text(required(pickle, entry, "action"));
  const auto known = std::ranges::find(kActions, name, &decltype(kActions)::value_type::first);
  if (known == kActions.end()) return;
  device.expandable |= name == "segment_map";
  const bool failed = known->second == Action::OutOfMemory;
  device.history.push_back({.action = known->second,
                            .address = failed ? 0 : pickle.integer(required(pickle, entry, "addr")),
                            .size = size_at(pickle, entry, "size"),
                            .device_free = failed ? size_at(pickle, entry, "device_free") : 0,
                            .stream = integer_or(pickle, entry, "stream", 0),
                            .frames = pickle.find(entry, "frames"),
                            .in_private_pool = known->second == Action::Release &&
                                               names_private_pool(pickle, entry, "pool_id")});
}

}  // namespace

SnapshotRecord read_record(Pickle& pickle) {
  SnapshotRecord record;
  // torch.cuda.memory_snapshot() returns the segments alone.
  const bool bare = pickle.root().kind == Pickle::Kind::List;
  const Value root = bare ? Value{} : pickle.root();
  for (const Value segment :
       pickle.list(bare ? pickle.root() : required(pickle, root, "segments"))) {
    const auto index = static_cast<int>(integer_up_to(pickle, segment, "device", kMostDevices));
    read_segment(pickle, segment, record.devices[index]);
  }

  int index = 0;
  for (const Value history : pickle.list(pickle.find(root, "device_traces"))) {
    if (index > kMostDevices) throw Error("it has over {} devices", kMostDevices);
    for (const Value entry : pickle.list(history)) read_entry(pickle, entry, record.devices[index]);
    ++index;
  }
  std::erase_if(record.devices, [](const auto& numbered) {
    return numbered.second.reserved == 0 && numbered.second.history.empty();
  });
  for (auto& [number, device] : record.devices)
    device.private_at_start = mark_private_pools(device);

  const Value settings = pickle.find(root, "allocator_settings");
  for (const char* variable : {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"}) {
    const Value conf = pickle.find(settings, variable);
    if (!conf.is_none()) record.alloc_conf = pickle.text(conf);
  }
  return record;
}

bool same_stack(Pickle& pickle, Value a, Value b) {
  const auto same_frame = [&](Value x, Value y) {
    const auto same_text = [&](std::string_view key) {
      return pickle.text(required(pickle, x, key)) == pickle.text(required(pickle, y, key));
    };
    return x == y || (pickle.find(x, "line") == pickle.find(y, "line") && same_text("name") &&
                      same_text("filename"));
  };
  const std::span<const Value> first = pickle.list(a);
  return !first.empty() && std::ranges::equal(first, pickle.list(b), same_frame);
}

}  // namespace dryfit
