#include "training/quantisation.h"

#include <algorithm>
#include <map>

#include "core/pattern.h"
#include "core/text.h"
#include "job/releases.h"
#include "sim/ops.h"
#include "training/quantised_layers.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Module;
using models::Parameter;

// Transformers 5 put these in front of other names than a checkpoint of Transformers 4 has.
std::string_view without_wrappers(std::string_view name) {
  for (const std::string_view wrapper : {"model.", "language_model."}) {
    if (name.starts_with(wrapper)) return without_wrappers(name.substr(wrapper.size()));
  }
  return name;
}

// should_convert_module, together with Transformers 4's rule, by which most checkpoints were made.
bool is_skipped_by(const std::string& name, const std::string& key) {
  if (is_regex(key)) return matches_whole("(?:" + key + R"()(?:\..*)?)", name);
  if (name.ends_with(key)) return true;
  const std::string_view path = without_wrappers(name);
  const std::string_view part = without_wrappers(key);
  for (std::size_t at = path.find(part); at != std::string::npos; at = path.find(part, at + 1)) {
    const std::size_t end = at + part.size();
    const bool starts = at == 0 || (part.size() == key.size() && path[at - 1] == '.');
    if (starts && (end == path.size() || path[end] == '.' || part.ends_with('.'))) return true;
  }
  return false;
}

// Which layers a quantiser replaces: HfQuantizer.get_modules_to_not_convert and its users.
class Conversion {
 public:
  Conversion(const Job& job, const models::Modules& modules, const std::vector<Parameter*>& all)
      : job_(job), embeddings_(modules.input_embeddings) {
    if (job.model.quantised && job.model.quantised->skipped)
      listed_ = &*job.model.quantised->skipped;
    if (job.kernels.unsloth && !job.model.quantised) listed_ = &job.kernels.unsloth->unquantised;
    const auto last = std::find_if(all.rbegin(), all.rend(), [](const Parameter* parameter) {
      return parameter->kind != Parameter::Kind::Buffer;
    });
    if (last != all.rend()) last_ = *last;
  }

  bool takes(const Module& module) const {
    const bool is_head = module.role == Module::Role::Head;
    if ((module.role != Module::Role::Linear && !is_head) || module.keeps_precision) return false;
    const bool takes_conv1d =
        job_.quantisation != Quantisation::Fp8 && job_.quantisation != Quantisation::Awq;
    if (module.class_name != "Linear" && !(module.class_name == "Conv1D" && takes_conv1d))
      return false;
    if (module.layer->parameters.front().use_count() > 1) return false;  // tied
    if (job_.quantisation == Quantisation::Gptq) return is_in_text_block(module);
    // QuantizeArguments.get_modules_to_not_convert.
    if (job_.objective.code == LossCode::Swift && !job_.model.quantised &&
        job_.model.has_vision_tower && !is_in_text_block(module))
      return false;
    // A list replaces the usual exceptions, but for AWQ. A new head is in no checkpoint.
    const bool is_usual_exception = is_head || &module.weight() == last_;
    if (is_usual_exception && (listed_ == nullptr || job_.quantisation == Quantisation::Awq ||
                               !predicts_tokens(job_.task))) {
      return false;
    }
    return listed_ == nullptr || std::ranges::none_of(*listed_, [&](const std::string& key) {
             return is_skipped_by(module.name(), key);
           });
  }

 private:
  bool is_in_text_block(const Module& module) const {
    if (embeddings_ == nullptr || !module.is_inside(*embeddings_->parent)) return false;
    for (const Module* outer = &module; outer != embeddings_->parent; outer = outer->parent) {
      if (outer->class_name == "ModuleList") return true;
    }
    return false;
  }

  const Job& job_;
  const Module* embeddings_;
  const std::vector<std::string>* listed_ = nullptr;
  const Parameter* last_ = nullptr;
};

// _convert_moe_packed_tensors, for [experts, in, out]: two values a byte, and a scale for 32.
Tensor dequantised_from_mxfp4(const Parameter& weight) {
  constexpr std::int64_t kValuesPerScale = 32;
  constexpr std::int64_t kScalesAtATime = std::int64_t{32768} * 1024;
  const std::int64_t count = ceil_div(weight.shape.numel(), kValuesPerScale);
  const Tensor blocks = empty("MXFP4 weight", Shape{count, kValuesPerScale / 2}, DType::UInt8);
  const Tensor scales = empty("scales", Shape{count}, DType::UInt8);
  const Tensor exponents = pointwise("sub", pointwise("cast", scales, DType::Int32));
  const Tensor values = empty("dequantised weight", weight.shape, weight.dtype);
  for (std::int64_t left = count; left > 0; left -= kScalesAtATime) {
    for (const char* half : {"low bits", "high bits"}) {
      Tensor codes =
          empty(half, blocks.shape().with(0, std::min(left, kScalesAtATime)), DType::UInt8);
      codes = pointwise("cast", codes, DType::Int32);
      const Tensor places = pointwise("cast", codes, DType::Int64);
      pointwise("index", places, weight.dtype);
    }
  }
  return pointwise(weight.name, values);
}

// Fp8Dequantize._dequantize_one.
Tensor dequantised_from_fp8(const Parameter& weight) {
  const Tensor stored = empty("FP8 weight", weight.shape, DType::Float8E4M3);
  const Tensor wide = pointwise("cast", stored, DType::Float32);
  const Tensor scaled = pointwise("mul", wide);
  return weight.dtype == DType::Float32 ? scaled : pointwise(weight.name, scaled, weight.dtype);
}

// Transformers loads a checkpoint in the order of its names, with numbers compared as numbers.
std::string loading_key(const Parameter& parameter) {
  constexpr std::size_t kDigits = 9;
  const std::string& module = state().trace.modules[parameter.module];
  std::string key = parameter.kind == Parameter::Kind::Buffer ? "~" : "";
  for (std::size_t at = 0, end = 0; at < module.size(); at = end + 1) {
    end = std::min(module.find('.', at), module.size());
    if (is_digit(module[at]) && end - at < kDigits) key.append(kDigits - (end - at), '0');
    key.append(module, at, end - at).push_back(' ');
  }
  return key + parameter.name;
}

class CheckpointLoader {
 public:
  explicit CheckpointLoader(models::Model& model)
      : job_(model.parts.job),
        parameters_(model.parts.modules.parameters()),
        layers_(state().trace.modules.size()),
        stored_in_fp8_(layers_.size()) {
    const Conversion conversion(job_, model.parts.modules, parameters_);
    for (Module& module : model.parts.modules) {
      if (module.role == Module::Role::Head) head_ = module.id;
      if (job_.quantises_experts) quantise_experts(module);
      if (!conversion.takes(module)) continue;
      if (job_.quantisation != Quantisation::None) {
        layers_[module.id] = &quantise_layer(module, job_);
      } else {
        stored_in_fp8_[module.id] = job_.model.quantised->method == StoredQuantisation::Method::Fp8;
      }
    }
  }

  void load() const {
    const Fsdp* fsdp = job_.parallel.as<Fsdp>();
    // Transformers 5 leaves quantised weights on the device until FSDP shards them.
    const bool returns_to_host = fsdp != nullptr && fsdp->loads_on_one_rank &&
                                 job_.transformers < transformers_since::kVersion5;
    if (job_.transformers >= transformers_since::kWarmsAllocator && !returns_to_host &&
        !job_.quantises_experts)
      warm_allocator();
    std::vector<std::pair<std::string, Parameter*>> queue;
    queue.reserve(parameters_.size());
    for (Parameter* parameter : parameters_) queue.emplace_back(loading_key(*parameter), parameter);
    std::ranges::sort(queue);
    for (const auto& [key, parameter] : queue) {
      if (returns_to_host && parameter->kind != Parameter::Kind::Quantised) continue;
      load(*parameter);
      if (returns_to_host)
        parameter->tensor = placeholder(parameter->tensor.shape(), parameter->tensor.dtype());
    }
    if (is_from_mxfp4()) state().empty_cache();
  }

 private:
  // Axolotl's patch_moe_quantization_on_load.
  void quantise_experts(Module& module) {
    for (const models::SharedParameter& parameter : module.layer->parameters) {
      if (parameter->shape.rank() >= 3 && module.name().find("expert") != std::string::npos)
        stacks_[parameter.get()] = quantise_stack(module, parameter, job_);
    }
  }

  bool is_from_mxfp4() const {
    return job_.model.quantised &&
           job_.model.quantised->method == StoredQuantisation::Method::Mxfp4;
  }

  void load(Parameter& parameter) const {
    const auto scope = inside(parameter.module);
    const bool is_matrix = parameter.kind == Parameter::Kind::Matrix;
    if (parameter.unpack) {
      stacks_.at(&parameter)->load();
      state().empty_cache();
    } else if (parameter.kind == Parameter::Kind::Quantised) {
      layers_[parameter.module]->load();
    } else if (is_matrix && stored_in_fp8_[parameter.module]) {
      parameter.tensor = dequantised_from_fp8(parameter);
    } else if (is_matrix && is_from_mxfp4() && is_among(parameter.name, "gate_up_proj down_proj")) {
      parameter.tensor = dequantised_from_mxfp4(parameter);
    } else {
      parameter.move_to_device();
    }
  }

  // One block as large as the loaded model is allocated and freed, so that the weights share it.
  // Transformers 4 guesses that size: half of what all but the head would take unquantised.
  void warm_allocator() const {
    const bool exact = job_.transformers >= transformers_since::kVersion5;
    constexpr auto kLeftFree = static_cast<Bytes>(1.2 * kGiB);
    const Bytes most = std::max<Bytes>(job_.device.capacity - kLeftFree, 0);
    Bytes bytes = 0;
    for (const Parameter* parameter : parameters_) {
      const Bytes unquantised = parameter->shape.numel() * size_of(parameter->dtype);
      if (!exact) {
        if (parameter->module != head_) bytes += unquantised;
      } else if (parameter->kind == Parameter::Kind::Quantised) {
        bytes += layers_[parameter->module]->expected_bytes();
      } else if (parameter->kind != Parameter::Kind::Buffer) {
        bytes += unquantised;
      }
      bytes = std::min(bytes, most);
    }
    scratch("allocator warm-up", bytes / (exact ? 2 : 4) * 2);
  }

  const Job& job_;
  std::vector<Parameter*> parameters_;
  std::vector<QuantisedLinear*> layers_;  // by module
  std::vector<bool> stored_in_fp8_;       // likewise
  std::map<const Parameter*, std::shared_ptr<QuantisedLinear>> stacks_;
  ModuleId head_ = 0;
};

// Axolotl goes by names, so all that is inside a norm counts as one.
bool is_end_or_norm(const Module& module) {
  const std::string& name = module.name();
  const std::string leaf = name.substr(name.rfind('.') + 1);
  return name.find("norm") != std::string::npos || name.find("embed_tokens") != std::string::npos ||
         is_among(leaf, "lm_head embed_in embed_out") ||
         (module.role == Module::Role::Embedding && leaf == "embeddings");
}

// Module.to(), which takes the buffers too. On the host it costs the device nothing.
void cast_own(const Module& module, DType dtype) {
  for (const auto& parameter : module.layer->parameters) {
    if (parameter->kind == Parameter::Kind::Quantised || !is_differentiable(parameter->dtype))
      continue;
    parameter->cast(dtype);
  }
}

// ModelLoader._convert_embedding_modules_dtype
void cast_ends_and_norms(models::Model& model, DType dtype) {
  for (const Module* module : under(model.parts.modules.root())) {
    const bool is_router = dtype == DType::Float32 && module->name().ends_with(".gate");
    if (is_router || is_end_or_norm(*module)) cast_own(*module, dtype);
  }
}

// prepare_model_for_kbit_training, and TRL's cast back.
void upcast_unquantised(models::Model& model) {
  const Job& job = model.parts.job;
  for (const Module* module : under(model.parts.modules.root())) {
    if (job.upcast == Upcast::Others && is_end_or_norm(*module)) continue;
    for (const auto& parameter : module->layer->parameters) {
      if (parameter->kind == Parameter::Kind::Quantised ||
          parameter->kind == Parameter::Kind::Buffer)
        continue;
      if (is_half(parameter->dtype)) parameter->cast(DType::Float32);
    }
  }
  state().empty_cache();
  if (job.upcast != Upcast::Norms) return;
  for (const Module& module : model.parts.modules) {
    if (module.role != Module::Role::Embedding && module.role != Module::Role::Head) continue;
    if (module.weight().kind != Parameter::Kind::Quantised) module.weight().cast(job.dtype);
  }
}

}  // namespace

void load_checkpoint(models::Model& model) {
  const Job& job = model.parts.job;
  // Several ranks load with no device_map, and so dequantise on the host.
  const bool is_alone = job.parallel.ranks == 1 && job.parallel.as<Replicated>() != nullptr &&
                        job.device.runtime != Runtime::Xla;
  if (job.quantisation != Quantisation::None || job.loads_on_device ||
      (is_alone && job.model.quantised))
    CheckpointLoader(model).load();
}

void upcast_loaded(models::Model& model) {
  const Job& job = model.parts.job;
  if (job.fp32_embeddings != Fp32Embeddings::No) cast_ends_and_norms(model, DType::Float32);
  if (job.upcast != Upcast::None) upcast_unquantised(model);
  if (job.fp32_embeddings == Fp32Embeddings::Briefly) cast_ends_and_norms(model, job.loaded_dtype);
  if (job.fp32_embeddings != Fp32Embeddings::No) state().empty_cache();
}

}  // namespace dryfit::training
