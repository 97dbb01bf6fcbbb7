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
  int count;  // in this machine; only the first may be used
};

const Card& card();

int visible_devices();

// The value of a device_attr; 0 for one that no caller depends on.
int card_attribute(int attribute);

// Fills a cudaDeviceProp.
void describe_card(void* properties, const PropLayout& layout);

// Fills a cudaFuncAttributes for a kernel that every launch shape suits.
void describe_kernel(void* attributes);

}  // namespace dryfit::vgpu
