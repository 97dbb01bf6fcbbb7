// sentence-transformers' MultipleNegativesRankingLoss, or with a mini-batch its cached form.

#include <algorithm>

#include "sim/ops.h"
#include "training/objectives/objective.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Batch;

// The second mini-batch is the first to find gradients, and those after it are the same.
constexpr std::int64_t kDistinctMiniBatches = 2;

// `rows` texts, each as long as those of `batch`. Their ids were counted with it.
Batch texts_like(const Batch& batch, std::int64_t rows) {
  const Tensor ids = placeholder(batch.inputs.shape().with(0, rows), DType::Int64);
  return {ids, ids, batch.labels};
}

Tensor normalised(const Tensor& x) { return x * rsqrt(mean_last(x)); }

Tensor ranking_loss(const Tensor& queries, const Tensor& documents, const Tensor& labels) {
  const InLoss scope;
  const Tensor rows = normalised(clone(queries));
  const Tensor columns = normalised(clone(documents));
  Tensor scores = linear(rows, columns);
  scores = scale(scores);
  const Tensor joined = cat(1, scores);
  return cross_entropy(joined, labels) +
         sum_over(reshape(gather(scores, labels, {1}), {1}), 0, scores.dtype());
}

// The first column goes through the model alone, and all the others together.
void run_plain(const Runner& runner, const Batch& batch) {
  const Job& job = runner.job();
  Engine& engine = runner.engine;
  Tensor loss;
  {
    const models::Output queries = forward(runner, batch);
    const models::Output documents =
        forward(runner, texts_like(batch, job.batch * (job.contrastive.columns - 1)));
    loss = ranking_loss(queries.logits.back(), documents.logits.back(), batch.labels);
  }
  backward_from(engine, loss);
}

// Everything is embedded with no graph, and the loss gives each embedding its gradient. Then one
// mini-batch at a time is embedded again, and takes that gradient back through the model.
void run_cached(const Runner& runner, const Batch& batch) {
  const Job& job = runner.job();
  Engine& engine = runner.engine;
  const std::int64_t texts = job.batch * job.contrastive.columns;
  const Batch mini = texts_like(batch, std::min(job.contrastive.mini_batch, job.batch));
  const auto embed = [&] { return forward(runner, mini).logits.back(); };

  Tensor gradients;
  {
    const auto label = labelled(Category::Logits);
    Tensor embeddings;
    {
      const auto recording = no_grad();
      const auto repeated = standing_for(texts, mini.inputs.size(0));
      const Tensor first = embed();
      embeddings = empty("embeddings", first.shape().with(0, texts), first.dtype());
    }
    require_grad(embeddings);
    const Tensor all = cat(0, embeddings);
    const Tensor loss = ranking_loss(slice(all, 0, mini.inputs.size(0)),
                                     slice(all, 0, texts - job.batch), batch.labels);
    backward(loss, empty_like("grad", loss));
    gradients = grad_of(embeddings);
  }

  const Scoped phase(state().phase, Phase::Backward);
  const auto repeated = standing_for(texts, kDistinctMiniBatches * mini.inputs.size(0));
  const bool last_micro_batch = engine.last_micro_batch;
  Tensor embeddings;  // the last mini-batch's graph lives until the next one's is built
  for (std::int64_t i = 1; i <= kDistinctMiniBatches; ++i) {
    engine.last_micro_batch =
        last_micro_batch && (i == kDistinctMiniBatches || job.parallel.as<Fsdp>() != nullptr);
    embeddings = embed();
    backward_from(engine, sum_over(reshape(embeddings, {embeddings.numel()}), 0, DType::Float32));
  }
}

class InBatchNegatives final : public Objective {
 public:
  using Objective::Objective;

  // Evaluation embeds its texts, and their loss is small.
  Tensor loss(const Batch& batch) override { return forward(policy(), batch).loss; }
  void train_on(const Batch& batch) override {
    job_.contrastive.mini_batch > 0 ? run_cached(policy(), batch) : run_plain(policy(), batch);
  }
};

}  // namespace

std::unique_ptr<Objective> make_contrastive(models::Model& model) {
  return std::make_unique<InBatchNegatives>(model);
}

}  // namespace dryfit::training
