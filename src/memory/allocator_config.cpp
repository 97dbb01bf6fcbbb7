#include "memory/allocator_config.h"

#include <algorithm>
#include <bit>
#include <string>
#include <vector>

#include "core/checked.h"
#include "core/error.h"
#include "core/text.h"

namespace dryfit {
namespace {

// Options that cannot change what the device holds. Garbage collection is among them because
// PyTorch runs it only under a per-process fraction below 1, which is refused.
constexpr std::array kHarmlessKeys = {
    "garbage_collection_threshold",   "graph_capture_record_stream_reuse",
    "pinned_free_catch_all",          "pinned_max_cached_size_mb",
    "pinned_max_round_threshold_mb",  "pinned_num_register_threads",
    "pinned_reserve_segment_size_mb", "pinned_use_background_threads",
    "pinned_use_cuda_host_register",  "pinned_use_hip_host_register",
    "release_lock_on_cudamalloc",     "release_lock_on_hipmalloc"};

constexpr std::array kOtherKeys = {"backend",
                                   "expandable_segments",
                                   "expandable_segments_reserve",
                                   "expandable_segments_reserve_by_class",
                                   "large_segment_size_mb",
                                   "max_non_split_rounding_mb",
                                   "max_split_size_mb",
                                   "per_process_memory_fraction",
                                   "roundup_power2_divisions",
                                   "throw_on_cudamalloc_oom"};

constexpr Bytes kSmallestLargeSegment = 11 * kMiB;

struct Option {
  std::string key;
  std::string value;
};

[[noreturn]] void reject(const Option& option, std::string_view expected) {
  throw Error("allocator option {} must be {}, not '{}'.", option.key, expected,
              printable(option.value));
}

[[noreturn]] void refuse(const Option& option, std::string_view next_step) {
  throw Error("allocator option {}:{} is not modelled. {}", option.key, printable(option.value),
              next_step);
}

void check_known(const std::string& key) {
  std::vector<std::string> keys(kOtherKeys.begin(), kOtherKeys.end());
  keys.insert(keys.end(), kHarmlessKeys.begin(), kHarmlessKeys.end());
  if (std::ranges::find(keys, key) == keys.end()) {
    throw Error("unknown allocator option '{}'. Did you mean {}?", printable(key),
                nearest(key, keys));
  }
}

// Commas part options, except inside a list's brackets.
std::vector<Option> split_options(std::string_view text) {
  std::string plain = to_lower(text);
  bool in_list = false;
  for (char& c : plain) {
    if (c == '[' || c == ']') in_list = c == '[';
    if (c == '\n') c = ' ';
    if (c == ',' && !in_list) c = '\n';
  }
  std::vector<Option> options;
  for (const std::string& piece : split(plain, "\n")) {
    const std::size_t colon = piece.find_first_of(":=");
    const std::string key(trim(piece.substr(0, colon)));
    check_known(key);
    if (colon == std::string::npos || piece[colon] != ':' || colon + 1 == piece.size()) {
      throw Error("allocator option {0} needs a colon and a value. Write {0}:VALUE.", key);
    }
    options.push_back({key, std::string(trim(piece.substr(colon + 1)))});
  }
  return options;
}

bool read_switch(const Option& option) {
  const std::optional<bool> value = parse_boolean(option.value);
  if (!value) reject(option, "True or False");
  return *value;
}

Bytes read_size(const Option& option, Bytes least) {
  const std::optional<std::int64_t> mib = parse_integer(option.value);
  if (!mib || *mib < least / kMiB) {
    reject(option, fmt::format("a whole number of MiB, at least {}", least / kMiB));
  }
  return std::min(*mib, kLargestTensor / kMiB * 2) * kMiB;
}

std::int64_t read_power_of_two(const Option& option, std::string_view text) {
  const std::optional<std::int64_t> value = parse_integer(text);
  if (!value || *value < 1 || !std::has_single_bit(static_cast<std::uint64_t>(*value))) {
    reject(option, "a power of two, or a list of them such as [256:1,512:2,>:4]");
  }
  return *value;
}

// In a list, each MiB:divisions pair sets one interval. The first also covers those below it, and
// ">" covers those above the pair before it. Intervals in between stay unrounded.
void read_divisions(const Option& option, std::array<std::int64_t, 16>& divisions) {
  const std::string_view text = option.value;
  if (!text.starts_with('[') || !text.ends_with(']')) {
    divisions.fill(read_power_of_two(option, text));
    return;
  }
  std::size_t interval = 0;
  bool first = true;
  for (const std::string& pair : split(text.substr(1, text.size() - 2), ",")) {
    const std::vector<std::string> sides = split(pair, ":");
    if (sides.size() != 2) reject(option, "a list of pairs such as [256:1,512:2,>:4]");
    const std::int64_t count = sides[1] == "0" ? 0 : read_power_of_two(option, sides[1]);
    if (sides[0] == ">") {
      std::fill(divisions.begin() + interval + 1, divisions.end(), count);
      continue;
    }
    const auto mib = static_cast<std::uint64_t>(read_power_of_two(option, sides[0]));
    interval = std::min<std::size_t>(std::countr_zero(mib), divisions.size() - 1);
    if (first) std::fill_n(divisions.begin(), interval, count);
    first = false;
    divisions[interval] = count;
  }
}

void apply(const Option& option, AllocatorConfig& config) {
  const std::string& key = option.key;
  if (key == "expandable_segments") {
    config.expandable_segments = read_switch(option);
  } else if (key == "max_split_size_mb") {
    config.max_split = read_size(option, config.large_segment);
  } else if (key == "max_non_split_rounding_mb") {
    config.max_non_split_rounding = read_size(option, config.large_segment);
  } else if (key == "roundup_power2_divisions") {
    read_divisions(option, config.roundup_divisions);
  } else if (key == "garbage_collection_threshold") {
    const double share = parse_number(option.value).value_or(0);
    if (share <= 0 || share >= 1) reject(option, "above 0 and below 1");
  } else if (key == "backend" && option.value != "native") {
    if (option.value != "cudamallocasync") reject(option, "native or cudaMallocAsync");
    refuse({key, "cudaMallocAsync"}, "The driver places its memory. Use backend:native.");
  } else if (key == "per_process_memory_fraction" && parse_number(option.value) != 1.0) {
    refuse(option, "Leave it out, and count the share it withholds in --outside_memory.");
  } else if (key.starts_with("expandable_segments_reserve") ||
             (key == "throw_on_cudamalloc_oom" && read_switch(option))) {
    refuse(option, "Leave it out.");
  }
}

}  // namespace

AllocatorConfig parse_allocator_config(std::string_view text) {
  const std::vector<Option> options = split_options(text);
  AllocatorConfig config;
  // Wherever it is written, the large segment's size bounds the other sizes.
  for (const Option& option : options) {
    if (option.key != "large_segment_size_mb") continue;
    config.large_segment = read_size(option, kSmallestLargeSegment);
    config.max_non_split_rounding = config.large_segment;
  }
  for (const Option& option : options) apply(option, config);
  return config;
}

}  // namespace dryfit
