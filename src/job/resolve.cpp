#include "job/resolve.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.h"
#include "job/attention_kernel.h"
#include "job/defaults.h"
#include "job/failures.h"
#include "job/known_misses.h"
#include "job/peft_rules.h"
#include "job/resolve_swift.h"
#include "job/resolve_unsloth.h"
#include "job/stored_quantisation.h"
#include "job/vllm.h"

namespace dryfit {
namespace {

// Those of the model and of the user's files join the job's own, less what the user vouches for.
void gather_diagnostics(const Settings& settings, Job& job) {
  Diagnostics& all = job.diagnostics;
  for (const std::string& text : job.model.notes) all.push_back(note(Code::ModelConfig, text));
  if (job.model.has_remote_code && !job.model.from_remote_code &&
      settings.get<bool>("trust_remote_code") == true) {
    all.push_back(unsure(
        Code::ModelConfig, "trust_remote_code",
        fmt::format("{} lets the model's own code run, and Transformers' is the one modelled.",
                    settings.spelling("trust_remote_code"))));
  }
  if (const Settings::Entry* revision = settings.find("model_revision");
      revision != nullptr && revision->text != "main" && job.model.origin == "built-in catalog" &&
      (settings.is_flag("model_revision") || !settings.is_flag("model"))) {
    all.push_back(
        unsure(Code::ModelConfig,
               revision->origin.key.empty() ? "model_revision" : printable(revision->origin.key),
               fmt::format("{} could not be fetched, so the built-in config of 'main' is planned.",
                           settings.spelling("model_revision"))));
  }
  if (!job.model.unknown_class.empty() && !settings.has("task")) {
    all.push_back(unsure(
        Code::ModelConfig, "task",
        fmt::format(
            "The config's class, {}, is not modelled. Name the head that is trained with --task.",
            printable(job.model.unknown_class))));
  }
  all.insert(all.end(), settings.diagnostics.begin(), settings.diagnostics.end());
  for (const std::string& text : settings.get<Names>("unsure").value_or(Names{})) {
    const std::size_t colon = text.find(':');
    all.push_back(unsure(Code::NotModelled, printable(trim(text.substr(0, colon))),
                         printable(trim(text.substr(colon + 1)))));
  }
  std::erase_if(all, [&](const Diagnostic& one) {
    const bool ignored = one.severity == Severity::Unsure && settings.is_ignored(one.key);
    if (ignored)
      job.assumptions.push_back({"ignore", one.key, "you vouch that it does not matter"});
    return ignored;
  });
}

// Measured on an H100: where heads share keys, cuDNN's backward pass also takes their gradients for
// each query head. Only a mask makes Transformers repeat the keys beforehand.
Bytes shared_heads_workspace(const Job& job) {
  const ModelConfig& model = job.model;
  const bool may_use_cudnn = job.attention == Attention::Sdpa &&
                             job.device.runtime == Runtime::Cuda &&
                             prefers_cudnn(job.torch, job.device.capability);
  if (!may_use_cudnn || job.padded || model.kv_heads >= model.heads) return 0;
  return checked_mul(checked_mul(job.sequences(), job.length), 4 * model.heads * model.head_dim);
}

}  // namespace

std::optional<Assumption> settle_outside_memory(const Settings& settings, std::int64_t ranks,
                                                Device& card, bool has_engine) {
  ByteRange& outside = card.outside;
  if (const auto given = settings.get<Bytes>("outside_memory")) {
    outside = {*given, *given, *given};
    return std::nullopt;
  }
  if (card.runtime == Runtime::Gaudi)
    return std::nullopt;  // its capacity is already that of the pool
  if (card.runtime == Runtime::Xla)
    return Assumption{"outside_memory", format_bytes(outside.typical), "the compiled program"};
  const ByteRange nccl = ranks > 1 ? kNcclMemory : has_engine ? kLoneNcclMemory : ByteRange{};
  outside = {outside.low + nccl.low, outside.typical + nccl.typical, outside.high + nccl.high};
  return Assumption{"outside_memory", format_bytes(outside.typical),
                    fmt::format("the {}{}: {} to {} on this card",
                                card.shares_host_memory ? "operating system" : "CUDA context",
                                nccl.high > 0 ? " and NCCL" : "", format_bytes(outside.low),
                                format_bytes(outside.high))};
}

Job resolve_job(const Settings& settings, ModelConfig model, Device device, std::int64_t ranks) {
  Job job{.model = std::move(model), .device = std::move(device), .parallel = {.ranks = ranks}};
  job.program = settings.program;
  job.objective.code = settings.loss_code;
  Defaults defaults(settings, job);
  for (const auto& rule : settings.for_model) rule(job.model, defaults.settings);
  suggest_for_unsloth(defaults);
  adopt_stored_bitsandbytes(defaults);
  resolve_swift_model(defaults);
  resolve_framework(defaults);
  resolve_parallelism(defaults);
  resolve_swift_trainer(defaults);
  resolve_data(defaults);
  resolve_method(defaults);
  resolve_objective(defaults);
  resolve_unsloth(defaults);
  check_parallelism(defaults);
  if (defaults.settings.has("extra_buffers"))
    job.extra_buffers = defaults.value_or<Bytes>("extra_buffers", "", "");
  job.alloc_conf = defaults.value<std::string>("alloc_conf");
  const bool has_engine = job.parallel.as<Replicated>() == nullptr;
  if (auto assumed = settle_outside_memory(settings, ranks, job.device, has_engine)) {
    if (const Bytes workspace = shared_heads_workspace(job); workspace > 0) {
      job.device.outside.high += workspace;
      assumed->why += fmt::format("; cuDNN's attention may take {} more", format_bytes(workspace));
    }
    if (has_vllm_on_card(job)) {
      job.device.outside.high += kVllmAllowance;
      assumed->why += fmt::format("; vLLM may take {} more", format_bytes(kVllmAllowance));
    }
    job.assumptions.push_back(*assumed);
  }
  if (job.framework == Framework::Keras && job.device.runtime != Runtime::Xla &&
      !settings.has("outside_memory")) {
    job.device.outside.typical = job.device.outside.high = job.device.capacity / 4;
    std::erase_if(job.assumptions,
                  [](const Assumption& old) { return old.setting == "outside_memory"; });
    defaults.assume("outside_memory", format_bytes(job.device.outside.high),
                    "JAX takes only three quarters of a card");
  }
  if (job.kernels.unsloth) {
    job.device.outside.typical += job.kernels.unsloth->unknown_weights.typical;
    job.device.outside.high += job.kernels.unsloth->unknown_weights.high;
  }
  if (job.model.has_experts)
    job.assumptions.push_back({"routing", "even", "tokens spread evenly over the experts"});
  std::ranges::move(foreseeable_failures(job), std::back_inserter(job.diagnostics));
  std::ranges::move(peft_failures(job), std::back_inserter(job.diagnostics));
  std::ranges::move(doubt_of_release(job), std::back_inserter(job.diagnostics));
  std::ranges::move(known_misses(job), std::back_inserter(job.diagnostics));
  gather_diagnostics(defaults.settings, job);
  return job;
}

}  // namespace dryfit
