#pragma once

// What writes the completions that a trainer learns from.

#include "job/vllm.h"
#include "training/passes.h"

namespace dryfit::training {

// The label of attention's copies of the keys and values, in the rounds that run no model.
inline constexpr const char* kRepeatedKeys = "repeat_kv";

class Generator {
 public:
  virtual ~Generator() = default;

  // Each is as long as the job allows. `updated` says that a step has changed the weights.
  virtual void generate(const Runner& policy, std::int64_t completions, bool updated) = 0;
};

// Transformers' `generate`, on the model that is trained.
std::unique_ptr<Generator> make_sampler();

// Unsloth's, for the types that it has its own layers for.
std::unique_ptr<Generator> make_unsloth_sampler();

// Absent `need` is for a server.
std::unique_ptr<Generator> make_vllm(const models::Model& model,
                                     const std::optional<VllmNeed>& need);

// What vLLM on the job's own cards takes for this model.
VllmNeed vllm_need_of(models::Model& model);

// deepspeed.zero.GatheredParameters, for all of the model's.
sim::Tensors gather_all(const models::Model& model);

}  // namespace dryfit::training
