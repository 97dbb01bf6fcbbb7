#include "memory/fusion.h"

#include <gtest/gtest.h>

#include "memory/replay.h"
#include "sim/ops.h"
#include "sim/simulation.h"

namespace dryfit {
namespace {

Bytes padded(Shape shape) {
  Trace trace;
  trace.tensors.push_back({.shape = shape, .dtype = DType::Float32});
  pad_to_tiles(trace);
  return trace.tensors.front().bytes / 4;
}

TEST(Tiles, ATensorTakesTheLayoutThatWastesLeast) {
  EXPECT_EQ(padded({1024, 4096}), 1024 * 4096);
  EXPECT_EQ(padded({4096, 4}), 4 * 4096);
  EXPECT_EQ(padded({100, 100}), 104 * 128);
  EXPECT_EQ(padded({5}), 128);
}

TEST(Fusion, ElementwiseResultsBetweenProductsAreNotStored) {
  constexpr Bytes kMatrix = 4 * kMiB;
  sim::Simulation simulation({});
  simulation.site.category = Category::Activations;
  {
    const sim::Tensor weight = sim::empty("weight", Shape{1, 1, 1024, 1024}, DType::Float32);
    const sim::Tensor product = sim::matmul(weight, weight);
    const sim::Tensor once = sim::silu(product);
    const sim::Tensor twice = sim::silu(once);
    const sim::Tensor result = sim::matmul(twice, weight);
  }
  EXPECT_GE(pack(simulation.trace).peak_allocated, 5 * kMatrix);
  fuse(simulation.trace);
  EXPECT_LE(pack(simulation.trace).peak_allocated, 3 * kMatrix);
}

}  // namespace
}  // namespace dryfit
