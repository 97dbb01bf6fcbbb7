#include <algorithm>

#include "sim/ops.h"
#include "training/loop.h"

namespace dryfit::training {
namespace {

using namespace sim;
using Kept = Evaluation::Kept;

// Predictions pile up on the device: each batch's are joined to the rest, in a new tensor.
class Pile {
 public:
  // Makes it as long as `batches` of these predictions.
  void grow(const std::vector<Tensor>& predictions, std::int64_t batches) {
    std::vector<Tensor> joined;
    for (const Tensor& part : predictions) {
      const Shape shape = part.shape().with(0, checked_mul(part.size(0), batches));
      joined.push_back(batches == 1 ? part : empty("evaluation predictions", shape, part.dtype()));
    }
    tensors_ = std::move(joined);
  }

 private:
  std::vector<Tensor> tensors_;
};

std::vector<Tensor> predict(Objective& objective, const models::Batch& batch, Kept kept) {
  if (kept == Kept::Loss) {
    objective.prepare_to_evaluate(batch);
    objective.loss(batch);
    return {};
  }
  std::vector<Tensor> predictions = forward(objective.policy(), batch).logits;
  if (kept == Kept::Argmax) {
    const Tensor& logits = predictions.front();
    predictions = {compute("argmax", logits.shape().with(-1, 1), DType::Int64, {&logits})};
  }
  const std::int64_t ranks = objective.policy().job().parallel.ranks;
  if (ranks == 1) return predictions;
  std::vector<Tensor> gathered;
  gathered.reserve(predictions.size());
  for (const Tensor& part : predictions) {
    gathered.push_back(
        empty("gathered predictions", part.shape().with(0, part.size(0) * ranks), part.dtype()));
  }
  return gathered;
}

}  // namespace

Bytes evaluate(Objective& objective, const Evaluation& evaluation) {
  const Scoped phase(state().phase, Phase::Evaluation);
  const Scoped training(state().training, false);
  const auto label = labelled(Category::Logits);
  const auto recording = no_grad();

  // The first two batches and the last two are run. Between them only the pile grows, by leaps.
  constexpr std::int64_t kLeaps = 64;
  const std::int64_t piled = evaluation.flush_every > 0
                                 ? std::min(evaluation.flush_every, evaluation.batches)
                                 : evaluation.batches;
  const std::int64_t leap = ceil_div(piled, kLeaps);
  Pile pile;
  models::Batch batch;
  std::vector<Tensor> predictions;
  for (std::int64_t done = 1; done <= piled;
       done = done < 2 ? 2 : std::max(done + 1, std::min(done + leap, piled - 2))) {
    if (done <= 2 || done >= piled - 1) {
      batch = objective.make_batch(evaluation.batch);
      predictions = predict(objective, batch, evaluation.kept);
    }
    if (evaluation.kept == Kept::Loss && done == 2) break;
    pile.grow(predictions, done);
  }

  Bytes each = 0;
  for (const Tensor& part : predictions)
    each += part.numel() * size_of(part.dtype() == DType::BFloat16 ? DType::Float32 : part.dtype());
  if (!evaluation.to_host) return 0;
  // Pieces are joined on the host as well, so the whole exists twice for a moment.
  return checked_mul(each, evaluation.batches * (piled < evaluation.batches ? 2 : 1));
}

}  // namespace dryfit::training
