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

class VllmOnCard final : public Generator {
 public:
  VllmOnCard(bool sleeps, const VllmNeed& need)
      : sleeps_(sleeps),
        module_(state().add_module("vLLM")),
        sizes_{need.weights, std::max(need.share - need.weights, need.sequence + need.working)} {
    wake(0);
    wake(1);
    if (sleeps_) sleep();
  }

  void generate(const Runner& policy, std::int64_t /*completions*/, bool updated) override {
    if (sleeps_) wake(0);
    if (sleeps_ || updated) for_each_merged_weight(policy.model, [](const Tensor&) {});
    if (!sleeps_) return;
    wake(1);
    sleep();
  }

 private:
  void wake(std::size_t part) {
    static constexpr std::array kParts = {"weights", "KV cache and working memory"};
    state().empty_cache();
    const Scoped site(state().site, {module_, Category::Vllm});
    const auto stream = on_stream(kVllmStream);
    held_.at(part) = empty(kParts.at(part), Shape{sizes_.at(part)}, DType::UInt8);
  }

  void sleep() {
    held_ = {};
    state().empty_cache();
  }

  bool sleeps_;
  ModuleId module_;
  std::array<Bytes, 2> sizes_;
  std::array<Tensor, 2> held_;
};

// The first rank sends the weights by vLLM's packed_nccl_broadcast_producer, in two buffers.
class VllmOnServer final : public Generator {
 public:
  void generate(const Runner& policy, std::int64_t /*completions*/, bool updated) override {
    if (!updated) return;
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

std::unique_ptr<Generator> make_vllm(const Vllm& vllm, const std::optional<VllmNeed>& need) {
  if (need) return std::make_unique<VllmOnCard>(vllm.sleeps, *need);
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
