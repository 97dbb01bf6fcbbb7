#include "training/fsdp_unit.h"

#include <algorithm>

#include "job/releases.h"
#include "sim/ops.h"
#include "sim/pinned.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Parameter;

constexpr StreamId kCopyInStream = 1;
constexpr StreamId kGatherStream = 2;
constexpr StreamId kReduceStream = 3;

bool is_quantised(const Parameter& parameter) {
  return parameter.kind == Parameter::Kind::Quantised;
}

// The derivative of a split, which has zeros for the pieces that were not used.
void join_gradients(Node& node) {
  const auto placed = on_stream(kGatherStream);
  const auto label = labelled(Category::Gradients);
  Tensors zeros;
  for (int i = 0; i < node.output_count; ++i) {
    const Node::Output& piece = node.outputs[i];
    if (piece.grad) {
      relabel(piece.grad, Category::Gradients);
    } else {
      zeros.push_back(empty("zero gradient", piece.shape, piece.dtype));
    }
  }
  node.input_grads[0] = empty("flat gradient", node.input(0).shape, node.input(0).dtype);
}

}  // namespace

FsdpUnit::FsdpUnit(const Job& job, const Fsdp& fsdp, Parameters parameters)
    : job_(job),
      fsdp_(fsdp),
      parameters_(std::move(parameters)),
      dtype_(gathered_dtype(*parameters_.front())) {
  Bytes bytes = 0;
  for (const Parameter* parameter : parameters_) {
    trainable_ |= parameter->trainable;
    const DType dtype = gathered_dtype(*parameter);
    bytes += size_of(dtype) * (fsdp.version == 1 ? stored_elements(*parameter, dtype)
                                                 : shard_elements(*parameter) * fsdp.shards);
  }
  elements_ = ceil_div(bytes / size_of(dtype_), fsdp.shards);
}

// Packed weights are stored as if they were of the model's dtype, so that they can be sharded.
DType FsdpUnit::gathered_dtype(const Parameter& parameter) const {
  return is_quantised(parameter) ? job_.dtype : fsdp_cast(job_).value_or(parameter.dtype);
}

DType FsdpUnit::shard_dtype(const Parameter& parameter) const {
  const bool spared =
      !fsdp_.upcasts || (fsdp_.version == 2 && job_.quantisation != Quantisation::None);
  const bool trains = fsdp_.version == 1 ? trainable_ : parameter.trainable;
  return fsdp_cast(job_) && job_.uses_trainer() && trains && !spared ? DType::Float32
                                                                     : parameter.dtype;
}

std::int64_t FsdpUnit::shard_elements(const Parameter& parameter) const {
  if (is_quantised(parameter))
    return ceil_div(stored_elements(parameter, job_.dtype), fsdp_.shards);
  return parameter.shape.with(0, ceil_div(parameter.shape[0], fsdp_.shards)).numel();
}

Tensor FsdpUnit::make_shard(std::int64_t elements, DType dtype) const {
  Tensor shard = flat_buffer("weight shard", Category::Weights, elements, dtype);
  return fsdp_.offload ? placeholder(shard.shape(), dtype) : shard;
}

void FsdpUnit::shard() { fsdp_.version == 1 ? shard_flat() : shard_each(); }

void FsdpUnit::shard_flat() {
  for (Parameter* parameter : parameters_) parameter->move_to_device();
  broadcast(parameters_);
  const DType dtype = parameters_.front()->dtype;
  const Tensor flat =
      flat_buffer("flat weights", Category::Weights, elements_ * fsdp_.shards, dtype);
  shards_.push_back(stand_in(make_shard(elements_, dtype)));
  shards_.back().trainable = trainable_;
  for (Parameter* parameter : parameters_)
    parameter->tensor =
        placeholder(parameter->tensor.shape(), is_quantised(*parameter) ? DType::UInt8 : dtype_);
}

void FsdpUnit::shard_each() {
  for (Parameter* parameter : parameters_) {
    const DType gathered = is_quantised(*parameter) ? DType::UInt8 : gathered_dtype(*parameter);
    const DType stored = shard_dtype(*parameter);
    const std::int64_t whole = parameter->tensor ? 0 : parameter->shape.numel();
    const Tensor loaded = flat_buffer("weight", Category::Weights, whole, stored);
    Parameter& shard =
        shards_.emplace_back(stand_in(make_shard(shard_elements(*parameter), stored)));
    shard.trainable = parameter->trainable;
    shard.kind = parameter->kind;
    parameter->tensor =
        placeholder(parameter->tensor ? parameter->tensor.shape() : parameter->shape, gathered);
    if (parameter->trainable && !is_quantised(*parameter)) watch_gradient(*parameter, 0);
  }
}

void FsdpUnit::upcast() {
  if (fsdp_.version != 1) return;
  Parameter& flat = shards_.front();
  const DType dtype = shard_dtype(*parameters_.front());
  if (dtype != flat.dtype)
    flat = stand_in(fsdp_.offload ? placeholder(flat.shape, dtype) : make_shard(elements_, dtype));
}

void FsdpUnit::add_shards_to(Parameters& list) {
  for (Parameter& shard : shards_) list.push_back(&shard);
}

Bytes FsdpUnit::offloaded() const {
  Bytes bytes = 0;
  for (const Parameter& shard : shards_) {
    // Shards and gradients are pinned, and FSDP1 has room for a gradient beside every shard. The
    // moments are pageable, and have the shard's dtype.
    const Bytes size = shard.shape.numel() * size_of(shard.dtype);
    bytes += (shard.trainable || fsdp_.version == 1 ? 2 : 1) * pinned_size(size);
    if (shard.trainable) bytes += host_state_bytes(job_) / 4 * size;
  }
  return fsdp_.offload ? bytes : 0;
}

// _get_param_all_gather_inputs copies only the shards that it has to cast or to fetch.
std::int64_t FsdpUnit::staged_elements() const {
  if (fsdp_.version == 1 || fsdp_.offload) return elements_;
  std::int64_t elements = 0;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (shards_[i].dtype != gathered_dtype(*parameters_[i])) elements += shards_[i].shape.numel();
  }
  return elements;
}

void FsdpUnit::start_gather() {
  if (buffer_ || !copies_.empty()) return;
  const bool casts = fsdp_cast(job_).has_value();
  const bool alone = fsdp_.shards == 1;
  if (casts || fsdp_.offload) {
    staged_ = flat_buffer("weight shard", Category::Communication, staged_elements(), dtype_,
                          kCopyInStream);
  }
  if (casts && fsdp_.offload && fsdp_.version == 1) {
    flat_buffer("shard from the host", Category::Communication, elements_, shards_.front().dtype,
                kCopyInStream);
  }
  buffer_ =
      flat_buffer("gathered weights", Category::Communication, alone ? 0 : elements_ * fsdp_.shards,
                  dtype_, fsdp_.version == 1 ? kGatherStream : kCopyInStream);
  if (fsdp_.version == 2 || (casts && !alone)) staged_.reset();
}

void FsdpUnit::finish_gather(Overlap& overlap, bool in_forward) {
  start_gather();
  if (fsdp_.version == 1 || !copies_.empty()) return;
  if (in_forward) overlap.all_gather.reset();
  for (const Parameter* parameter : parameters_) {
    const Scoped site(state().site, {parameter->module, Category::Communication});
    copies_.push_back(empty("gathered weight", Shape{shard_elements(*parameter) * fsdp_.shards},
                            gathered_dtype(*parameter)));
  }
  if (in_forward) overlap.all_gather = buffer_;
  buffer_.reset();
}

void FsdpUnit::reshard() {
  staged_.reset();
  buffer_.reset();
  copies_.clear();
}

void FsdpUnit::watch_flat_gradient(std::size_t number) {
  if (!trainable_) return;
  flat_ = stand_in(placeholder({elements_ * fsdp_.shards}, dtype_));
  watch_gradient(flat_, number);
  make_views();
}

// The weights are pieces of a split, so all have gradients if one has.
void FsdpUnit::make_views() {
  if (!trainable_) return;
  const Scoped recording(state().grad_enabled, true);
  const Scoped site(state().site, {0, Category::Temporaries});
  Op op(flat_.tensor);
  op.derive(join_gradients);
  for (Parameter* parameter : parameters_) {
    if (is_quantised(*parameter)) continue;
    parameter->tensor = placeholder(parameter->shape, dtype_);
    op.output(parameter->tensor);
  }
}

Tensor FsdpUnit::scatter_gradient(std::int64_t elements, DType from, DType to) {
  const Tensor reduced =
      flat_buffer("gradient shard", Category::Gradients, elements, from, kReduceStream);
  if (fsdp_.version == 2 && fsdp_.shards < job_.parallel.zero_ranks()) all_reduce_input_ = reduced;
  return from == to
             ? reduced
             : flat_buffer("gradient shard", Category::Gradients, elements, to, kReduceStream);
}

void FsdpUnit::reduce_flat() {
  const Tensor whole = std::move(grad_of(flat_.tensor));
  const Parameter& flat = shards_.front();
  const DType dtype = fsdp_.reduce_dtype.value_or(dtype_);
  const Tensor cast = flat_buffer("reduce-scatter input", Category::Communication,
                                  dtype == dtype_ ? 0 : whole.numel(), dtype, kReduceStream);
  const Tensor reduced = scatter_gradient(elements_, dtype, flat.dtype);
  Tensor& sum = fsdp_.offload ? offloaded_gradient_ : grad_of(flat.tensor);
  if (!sum) sum = reduced;
}

// FSDPParam.to_accumulated_grad_if_needed.
void FsdpUnit::accumulate_each() {
  if (!fsdp_.reduce_dtype) return;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (!parameters_[i]->trainable) continue;
    Tensor& grad = grad_of(parameters_[i]->tensor);
    if (!grad || grad.dtype() == fsdp_.reduce_dtype) continue;
    const Scoped site(state().site, {parameters_[i]->module, Category::Gradients});
    if (!accumulated_.contains(i)) grad = pointwise("whole gradient", grad, *fsdp_.reduce_dtype);
    if (job_.torch < torch_since::kFsdpSumsIntoWideGradients)
      accumulated_.emplace(i, std::exchange(grad, {}));
  }
}

void FsdpUnit::reduce_each(Overlap& overlap) {
  for (auto& [i, sum] : std::exchange(accumulated_, {}))
    grad_of(parameters_[i]->tensor) = std::move(sum);
  overlap.reduce_scatter.reset();
  std::vector<std::size_t> arrived;
  std::int64_t elements = 0;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (!parameters_[i]->trainable || !grad_of(parameters_[i]->tensor)) continue;
    arrived.push_back(i);
    elements += shards_[i].shape.numel();
  }
  if (arrived.empty()) return;
  const DType dtype = fsdp_.reduce_dtype.value_or(gathered_dtype(*parameters_[arrived.front()]));
  overlap.reduce_scatter =
      flat_buffer("reduce-scatter input", Category::Communication, elements * fsdp_.shards, dtype);
  for (const std::size_t i : arrived) grad_of(parameters_[i]->tensor).reset();
  const Tensor reduced = scatter_gradient(elements, dtype, shards_[arrived.front()].dtype);
  if (fsdp_.offload) return;
  for (const std::size_t i : arrived) {
    Tensor& sum = grad_of(shards_[i].tensor);
    if (!sum) sum = alias(reduced, contiguous_layout(shards_[i].shape));
  }
}

void FsdpUnit::end_backward(bool reduced) {
  offloaded_gradient_.reset();
  all_reduce_input_.reset();
  // T5's position bias gets its gradient after its block is done.
  for (const Parameter* parameter : parameters_) {
    if (reduced && parameter->tensor->is_leaf) grad_of(parameter->tensor).reset();
  }
}

}  // namespace dryfit::training
