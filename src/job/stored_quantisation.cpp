#include "job/stored_quantisation.h"

#include "core/error.h"
#include "core/text.h"
#include "job/releases.h"

namespace dryfit {
namespace {

using StoredAs = StoredQuantisation::Method;

constexpr int kFirstCapabilityWithFp8 = 89;

std::string_view name_of(StoredAs method) {
  constexpr std::array<std::string_view, 6> kNames = {
      "4-bit bitsandbytes", "8-bit bitsandbytes", "MXFP4", "FP8", "GPTQ", "AWQ"};
  return kNames.at(static_cast<std::size_t>(method));
}

bool is_bitsandbytes(StoredAs method) {
  return method == StoredAs::Bnb4bit || method == StoredAs::Bnb8bit;
}

void note_stored(Job& job, std::string text) {
  job.diagnostics.push_back(note(Code::StoredQuantisation, std::move(text)));
}

void doubt_stored(Defaults& defaults, std::string why) {
  defaults.settings.doubt("quantization_config", std::move(why), Code::StoredQuantisation);
}

void check_stored_bitsandbytes(Defaults& defaults, const StoredQuantisation& stored) {
  Job& job = defaults.job;
  if (job.model.has_experts && job.transformers >= transformers_since::kVersion5) {
    doubt_stored(defaults,
                 "is of a model with experts, which Transformers 5 stacks and cannot hold in "
                 "bitsandbytes' layers. They are counted unquantised");
  }
  if (job.parallel.as<Fsdp>() != nullptr && stored.storage_dtype != job.dtype) {
    job.diagnostics.push_back(failure(
        Code::QuantisedShards,
        fmt::format("FSDP needs 4-bit weights that are stored as {}, and this checkpoint has {}. "
                    "Give the original model with --load_in_4bit.",
                    name_of(job.dtype), name_of(stored.storage_dtype.value_or(DType::UInt8)))));
  }
}

// Whether the weights stay in FP8. Transformers dequantises them by itself on an older card.
bool stays_in_fp8(Defaults& defaults, const StoredQuantisation& stored) {
  Job& job = defaults.job;
  if (job.model.has_experts)
    doubt_stored(defaults, "has experts in FP8, whose loading is not modelled");
  if (stored.dequantise) return false;
  if (job.device.runtime != Runtime::Cuda || job.device.capability < kFirstCapabilityWithFp8) {
    note_stored(job, fmt::format("The checkpoint is in FP8, and is planned as dequantised to {} "
                                 "on the {}.",
                                 name_of(job.dtype), job.device.name));
    return false;
  }
  if (defaults.settings.has("lora_r") && !job.parallel.shards_weights() && !job.model.has_experts)
    return true;
  note_stored(job, fmt::format("The checkpoint is in FP8, and is planned as dequantised to {}: "
                               "load it with FineGrainedFP8Config(dequantize=True).",
                               name_of(job.dtype)));
  return false;
}

void resolve_gptq_or_awq(Job& job, StoredAs method) {
  const char* obstacle = job.model.has_experts                 ? "with experts"
                         : job.parallel.shards_weights()       ? "whose weights are sharded"
                         : job.device.runtime != Runtime::Cuda ? "on a card that is not NVIDIA's"
                                                               : nullptr;
  if (obstacle != nullptr) {
    throw Error("A {} checkpoint {} is not modelled. Give the model that {} was made from.",
                name_of(method), obstacle, printable(job.model.name));
  }
  const bool awq = method == StoredAs::Awq;
  job.quantisation = awq ? Quantisation::Awq : Quantisation::Gptq;
  note_stored(job, fmt::format("GPTQModel's default kernels cannot train. Load the checkpoint with "
                               "{}, as is planned.",
                               awq ? R"(AwqConfig(backend="gemm_triton"))"
                                   : R"(GPTQConfig(bits, backend="auto_trainable"))"));
  if (awq && job.loaded_dtype == DType::BFloat16) {
    job.loaded_dtype = DType::Float16;
    if (job.parallel.as<Zero>() == nullptr) job.dtype = DType::Float16;
    note_stored(job, "Transformers loads an AWQ checkpoint in fp16 where bf16 is asked for.");
  }
}

}  // namespace

void adopt_stored_bitsandbytes(Defaults& defaults) {
  const std::optional<StoredQuantisation>& stored = defaults.job.model.quantised;
  if (!stored) return;
  Settings& settings = defaults.settings;
  const auto adopt = [&](TypedKey<bool> key, bool value) {
    const bool is_overruled = settings.is_given(key) && settings.get<bool>(key) == true && !value;
    if (is_overruled && !is_bitsandbytes(stored->method)) {
      throw Error(
          "{} is stored in {}, and Transformers will not quantise it again. Leave out {}, or give "
          "a copy of the model in 16 bits.",
          printable(defaults.job.model.name), name_of(stored->method), settings.spelling(key));
    }
    if (is_overruled) {
      note_stored(defaults.job, fmt::format("{} does nothing: the checkpoint is stored in {}.",
                                            settings.spelling(key), name_of(stored->method)));
    }
    settings.erase(key);
    settings.suggest(key, value ? "true" : "false", "the checkpoint is stored so");
  };
  adopt("load_in_4bit", stored->method == StoredAs::Bnb4bit);
  adopt("load_in_8bit", stored->method == StoredAs::Bnb8bit);
  if (stored->method == StoredAs::Bnb4bit) adopt("use_bnb_nested_quant", stored->nested);
}

void resolve_stored_quantisation(Defaults& defaults) {
  Job& job = defaults.job;
  if (!job.model.quantised) return;
  const StoredQuantisation& stored = *job.model.quantised;
  if (job.framework == Framework::Keras) {
    throw Error("Keras cannot load a {} checkpoint. Give the model that {} was made from.",
                name_of(stored.method), printable(job.model.name));
  }
  if (is_bitsandbytes(stored.method)) return check_stored_bitsandbytes(defaults, stored);

  if (stored.method == StoredAs::Mxfp4) {
    note_stored(job, fmt::format("MXFP4 weights cannot be trained, so they are planned as "
                                 "dequantised to {}: load with Mxfp4Config(dequantize=True).",
                                 name_of(job.dtype)));
  } else if (stored.method != StoredAs::Fp8) {
    resolve_gptq_or_awq(job, stored.method);
  } else if (stays_in_fp8(defaults, stored)) {
    job.quantisation = Quantisation::Fp8;
  }
  if (job.quantisation == Quantisation::None) return;
  if (job.transformers < transformers_since::kVersion5 ||
      (job.quantisation == Quantisation::Fp8 && job.transformers < kPinnedTransformers)) {
    doubt_stored(
        defaults,
        fmt::format("is planned as Transformers {} trains {}, and not as {} does",
                    kPinnedTransformers.text(), name_of(stored.method), job.transformers.text()));
  }
  // prepare_model_for_kbit_training leaves a GPTQ model as it is.
  if (job.quantisation != Quantisation::Gptq) {
    job.upcast = defaults.value_or<Upcast>("kbit_upcast", "all",
                                           "PEFT casts the embeddings, norms and head to fp32");
  }
}

}  // namespace dryfit
