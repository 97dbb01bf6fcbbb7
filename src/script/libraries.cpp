// What is known of libraries' functions without their code.

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "script/evaluator.h"

namespace dryfit::script {
namespace {

constexpr int kAmpere = 80;

// Defaults that scripts read back, of the classes that HfArgumentParser fills.
struct Options {
  std::string_view type;
  std::string_view defaults;
};
constexpr Options kModelConfig = {
    "ModelConfig",
    "model_name_or_path=None model_revision=main dtype=float32 torch_dtype=None "
    "trust_remote_code=False attn_implementation=None use_peft=False lora_r=16 lora_alpha=32 "
    "lora_dropout=0.05 lora_target_modules=None lora_target_parameters=None "
    "lora_modules_to_save=None lora_task_type=CAUSAL_LM use_rslora=False use_dora=False "
    "load_in_8bit=False load_in_4bit=False bnb_4bit_quant_type=nf4 use_bnb_nested_quant=False "
    "bnb_4bit_quant_storage=None"};
constexpr Options kTrainingArguments = {
    "TrainingArguments",
    "do_train=False do_eval=False do_predict=False eval_strategy=no fp16=False bf16=False "
    "gradient_checkpointing=False gradient_checkpointing_kwargs=None deepspeed=None "
    "per_device_train_batch_size=8 per_device_eval_batch_size=8 gradient_accumulation_steps=1 "
    "resume_from_checkpoint=None push_to_hub=False use_liger_kernel=False"};
// TRL's configs change some of those from release to release.
constexpr Options kTrlConfig = {
    "Config",
    "do_train=False do_eval=False do_predict=False eval_strategy=no fp16=False deepspeed=None "
    "gradient_accumulation_steps=1 resume_from_checkpoint=None push_to_hub=False "
    "model_init_kwargs=None trust_remote_code=False use_liger_kernel=False"};

std::optional<std::string> default_in(const Options& options, const std::string& name) {
  for (const std::string& entry : split(options.defaults, " ")) {
    if (entry.starts_with(name + '=')) return entry.substr(name.size() + 1);
  }
  return std::nullopt;
}

const Options* options_of(const Object& call) {
  const std::string dotted = dotted_name(*call.parent);
  if (dotted.ends_with(kTrainingArguments.type)) return &kTrainingArguments;
  if (!dotted.starts_with("trl.") || !dotted.ends_with(kTrlConfig.type)) return nullptr;
  return dotted.ends_with(kModelConfig.type) ? &kModelConfig : &kTrlConfig;
}

}  // namespace

bool is_option_of_model(const std::string& name) {
  return default_in(kModelConfig, name).has_value();
}

// A config gives back what it was made with.
Object* Evaluator::known_attribute(Object* object, const std::string& name) {
  if (name == "argv" && dotted_name(*object) == "sys") {
    Objects words = {string(frame_->source->path)};
    for (const auto& [text, is_known] : surroundings_.arguments)
      words.push_back(is_known ? string(text) : unknown());
    return list(words);
  }
  if (name == "model_max_length") return value_of(object->keywords, name);
  const std::string_view type = last_name(*object);
  if (!object->is(Kind::Call) || !(type.ends_with("Config") || type.ends_with("Arguments")))
    return nullptr;
  if (Object* given = value_of(object->keywords, name)) return given;
  const Options* options = object->is_open ? nullptr : options_of(*object);
  const auto usual = options != nullptr ? default_in(*options, name) : std::nullopt;
  if (!usual) return nullptr;
  Object* value = flag_value({name, "", {*usual}}, "");
  value->site = {};
  value->flag = object->flag.empty() ? "" : "--" + name;
  return value;
}

Object* Evaluator::call_known(const std::string& dotted, const Arguments& arguments) {
  const std::string_view name = std::string_view(dotted).substr(dotted.rfind('.') + 1);
  Object* first = arguments.get(0);
  if (Object* answer = ask_hardware(dotted, arguments)) return answer;
  if (name == "ArgumentParser") {
    Object* parser = make(Kind::Parser);
    parser->is_open = value_of(arguments.keywords, "parents") != nullptr;
    return parser;
  }
  if (is_among(name, "Namespace SimpleNamespace"))
    return record(Kind::Instance, arguments.keywords, arguments.is_open);
  if (is_among(dotted, "dataclasses.field pydantic.Field")) {
    if (Object* usual = arguments.get(0, "default")) return usual;
    Object* factory = value_of(arguments.keywords, "default_factory");
    return factory != nullptr ? call(factory, {}) : unknown();
  }
  if (first == nullptr) return nullptr;
  if (is_among(name, "HfArgumentParser TrlParser")) {
    Object* parser = make(Kind::Parser, "dataclasses");
    parser->keywords = {{"types", first->is(Kind::List) ? first : list({first})}};
    return parser;
  }
  if (is_among(dotted, "os.getenv os.environ.get"))
    return variable(*first, arguments.get(1, "default"));
  if (dotted == "os.environ.setdefault" && arguments.items.size() == 2) {
    Object* value = variable(*first, arguments.items[1]);
    store_item(attribute(module_named("os"), "environ"), *first, value, {});
    return value;
  }
  if (dotted == "os.path.join") return string_method("/", "join", {{list(arguments.items)}});
  if (dotted == "dataclasses.asdict") {
    Object* view = reflect("vars", arguments);
    view->parent = nullptr;
    return view;
  }
  if (is_among(dotted, "copy.copy copy.deepcopy") && first->is(Kind::Dict))
    return dict_method(first, "copy", {});
  if (dotted == "functools.partial") {
    Object* bound = make(Kind::Bound, "", first);
    bound->items.assign(arguments.items.begin() + 1, arguments.items.end());
    bound->keywords = arguments.keywords;
    bound->is_open = arguments.is_open;
    return bound;
  }
  if (is_among(dotted, "fire.Fire typer.run")) return call_with_flags(first);
  return dotted.starts_with("trl.") ? call_trl_helper(name, first) : nullptr;
}

Object* Evaluator::ask_hardware(const std::string& dotted, const Arguments& arguments) {
  const std::optional<int> capability = surroundings_.capability;
  if (dotted == "torch.cuda.device_count" && surroundings_.devices)
    return number(static_cast<double>(*surroundings_.devices));
  if (!capability) return nullptr;
  if (is_among(dotted, "torch.cuda.is_available torch.accelerator.is_available"))
    return boolean(true);
  if (dotted == "torch.accelerator.current_accelerator")
    return record(Kind::Instance, {{"type", string("cuda")}}, true);
  if (is_among(dotted, "torch.backends.mps.is_available torch.xpu.is_available") ||
      dotted.ends_with(".is_torch_xla_available"))
    return boolean(false);
  if (is_among(dotted, "torch.cuda.get_device_capability torch.cuda.get_device_properties")) {
    Object* major = number(std::floor(*capability / 10.0));
    Object* minor = number(*capability % 10);
    return dotted.ends_with("capability")
               ? list({major, minor})
               : record(Kind::Instance,
                        {{"major", major},
                         {"minor", minor},
                         {"total_memory", number(static_cast<double>(surroundings_.memory))}},
                        true);
  }
  const bool is_native = *capability >= kAmpere;
  if (dotted.ends_with("is_bfloat16_supported") || dotted.ends_with("is_bf16_supported")) {
    // PyTorch counts emulation unless it is told not to. Unsloth replaces its function.
    const Object* emulates = arguments.get(0, "including_emulation");
    return boolean(is_native || (dotted.starts_with("torch.") && !modules_.contains("unsloth") &&
                                 (emulates == nullptr || truth_of(*emulates) == true)));
  }
  return dotted.ends_with(".is_torch_bf16_gpu_available") ? boolean(true) : nullptr;
}

// One that the launch does not set has its default, and without a default it is unknown.
Object* Evaluator::variable(const Object& name, Object* otherwise) {
  if (!name.is(Kind::Str)) return unknown();
  if (Object* own = value_of(attribute(module_named("os"), "environ")->fields, name.text))
    return own;
  const auto word = surroundings_.variable ? surroundings_.variable(name.text) : std::nullopt;
  if (word) return word->is_known ? string(word->text) : unknown();
  return otherwise != nullptr ? otherwise : unknown();
}

// trl/trainer/utils.py
Object* Evaluator::call_trl_helper(std::string_view name, Object* options) {
  const bool adapts = name == "get_peft_config";
  if (!adapts && name != "get_quantization_config") return nullptr;
  const auto is_on = [&](const char* option) { return truth_of(*attribute(options, option)); };
  const auto four_bit = is_on(adapts ? "use_peft" : "load_in_4bit");
  const auto eight_bit = adapts ? std::optional(false) : is_on("load_in_8bit");
  if (!four_bit || !eight_bit) return nullptr;
  if (!*four_bit && !*eight_bit) return none();
  Arguments arguments;
  for (const std::string& pair :
       split(adapts      ? "task_type=lora_task_type r=lora_r target_modules=lora_target_modules "
                           "target_parameters=lora_target_parameters lora_dropout=lora_dropout "
                           "use_dora=use_dora modules_to_save=lora_modules_to_save"
             : *four_bit ? "load_in_4bit=load_in_4bit bnb_4bit_compute_dtype=dtype "
                           "bnb_4bit_use_double_quant=use_bnb_nested_quant "
                           "bnb_4bit_quant_storage=bnb_4bit_quant_storage"
                         : "load_in_8bit=load_in_8bit",
             " ")) {
    const std::size_t equals = pair.find('=');
    arguments.keywords.push_back(
        {pair.substr(0, equals), attribute(options, pair.substr(equals + 1))});
  }
  Object* config = call_library(
      term(Kind::Import, nullptr, adapts ? "peft.LoraConfig" : "transformers.BitsAndBytesConfig"),
      std::move(arguments));
  config->site = {};
  return config;
}

}  // namespace dryfit::script
