#include <fmt/format.h>
#include <gtest/gtest.h>

#include "sim/autocast.h"
#include "sim/checkpoint.h"
#include "sim/ops.h"

namespace dryfit::sim {
namespace {

class Sim : public testing::Test {
 protected:
  // The events since the last call, without cuBLAS's workspaces.
  std::string events() {
    std::string text;
    for (; seen_ < simulation_.trace.events.size(); ++seen_) {
      const Event& event = simulation_.trace.events[seen_];
      const TensorLabel& tensor = simulation_.trace.tensors[event.tensor];
      if (tensor.category == Category::Workspaces) continue;
      text += fmt::format(" {}{}", event.kind == Event::Kind::Alloc ? '+' : '-', tensor.op);
    }
    return text.empty() ? text : text.substr(1);
  }

  Tensor leaf(const Shape& shape = {4, 8}) {
    Tensor tensor = empty("leaf", shape, DType::Float32);
    require_grad(tensor);
    events();
    return tensor;
  }

 private:
  Simulation simulation_{{.torch = {2, 16}}};
  std::size_t seen_ = 0;
};

TEST_F(Sim, AViewKeepsItsStorageAlive) {
  Tensor x = empty("x", Shape{4, 8}, DType::Float32);
  Tensor view = transpose(x, 0, 1);
  x.reset();
  EXPECT_EQ(events(), "+x");
  view.reset();
  EXPECT_EQ(events(), "-x");
}

TEST_F(Sim, ReshapeCopiesOnlyWhereStridesForbidAView) {
  const Tensor x = empty("x", Shape{4, 8}, DType::Float32);
  reshape(x, {32});
  EXPECT_EQ(events(), "+x");
  reshape(transpose(x, 0, 1), {32});
  EXPECT_EQ(events(), "+reshape -reshape");
}

TEST_F(Sim, AnOperatorSavesItsInputOnlyWhileRecording) {
  const Tensor x = leaf();
  const Tensor recorded = silu(gelu(x));
  EXPECT_EQ(events(), "+gelu +silu");
  const auto recording = no_grad();
  const Tensor unrecorded = silu(gelu(x));
  EXPECT_EQ(events(), "+gelu +silu -gelu");
}

TEST_F(Sim, BackwardFreesWhatWasSavedAndAddsLaterGradientsInPlace) {
  const Tensor x = leaf();
  const Tensor grad = empty_like("seed", x);
  const Tensor result = silu(gelu(x));
  backward(result, grad);
  EXPECT_EQ(events(), "+seed +gelu +silu +grad -gelu +grad -grad");
  backward(gelu(x), grad);
  EXPECT_EQ(events(), "+gelu +grad -grad -gelu");
}

TEST_F(Sim, ACheckpointRerunsOnlyAsFarAsItsLastSavedTensor) {
  const Tensor x = leaf();
  const Tensor result =
      checkpoint([](const Tensors& in) { return Tensors{silu(gelu(in[0]))}; }, {x})[0];
  EXPECT_EQ(events(), "+gelu +silu -gelu");
  backward(result, x);
  EXPECT_EQ(events(), "+gelu +grad -gelu +grad -grad");
}

TEST_F(Sim, AReentrantCheckpointRerunsItsWholeBlock) {
  const Tensor x = leaf();
  const Tensor result =
      reentrant_checkpoint([](const Tensors& in) { return Tensors{silu(gelu(in[0]))}; }, {x})[0];
  EXPECT_EQ(events(), "+gelu +silu -gelu");
  backward(result, x);
  EXPECT_EQ(events(), "+gelu +silu +grad -gelu +grad -grad -silu");
}

TEST_F(Sim, AutocastCachesTheCopyOfATrainedWeightButNotOfAFrozenOne) {
  const Tensor frozen = empty("frozen", Shape{8, 8}, DType::Float32);
  const Tensor x = empty("x", Shape{4, 8}, DType::BFloat16);
  const Tensor trained = leaf({8, 8});
  {
    const Autocast autocast(DType::BFloat16);
    linear(x, frozen);
    EXPECT_EQ(events(), "+cast +linear -cast -linear");
    linear(x, trained);
    linear(x, trained);
    EXPECT_EQ(events(), "+cast +linear -linear +linear -linear");
  }
  EXPECT_EQ(events(), "-cast");
}

}  // namespace
}  // namespace dryfit::sim
