#include "training/loop.h"

#include "core/error.h"
#include "job/releases.h"
#include "sim/autocast.h"
#include "sim/ops.h"
#include "sim/recording.h"
#include "trace/cycles.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Batch;
using models::Model;
using models::Output;

// The second step is the first to find the optimizer's state in place, and the second micro-batch
// the first to find gradients. Those after them are the same, and are left to the trace's cycles.
constexpr int kDistinctSteps = 2;
constexpr std::int64_t kDistinctMicroBatches = 2;

template <typename Begin, typename MicroBatch>
void run_steps(const Job& job, Updater& updater, Begin begin_step, MicroBatch run_micro_batch) {
  Simulation& simulation = state();
  Trace& trace = simulation.trace;
  std::size_t step_start = 0;
  for (simulation.step = 1; simulation.step <= kDistinctSteps; ++simulation.step) {
    simulation.phase = Phase::Forward;
    step_start = trace.events.size();
    begin_step();
    run_micro_batch(0);
    if (job.accumulation > 1) {
      const std::size_t start = trace.events.size();
      run_micro_batch(1);
      close_cycle(trace, start, job.accumulation - kDistinctMicroBatches, 0);
    }
    updater.step();
  }
  close_cycle(trace, step_start, std::numeric_limits<std::int64_t>::max(), 1);
}

Batch fetch_batch(const Job& job) {
  const Scoped site(state().site, {0, Category::Inputs});
  const Shape tokens = {job.batch, job.length};
  const Tensor ids = empty("input ids", tokens, DType::Int64);
  const Tensor mask = empty("attention mask", tokens, DType::Int64);
  return {ids, mask,
          empty("labels", job.task == Task::CausalLm ? tokens : Shape{job.batch}, DType::Int64)};
}

// The batches of a step that are not simulated one by one, in a bounded number of pieces that land
// in the same pool of the allocator as theirs would.
std::vector<Tensor> fetch_further_batches(const Job& job, std::int64_t count) {
  constexpr std::int64_t kMostPieces = 64;
  const Scoped site(state().site, {0, Category::Inputs});
  const Bytes each = round_up(job.batch * job.length * size_of(DType::Int64), 512);
  std::int64_t left = count * (job.task == Task::CausalLm ? 3 : 2);
  const std::int64_t per_piece =
      std::max({kMiB / each, ceil_div(left, kMostPieces), std::int64_t{1}});
  std::vector<Tensor> pieces;
  for (; left > 0; left -= per_piece) {
    pieces.push_back(empty("later batches", Shape{std::min(left, per_piece), each}, DType::UInt8));
  }
  return pieces;
}

Output forward(const Model& model, const Batch& batch) {
  const Autocast autocast(model.parts.job.autocast);
  return model.forward(batch);
}

void backward_from(const Tensor& loss) {
  if (!loss.requires_grad()) {
    throw Error("no trainable parameter reaches the loss. Check the modules that you named.");
  }
  const Scoped phase(state().phase, Phase::Backward);
  const Scoped site(state().site, {0, Category::Temporaries});
  backward(loss, empty_like("grad", loss));
}

// Under autocast, Accelerate hands the Trainer fp32 copies of every 16-bit output.
void convert_to_fp32(const Job& job, const Output& output) {
  const Scoped phase(state().phase, Phase::Loss);
  const Scoped site(state().site, {0, Category::Logits});
  std::vector<Tensor> copies;
  for (const Tensor& logits : output.logits) copies.push_back(to(logits, DType::Float32));
  if (job.transformers >= transformers_since::kCacheObjectInOutput) return;
  state().site.category = Category::KvCache;
  for (const Tensor& cached : output.cache.tensors) copies.push_back(to(cached, DType::Float32));
}

Tensor compute_loss(const Model& model, const Batch& batch) {
  const Output output = forward(model, batch);
  if (model.parts.job.autocast) convert_to_fp32(model.parts.job, output);
  return output.loss;
}

void run_trainer(const Model& model, Updater& updater, Repeats repeats) {
  const Job& job = model.parts.job;
  const std::int64_t distinct = std::min(job.accumulation, kDistinctMicroBatches);
  const bool prefetches = job.transformers >= transformers_since::kPrefetchesAccumulation;
  std::vector<Batch> batches;
  std::vector<Tensor> further;
  // All of a step's batches are moved to the device first, while the last step's are still there.
  const auto fetch = [&] {
    std::vector<Batch> next(distinct);
    for (Batch& batch : next) batch = fetch_batch(job);
    further = fetch_further_batches(job, prefetches ? job.accumulation - distinct : 0);
    batches = std::move(next);
  };
  state().empty_cache();  // Accelerator.free_memory
  std::optional<Recording> first;
  run_steps(job, updater, fetch, [&](std::size_t i) {
    const auto pass = [&] { backward_from(compute_loss(model, batches[i])); };
    if (repeats == Repeats::Simulated) return pass();
    if (first) return first->repeat();
    first.emplace(pass);
  });
}

void run_plain_loop(const Model& model, Updater& updater) {
  const Job& job = model.parts.job;
  Batch batch;
  Output output;
  Tensor loss;
  run_steps(
      job, updater, [] {},
      [&](std::size_t /*place*/) {
        batch = fetch_batch(job);
        output = forward(model, batch);
        loss = output.loss;
        if (job.keep_outputs == KeepOutputs::No) output = {};
        backward_from(loss);
        if (job.keep_outputs == KeepOutputs::Backward) output = {};
      });
}

}  // namespace

void train(const Model& model, Updater& updater, Repeats repeats) {
  model.parts.job.loop == Loop::Trainer ? run_trainer(model, updater, repeats)
                                        : run_plain_loop(model, updater);
}

}  // namespace dryfit::training
