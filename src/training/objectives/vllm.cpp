// TRL's VLLMGeneration. vLLM itself is its share of the card, in two parts that sleep apart.

#include <algorithm>
#include <set>

#include "sim/ops.h"
#include "training/objectives/generator.h"
#include "training/shards.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Module;
using models::Parameter;

// Each has a pool of its own, as memory on another stream has.
constexpr StreamId kVllmStream = 8;
constexpr StreamId kFirstSendingStream = 9;

Tensor whole_weight(const Parameter& weight, const char* op, DType dtype) {
  return compute(op, weight.shape, dtype, {});
}

// The adapters' dtype, if this weight has any.
std::optional<DType> adapters_on(const Module& holder, const Parameter& weight) {
  const Module* wrapper = holder.parent;
  if (wrapper == nullptr || wrapper->base != &holder || weight.kind == Parameter::Kind::Vector)
    return std::nullopt;
  for (const Module* child : wrapper->children) {
    for (const auto& factor : child->layer->parameters) {
      if (factor->is_adapter) return factor->dtype;
    }
  }
  return std::nullopt;
}

// _merge_lora.
Tensor merged_with_adapters(const Tensor& weight, DType adapters) {
  const DType wider = size_of(adapters) > size_of(weight.dtype()) ? adapters : weight.dtype();
  Tensor delta = compute("LoRA's update", weight.shape(), adapters, {});
  delta = pointwise("mul", delta);
  const Tensor sum = pointwise("merged weight", weight, delta, wider);
  delta.reset();
  return to(sum, weight.dtype());
}

// _iter_named_params. The loop's variable holds one weight while the next is made.
template <typename Take>
void for_each_merged_weight(models::Model& model, Take take) {
  const Job& job = model.parts.job;
  const bool is_sharded = job.parallel.shards_weights();
  const bool gathers_all = is_sharded && job.lora && job.parallel.as<Zero>() != nullptr;
  const Tensors gathered = gathers_all ? gather_all(model) : Tensors();
  std::set<const Parameter*> seen;
  Tensor last;
  for (const Module* module : models::under(model.parts.modules.root())) {
    for (const auto& weight : module->layer->parameters) {
      if (weight->is_adapter || weight->kind == Parameter::Kind::Buffer ||
          !seen.insert(weight.get()).second)
        continue;
      const auto scope = inside(module->id);
      const bool is_packed = weight->kind == Parameter::Kind::Quantised;
      if (job.parallel.as<Zero>() != nullptr && !job.lora) last.reset();
      Tensor next = is_packed ? whole_weight(*weight, "dequantised weight", job.dtype)
                    : is_sharded && !gathers_all
                        ? whole_weight(*weight, "gathered weight", weight->dtype)
                        : placeholder(weight->shape, weight->dtype);
      if (const auto adapters = adapters_on(*module, *weight))
        next = merged_with_adapters(next, *adapters);
      last = next;
      take(last);
    }
  }
}

// The elements of the largest group in ms-swift's split_batches: some blocks, or all else.
std::int64_t largest_group(models::Model& model, std::int64_t groups) {
  std::int64_t in_blocks = 0;
  std::int64_t others = 0;
  for (const Module& module : model.parts.modules) {
    const bool is_in_block = module.name().find(".layers.") != std::string::npos;
    for (const auto& weight : module.layer->parameters)
      (is_in_block ? in_blocks : others) += stored_elements(*weight, model.parts.job.dtype);
  }
  const std::int64_t layers = model.parts.job.model.layers;
  return std::max(in_blocks / layers * ceil_div(layers, groups), others);
}

// Its _move_full_model_to_vllm, which merges the adapters in place. A server gets buckets of 512
// MiB.
void move_weights_as_swift(models::Model& model, bool to_server) {
  const Job& job = model.parts.job;
  const std::int64_t groups = job.objective.swift.weight_groups;
  const Tensors gathered = !job.parallel.shards_weights() ? Tensors()
                           : groups == 0
                               ? gather_all(model)
                               : Tensors{flat_buffer("gathered weights", Category::Weights,
                                                     largest_group(model, groups), job.dtype)};
  Bytes all = 0;
  Bytes bucket = 512 * kMiB;
  for (const Module* module : models::under(model.parts.modules.root())) {
    for (const auto& weight : module->layer->parameters) {
      const Bytes bytes = weight->shape.numel() * size_of(job.dtype);
      all += bytes;
      bucket = std::max(bucket, bytes);
      const auto adapters = adapters_on(*module, *weight);
      if (!adapters) continue;
      const auto scope = inside(module->id);
      const bool is_packed = weight->kind == Parameter::Kind::Quantised;
      merged_with_adapters(is_packed ? whole_weight(*weight, "dequantised weight", job.dtype)
                                     : placeholder(weight->shape, weight->dtype),
                           *adapters);
    }
  }
  if (to_server)
    flat_buffer("weights for vLLM", Category::Communication, std::min(all, bucket), DType::UInt8);
}

// What its offload_model frees. A weight that an engine has put into a flat buffer stays there.
Bytes offloaded_weights(const models::Model& model) {
  const Job& job = model.parts.job;
  if (!job.objective.swift.offloads_weights) return 0;
  const Zero* zero = job.parallel.as<Zero>();
  if (zero != nullptr && zero->offload_parameters) return 0;
  Bytes freed = 0;
  for (const Parameter* weight : weights_of(model.parts.modules)) {
    if (zero == nullptr || !weight->trainable)
      freed += stored_elements(*weight, job.dtype) * size_of(job.dtype);
  }
  return freed / (job.parallel.shards_weights() ? job.parallel.ranks : 1);
}

class VllmOnCard final : public Generator {
 public:
  VllmOnCard(bool sleeps, const VllmNeed& need, Bytes freed)
      : sleeps_(sleeps),
        freed_(sleeps ? freed : 0),
        module_(state().add_module("vLLM")),
        sizes_{need.weights, std::max(need.share - need.weights, need.sequence + need.working)} {
    wake(0);
    wake(1);
    if (sleeps_) sleep();
  }

  void generate(const Runner& policy, std::int64_t /*completions*/, bool updated) override {
    if (sleeps_) wake(0);
    if (policy.job().objective.code == LossCode::Swift) {
      if (updated) move_weights_as_swift(policy.model, false);
    } else if (sleeps_ || updated) {
      for_each_merged_weight(policy.model, [](const Tensor&) {});
    }
    if (!sleeps_) return;
    wake(1);
    sleep();
  }

 private:
  // The weights stay in the trace, so what their offloading frees is taken off here.
  void wake(std::size_t part) {
    static constexpr std::array kParts = {"weights", "KV cache and working memory"};
    state().empty_cache();
    const Scoped site(state().site, {module_, Category::Vllm});
    const auto stream = on_stream(kVllmStream);
    held_.at(part) =
        empty(kParts.at(part),
              Shape{std::max<Bytes>(sizes_.at(part) - (part == 1 ? freed_ : 0), 1)}, DType::UInt8);
  }

  void sleep() {
    held_ = {};
    state().empty_cache();
  }

  bool sleeps_;
  Bytes freed_;
  ModuleId module_;
  std::array<Bytes, 2> sizes_;
  std::array<Tensor, 2> held_;
};

// The first rank sends the weights by vLLM's packed_nccl_broadcast_producer, in two buffers.
class VllmOnServer final : public Generator {
 public:
  void generate(const Runner& policy, std::int64_t /*completions*/, bool updated) override {
    if (!updated) return;
    if (policy.job().objective.code == LossCode::Swift)
      return move_weights_as_swift(policy.model, true);
    std::array<Tensor, 2> in_flight;
    std::size_t turn = 0;
    Tensors parts;
    Bytes bytes = 0;
    const auto send = [&] {
      in_flight.at(turn) =
          flat_buffer("weights for vLLM", Category::Communication, std::exchange(bytes, 0),
                      DType::UInt8, static_cast<StreamId>(kFirstSendingStream + turn));
      parts.clear();
      turn = 1 - turn;
      in_flight.at(turn).reset();
    };
    for_each_merged_weight(policy.model, [&](const Tensor& weight) {
      parts.push_back(weight);
      bytes += weight.numel() * size_of(weight.dtype());
      if (bytes > kGiB) send();
    });
    send();
  }
};

}  // namespace

std::unique_ptr<Generator> make_vllm(const models::Model& model,
                                     const std::optional<VllmNeed>& need) {
  const bool sleeps = model.parts.job.objective.generation->vllm->sleeps;
  if (need) return std::make_unique<VllmOnCard>(sleeps, *need, offloaded_weights(model));
  return std::make_unique<VllmOnServer>();
}

VllmNeed vllm_need_of(models::Model& model) {
  const Job& job = model.parts.job;
  std::int64_t elements = 0;
  for (const Parameter* weight : weights_of(model.parts.modules)) {
    if (!weight->is_adapter) elements += weight->shape.numel();
  }
  std::set<const Parameter*> ends;  // which are one where they are tied
  for (const Module* end : {model.parts.modules.input_embeddings, model.parts.modules.head()}) {
    if (end != nullptr && !end->holder().parameters.empty()) ends.insert(&end->weight());
  }
  std::int64_t in_ends = 0;
  for (const Parameter* weight : ends) in_ends += weight->shape.numel();
  return vllm_need(job, elements, in_ends);
}

}  // namespace dryfit::training
