#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "sim/alike_rounds.h"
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

TEST_F(Sim, ACheckpointDoesNotKeepWhatOnlyADeadBranchSaved) {
  const Tensor x = leaf();
  const Block block = [](const Tensors& in) {
    tanh(in[0]);  // which saves its result
    return Tensors{gelu(silu(in[0]))};
  };
  const Tensor y = checkpoint(block, {x}).front();
  const Tensor grad = empty_like("seed", y);
  events();
  backward(y, grad);
  EXPECT_THAT(events(), testing::StartsWith("+tanh -tanh +silu"));
}

TEST_F(Sim, RoundsThatAreLeftOutStillTakeMemory) {
  Tensors kept;
  Tensor carried;
  std::vector<std::int64_t> indices;
  run_alike_rounds(9, [&](std::int64_t index, std::int64_t /*stands_for*/) {
    indices.push_back(index);
    carried = empty("c", Shape{4}, DType::Float32);
    kept.push_back(empty("k", Shape{4}, DType::Float32));
  });
  EXPECT_THAT(indices, testing::ElementsAre(0, 1, 2, 3, 6, 7, 8));
  EXPECT_EQ(events(), "+c +k +c -c +k +c -c +k +c -c +k +k +k +c -c +k +c -c +k +c -c +k");
  kept.clear();
  EXPECT_EQ(events(), "-k -k -k -k -k -k -k -k -k");
}

TEST_F(Sim, RoundsThatGrowAreAllRun) {
  std::int64_t rounds = 0;
  run_alike_rounds(20, [&](std::int64_t index, std::int64_t /*stands_for*/) {
    ++rounds;
    empty("grown", Shape{index + 1}, DType::Float32);
  });
  EXPECT_EQ(rounds, 20);
}

TEST(Simulation, AGraphThatHoldsItselfEndsWithIt) {
  std::weak_ptr<Tensor> witness;
  {
    const Simulation simulation({});
    const Tensor x = empty("x", Shape{4}, DType::Float32);
    require_grad(x);
    auto stored = std::make_shared<Tensor>();
    witness = stored;
    checkpoint([stored](const Tensors& in) { return Tensors{*stored = silu(in[0])}; }, {x});
    stored.reset();
    ASSERT_FALSE(witness.expired());
  }
  EXPECT_TRUE(witness.expired());
}

}  // namespace
}  // namespace dryfit::sim
