#pragma once

#include <cstddef>

#include "abi.h"

namespace dryfit::vgpu {

// The card being imitated, as run/environment.cpp describes it in the environment.
struct Card {
  const char* name;
  std::size_t capacity;
  std::size_t outside;  // taken before PyTorch asks for anything
  int capability;       // 8.6 is 86
  int multiprocessors;
};

// Nothing is timed here, but cost models divide by these. They are an A100's.
inline constexpr int kNominalMegahertz = 1410;
inline constexpr int kNominalBusWidth = 5120;

const Card& card();

// Read apart from the card: imports ask for it, and a process may choose its card after those.
int card_count();

int visible_devices();

// This thread's, as cudaSetDevice left it.
int& current_device();

// A visible device's place among all in the machine, which is how NVML numbers them.
int physical_index(int device);

// The value of a device_attr; 0 for one that no caller depends on.
int card_attribute(int attribute);

// Fills a cudaDeviceProp.
void describe_card(void* properties, int device, const PropLayout& layout);

// Fills a cudaFuncAttributes for a kernel that every launch shape suits.
void describe_kernel(void* attributes);

}  // namespace dryfit::vgpu
