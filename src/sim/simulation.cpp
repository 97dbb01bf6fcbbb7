#include "sim/simulation.h"

#include <algorithm>

#include "sim/autograd.h"

namespace dryfit::sim {

Simulation::~Simulation() {
  // The trace may have been taken, so no storage is freed from here on.
  for (int& holders : holders_) ++holders;
  release_cycles();
}

void Simulation::multiply(std::span<const TensorId> originals, std::int64_t times) {
  constexpr std::int64_t kMostCopies = 4096;
  const std::int64_t count = std::min(times, kMostCopies);
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t joined = times / count + (i < times % count ? 1 : 0);
    for (const TensorId original : originals) {
      const TensorLabel label = trace.tensors[original];
      const Scoped alike(site, {label.module, label.category});
      const Shape shape = joined == 1 ? label.shape : Shape{joined, label.shape.numel()};
      copies_[original].push_back(allocate(label.op, shape, label.dtype));
    }
  }
}

void Simulation::release_copies(TensorId original) {
  const auto entry = copies_.extract(original);
  if (entry.empty()) return;
  for (const TensorId copy : entry.mapped()) release(copy);
}

}  // namespace dryfit::sim
