// The defaults are those of the classes in Transformers' utils/quantization_config.py.

#include "input/quantization_config.h"

#include "core/text.h"
#include "input/config_values.h"

namespace dryfit {
namespace {

using Method = StoredQuantisation::Method;

constexpr std::int64_t kLargestGroup = 1 << 20;
constexpr std::size_t kMostSkippedModules = 10'000;

[[noreturn]] void refuse_quantisation(const ConfigKeys& keys, std::string_view key) {
  keys.refuse(key,
              "which is not modelled. Give the model that this one was made from, with "
              "--load_in_4bit or --load_in_8bit, or try the job with `dryfit run`.");
}

void require_off(const ConfigKeys& keys, std::string_view names) {
  for (const std::string& key : split(names, " ")) {
    if (keys.is_truthy(key)) refuse_quantisation(keys, key);
  }
}

// The key is absent, or has this text.
void require_text(const ConfigKeys& keys, std::string_view key, std::string_view texts) {
  if (keys.has_value(key) && !is_among(to_lower(keys.text(key)), texts))
    refuse_quantisation(keys, key);
}

std::optional<std::vector<std::string>> read_skipped(const ConfigKeys& keys, std::string_view key) {
  if (!keys.has_value(key)) return std::nullopt;
  std::vector<std::string> skipped = keys.texts(key);
  if (skipped.size() > kMostSkippedModules)
    keys.refuse(key, fmt::format("and at most {} names are read.", kMostSkippedModules));
  return skipped;
}

DType read_bnb_dtype(const ConfigKeys& keys, std::string_view key, std::string_view usual) {
  return choose<DType>(keys, key, keys.text(key, usual),
                       {{"float32", DType::Float32},
                        {"bfloat16", DType::BFloat16},
                        {"float16", DType::Float16},
                        {usual == "uint8" ? usual : "", DType::UInt8}});
}

StoredQuantisation read_bitsandbytes(const ConfigKeys& keys) {
  const bool four = keys.flag("load_in_4bit", false);
  if (four == keys.flag("load_in_8bit", false))
    keys.refuse("load_in_4bit", "but exactly one of it and load_in_8bit must be true.");
  StoredQuantisation stored = {.method = four ? Method::Bnb4bit : Method::Bnb8bit,
                               .skipped = read_skipped(keys, "llm_int8_skip_modules"),
                               .bits = four ? 4 : 8};
  if (!four) {
    require_off(keys, "llm_int8_has_fp16_weight");
    return stored;
  }
  stored.nested = keys.flag("bnb_4bit_use_double_quant", false);
  stored.compute_dtype = read_bnb_dtype(keys, "bnb_4bit_compute_dtype", "float32");
  if (const DType storage = read_bnb_dtype(keys, "bnb_4bit_quant_storage", "uint8");
      storage != DType::UInt8) {
    stored.storage_dtype = storage;
  }
  return stored;
}

StoredQuantisation read_fp8(const ConfigKeys& keys) {
  require_off(keys, "modules_to_convert");
  require_text(keys, "expert_dtype", "fp8");
  require_text(keys, "activation_scheme", "dynamic static");
  StoredQuantisation stored = {.method = Method::Fp8,
                               .skipped = read_skipped(keys, "modules_to_not_convert"),
                               .bits = 8,
                               .dequantise = keys.flag("dequantize", false)};
  if (!stored.skipped) stored.skipped = read_skipped(keys, "ignored_layers");
  if (keys.is_null("weight_block_size")) return stored;
  const auto sides = keys.integers("weight_block_size", {128, 128}, 1, kLargestGroup);
  if (sides.size() != 2 || sides[0] != sides[1]) refuse_quantisation(keys, "weight_block_size");
  stored.group = sides[0];
  return stored;
}

StoredQuantisation read_gptq_or_awq(const ConfigKeys& keys, Method method) {
  const bool awq = method == Method::Awq;
  require_off(keys, "dynamic lm_head modules_in_block_to_quantize block_name_to_quantize do_fuse");
  for (const std::string_view key : {"format", "checkpoint_format"})
    require_text(keys, key, awq ? "gemm" : "gptq gptq_v2");
  if (awq) require_text(keys, "version", "gemm");
  const std::int64_t bits = keys.integer("bits", 4, 1, 16);
  if (bits != 4 && (awq || (bits != 2 && bits != 8))) refuse_quantisation(keys, "bits");
  const std::int64_t group = keys.integer("group_size", 128, -1, kLargestGroup);
  return {.method = method,
          .skipped = awq ? read_skipped(keys, "modules_to_not_convert") : std::nullopt,
          .bits = bits,
          .group = std::max<std::int64_t>(group, 0)};
}

StoredQuantisation read_method(const ConfigKeys& keys) {
  const std::string method = to_lower(keys.text("quant_method"));
  if (method == "bitsandbytes" || keys.is_truthy("load_in_4bit") || keys.is_truthy("load_in_8bit"))
    return read_bitsandbytes(keys);
  if (method == "mxfp4") return {.method = Method::Mxfp4, .dequantise = true};
  if (method == "fp8") return read_fp8(keys);
  if (method == "gptq") return read_gptq_or_awq(keys, Method::Gptq);
  if (method == "awq") return read_gptq_or_awq(keys, Method::Awq);
  keys.refuse("quant_method",
              "which is not modelled, as bitsandbytes, mxfp4, fp8, gptq and awq are. Give the "
              "model that this one was made from, with --load_in_4bit or --load_in_8bit.");
}

}  // namespace

std::optional<StoredQuantisation> read_quantization_config(const ConfigKeys& config) {
  for (const ConfigKeys& keys : {config, config.object("text_config")}) {
    require_off(keys, "compression_config");
    if (keys.is_truthy("quantization_config"))
      return read_method(keys.object("quantization_config"));
  }
  return std::nullopt;
}

}  // namespace dryfit
