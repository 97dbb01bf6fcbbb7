#pragma once

// The rows of data/devices.json. docs/models.md gives the sources of their figures.

#include "job/device.h"

namespace dryfit {

struct Card {
  Device device;
  Bytes sold_as = 0;
  std::vector<std::string> names;  // lower case, without separators or the size
  bool default_size = false;       // its names mean this card, although a smaller one has them too
  std::vector<Bytes> capacities;   // under every driver seen; the device's is the lowest
  int cores = 1;  // a TPU slice is named by its cores, of which a chip may have two
};

// In order of capacity.
const std::vector<Card>& cards();

// An Ampere card sold as that size.
Device card_sold_as(Bytes size);

}  // namespace dryfit
