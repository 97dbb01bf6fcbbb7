#include "training/optimizers.h"

#include "job/releases.h"
#include "sim/autograd.h"
#include "sim/ops.h"
#include "training/shards.h"

namespace dryfit::training {
namespace {

using namespace sim;
using Kind = models::Parameter::Kind;

// From bitsandbytes' optim/optimizer.py, in elements.
constexpr std::int64_t kSmallest8bitState = 4096;
constexpr std::int64_t kSmallestPagedState = 100'000;
constexpr std::int64_t kStatesPerScale = 256;

// A mean over the rows of a matrix, which is the kind of reduction that needs a buffer.
Tensor column_means(const Tensor& matrix) { return sum_to(matrix, {matrix.size(-1)}); }

}  // namespace

Updater::Updater(const Job& job, const std::vector<models::Parameter*>& parameters) : job_(job) {
  for (const models::Parameter* parameter : parameters) {
    if (!parameter->trainable) continue;
    watch_gradient(*parameter, entries_.size());
    entries_.push_back({parameter});
  }
}

void Updater::step() {
  Simulation& simulation = state();
  const Scoped phase(simulation.phase, Phase::Optimizer);
  const Scoped site(simulation.site, {0, Category::Temporaries});
  const auto recording = no_grad();
  if (job_.measures_grad_norm) measure_norm();

  // The Trainer puts what gets no weight decay in a group of its own.
  std::array<Group, 2> groups;
  for (Entry& entry : entries_) {
    if (!grad_of(entry.parameter->tensor)) continue;
    groups[job_.uses_trainer() && entry.parameter->kind == Kind::Vector].push_back(&entry);
  }
  for (const Group& group : groups) step_group(group);
}

void Updater::step_alone(const Node& leaf) {
  Entry& entry = entries_[leaf.arguments[0]];
  const Scoped site(state().site, {entry.parameter->module, Category::Temporaries});
  const auto recording = no_grad();
  step_group({&entry});
  grad_of(entry.parameter->tensor).reset();
}

void Updater::step_group(const Group& group) {
  if (job_.optimizer == Optimizer::Adafactor) return step_adafactor(group);
  for (Entry* entry : group) {
    start(*entry);
    in_place("optimizer step", entry->parameter->tensor, grad_of(entry->parameter->tensor));
  }
  if (job_.optimizer == Optimizer::AdamW) step_foreach(group);
}

void Updater::zero_grad() {
  const Scoped phase(state().phase, Phase::Optimizer);
  for (const Entry& entry : entries_) grad_of(entry.parameter->tensor).reset();
}

void Updater::measure_norm() const {
  std::vector<Tensor> norms;
  norms.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    const Tensor& grad = grad_of(entry.parameter->tensor);
    if (grad) norms.push_back(compute("grad norm", {}, grad.dtype(), {&grad}));
  }
}

void Updater::start(Entry& entry) {
  if (std::exchange(entry.started, true)) return;
  const Tensor& weight = entry.parameter->tensor;
  const Scoped site(state().site, {entry.parameter->module, Category::OptimizerState});
  switch (job_.optimizer) {
    case Optimizer::FusedAdamW:
      entry.state.push_back(empty("step count", Shape{}, DType::Float32));
      [[fallthrough]];
    case Optimizer::AdamW:
      entry.state.push_back(empty_like("first moment", weight));
      entry.state.push_back(empty_like("second moment", weight));
      break;
    case Optimizer::AdamW8bit:
    case Optimizer::PagedAdamW8bit:
    case Optimizer::PagedAdamW32bit:
      start_bitsandbytes(entry);
      break;
    case Optimizer::Adafactor:
      if (weight.shape().rank() == 1) {
        entry.state.push_back(empty_like("second moment", weight, DType::Float32));
      } else {
        entry.state.push_back(empty("row moments", weight.shape().with(-1, 1), DType::Float32));
        entry.state.push_back(empty("column moments", weight.shape().with(-2, 1), DType::Float32));
      }
      break;
    case Optimizer::Sgd:
      break;
  }
}

void Updater::start_bitsandbytes(Entry& entry) {
  const Shape& shape = entry.parameter->shape;
  const std::int64_t count = shape.numel();
  const bool spares_embeddings =
      job_.uses_trainer() && job_.transformers >= transformers_since::kFullEmbeddingState;
  const bool quantised = job_.optimizer != Optimizer::PagedAdamW32bit &&
                         count >= kSmallest8bitState &&
                         !(spares_embeddings && entry.parameter->kind == Kind::Table);
  const DType dtype = quantised ? DType::UInt8 : DType::Float32;
  const bool lacks_code_books = quantised && (code_books_.empty() || job_.steps_in_backward);
  for (int moment = 0; lacks_code_books && moment < 2; ++moment)
    code_books_.push_back(empty("code book", Shape{256}, DType::Float32));
  for (const char* name : {"first moment", "second moment"}) {
    if (job_.optimizer != Optimizer::AdamW8bit && count >= kSmallestPagedState) {
      paged_bytes_ += count * size_of(dtype);
    } else {
      entry.state.push_back(empty(name, shape, dtype));
    }
  }
  for (int moment = 0; quantised && moment < 2; ++moment) {
    entry.state.push_back(empty("scales", Shape{ceil_div(count, kStatesPerScale)}, DType::Float32));
  }
}

// The roots of all second moments of one dtype exist at once, and until those of the next do.
void Updater::step_foreach(const Group& group) {
  std::vector<Tensor> previous;
  for (const bool half : {true, false}) {
    std::vector<Tensor> roots;
    for (const Entry* entry : group) {
      const auto scope = inside(entry->parameter->module);
      if (is_half(entry->parameter->dtype) == half)
        roots.push_back(pointwise("sqrt", entry->state[1]));
    }
    previous = std::move(roots);
  }
}

// Transformers' Adafactor works on fp32 copies, in variables that last into the next iteration.
void Updater::step_adafactor(const Group& group) {
  Tensor grad;
  Tensor weight;
  Tensor update;
  for (Entry* entry : group) {
    const auto scope = inside(entry->parameter->module);
    grad.reset();
    grad = to(grad_of(entry->parameter->tensor), DType::Float32);
    start(*entry);
    weight.reset();
    weight = to(entry->parameter->tensor, DType::Float32);
    update = pointwise("add", pointwise("pow", grad));
    if (update.shape().rank() > 1) column_means(update);
    update = pointwise("update", grad);
    in_place("optimizer step", weight, pointwise("neg", update));
  }
}

}  // namespace dryfit::training
