#include "training/loop.h"

#include <algorithm>
#include <stdexcept>

#include "job/releases.h"
#include "sim/recording.h"
#include "trace/cycles.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Batch;
using models::Output;

// The second step is the first to find the optimizer's state in place, and the second micro-batch
// the first to find gradients. Those after them are the same, and are left to the trace's cycles.
// A frozen model under ZeRO-3 takes a pass or two more to settle on what it keeps gathered.
constexpr int kDistinctSteps = 2;
constexpr int kMostSteps = 5;
constexpr std::int64_t kDistinctMicroBatches = 2;

struct Loop {
  std::function<void()> begin_step = [] {};
  std::function<void(std::size_t place)> run_micro_batch;
  bool zeroes_after_step = true;
};

[[noreturn]] void throw_unsteady() {
  throw std::logic_error("internal error: the simulated loop did not reach a steady state");
}

FirstPass run_micro_batches(Objective& objective, const Loop& loop) {
  const Job& job = objective.policy().job();
  Engine& engine = objective.policy().engine;
  const auto run = [&](std::size_t place) {
    objective.prepare_to_train(place);
    loop.run_micro_batch(place);
  };
  Trace& trace = state().trace;
  const std::int64_t last_apart = engine.passes_are_alike() ? 0 : 1;
  const std::int64_t middle = job.accumulation - 1 - last_apart;
  engine.last_micro_batch = job.accumulation == 1;
  objective.prepare_to_train(0);
  const std::size_t first_operator = trace.operators.size();
  loop.run_micro_batch(0);
  const FirstPass first = {first_operator, trace.operators.size(), state().offloaded,
                           state().pinned};
  for (std::int64_t done = 1; done <= middle; ++done) {
    const std::size_t start = trace.events.size();
    run(1);
    if (close_cycle(trace, start, middle - done, 0)) break;
    if (done == kMostSteps) throw_unsteady();
  }
  engine.last_micro_batch = true;
  if (last_apart > 0 && job.accumulation > 1) run(1);
  return first;
}

Trained run_steps(Objective& objective, const Loop& loop) {
  const Job& job = objective.policy().job();
  Engine& engine = objective.policy().engine;
  Simulation& simulation = state();
  Trace& trace = simulation.trace;
  FirstPass first;
  for (std::uint16_t step = 1;; ++step) {
    simulation.step = step;
    simulation.phase = Phase::Forward;
    const std::size_t start = trace.events.size();
    const bool was_recording = engine.is_recording();
    loop.begin_step();
    const FirstPass pass = run_micro_batches(objective, loop);
    if (step == 1) first = pass;
    engine.step();
    if (loop.zeroes_after_step) engine.zero_grad();
    // A pass before training may have put ZeRO-3's record off by a step.
    const bool is_late = step == kDistinctSteps && !was_recording && engine.is_recording();
    if (step < kDistinctSteps || is_late) continue;
    if (close_cycle(trace, start, std::numeric_limits<std::int64_t>::max(), 1)) break;
    if (step == kMostSteps) throw_unsteady();
  }
  const Bytes predictions = job.evaluation ? evaluate(objective, *job.evaluation) : 0;
  return {trace.events.size(), predictions, first};
}

// The batches of a step that are not simulated one by one, in a bounded number of pieces that land
// in the same pool of the allocator as theirs would.
std::vector<Tensor> fetch_further_batches(const Job& job, const Batch& like, std::int64_t count) {
  constexpr std::int64_t kMostPieces = 64;
  const Scoped site(state().site, {0, Category::Inputs});
  const Bytes each = round_up(like.inputs.numel() * size_of(like.inputs.dtype()), 512);
  const bool of_tokens = static_cast<bool>(like.attention_mask);
  std::int64_t left = count * (!of_tokens ? 1 : predicts_tokens(job.task) ? 3 : 2);
  const std::int64_t per_piece =
      std::max({kMiB / each, ceil_div(left, kMostPieces), std::int64_t{1}});
  std::vector<Tensor> pieces;
  for (; left > 0; left -= per_piece) {
    pieces.push_back(empty("later batches", Shape{std::min(left, per_piece), each}, DType::UInt8));
  }
  return pieces;
}

Trained run_trainer(Objective& objective, Repeats repeats) {
  const Runner policy = objective.policy();
  const Job& job = policy.job();
  const std::int64_t distinct = std::min(job.accumulation, kDistinctMicroBatches);
  const bool prefetches = job.transformers >= transformers_since::kPrefetchesAccumulation;
  const std::int64_t columns = job.task == Task::Embedding ? job.contrastive.columns : 1;
  std::vector<Batch> batches;
  std::vector<Tensor> further;
  Repeated passes;
  bool tunes_kernels = policy.model.parts.hooks.tunes_at_first;

  // All of a step's batches are moved to the device first, while the last step's are still there.
  const auto fetch = [&] {
    std::vector<Batch> next(distinct);
    for (Batch& batch : next) batch = objective.make_batch(job.batch);
    further = fetch_further_batches(
        job, next[0], (prefetches ? job.accumulation : distinct) * columns - distinct);
    batches = std::move(next);
  };
  const auto run = [&](std::size_t i) {
    const bool is_alike = repeats == Repeats::Copied && policy.engine.passes_are_alike() &&
                          !std::exchange(tunes_kernels, false);
    passes.run(is_alike, [&] { objective.train_on(batches[i]); });
  };
  return run_steps(objective, {fetch, run});
}

// Lightning drops the last step's gradients only when the next forward pass is done.
Trained run_lightning(Objective& objective) {
  const Job& job = objective.policy().job();
  Engine& engine = objective.policy().engine;
  const auto run = [&](std::size_t place) {
    const Batch batch = objective.make_batch(job.batch);
    const Tensor loss = objective.loss(batch);
    if (place == 0) engine.zero_grad();
    backward_from(engine, loss);
  };
  return run_steps(objective, {.run_micro_batch = run, .zeroes_after_step = false});
}

Trained run_plain_loop(Objective& objective) {
  const Job& job = objective.policy().job();
  Engine& engine = objective.policy().engine;
  Batch batch;
  Output output;
  Tensor loss;
  const auto run = [&](std::size_t /*place*/) {
    batch = objective.make_batch(job.batch);
    if (job.keep_outputs != KeepOutputs::No) output = forward(objective.policy(), batch);
    loss = job.keep_outputs == KeepOutputs::No ? objective.loss(batch) : output.loss;
    backward_from(engine, loss);
    if (job.keep_outputs == KeepOutputs::Backward) output = {};
  };
  return run_steps(objective, {.run_micro_batch = run});
}

}  // namespace

Trained train(Objective& objective, Repeats repeats) {
  const Job& job = objective.policy().job();
  if (job.uses_trainer()) return run_trainer(objective, repeats);
  return job.framework == Framework::Lightning ? run_lightning(objective)
                                               : run_plain_loop(objective);
}

}  // namespace dryfit::training
