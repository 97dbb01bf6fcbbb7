#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/bytes.h"

namespace dryfit {

struct ByteRange {
  Bytes low = 0;
  Bytes typical = 0;
  Bytes high = 0;
};

// An NVIDIA card.
struct Device {
  std::string id;      // "a100-40gb"
  std::string name;    // "A100 40GB"
  Bytes capacity = 0;  // total memory as PyTorch reports it
  int capability = 0;  // compute capability 8.6 is 86
  int multiprocessors = 0;
  ByteRange outside;    // one process's memory outside PyTorch: the CUDA context and libraries
  bool common = false;  // offered when the user names no card
};

struct Hardware {
  Device device;
  int count = 1;
};

// In order of capacity.
const std::vector<Device>& device_catalog();

// "[Nx]NAME" or "[Nx]SIZE". Throws Error, with the nearest name for one that is unknown.
Hardware parse_hardware(std::string_view text);

}  // namespace dryfit
