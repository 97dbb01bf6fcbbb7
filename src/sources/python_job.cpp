#include "sources/python_job.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "frameworks/reader.h"
#include "sources/python_lengths.h"
#include "sources/python_model.h"

namespace dryfit {
namespace {

using script::Object;
using script::Step;

constexpr std::size_t kMostTrainers = 16;
// Of a trainer's subclass, the methods that hold no tensors.
constexpr std::string_view kQuietOverrides =
    "__init__ log* save* _save* *_sampler create_model_card create_scheduler _tag_names";

bool is_call(const Step& step, std::string_view names) {
  return step.stored.value == nullptr && is_among(last_name(*step.subject), names);
}

std::string package_of(const Object& term) {
  const Object* root = &term;
  while (root->is_term() && root->parent != nullptr) root = root->parent;
  return root->is(Object::Kind::Import) ? root->text.substr(0, root->text.find('.')) : "";
}

bool makes_a_trainer(const Step& step) {
  const std::string_view name = last_name(*step.subject);
  return step.stored.value == nullptr && name.ends_with("Trainer") && !name.starts_with("Patch") &&
         !is_among(package_of(*step.subject), "tokenizers lightning pytorch_lightning");
}

// Whether it is the trainer, or what a function such as train_on_responses_only made of it.
bool is_trainer_or_wrapper(const Object* object, const Object* trainer) {
  while (object != nullptr && library_object(object) != trainer) {
    if (object->is(Object::Kind::Unknown)) return std::ranges::count(object->items, trainer) > 0;
    object = object->is(Object::Kind::Call) ? argument_of(*object, 0, "trainer") : nullptr;
  }
  return object != nullptr;
}

bool calls_method_of(const Step& step, const Object* trainer, std::string_view names) {
  return is_call(step, names) && is_trainer_or_wrapper(step.subject->parent->parent, trainer);
}

// Those that a subclass adds to the trainer's config, and that so mean nothing to the trainer.
std::string own_fields_of(const Object* type) {
  std::string own;
  for (const script::Field& field : type != nullptr ? type->keywords : script::Fields()) {
    const bool is_of_trainer =
        is_among(field.name,
                 "eval_strategy max_length max_seq_length packing padding_free loss_type beta") ||
        std::ranges::any_of(training_arguments().rows,
                            [&](const KeyRow& row) { return row.setting.name() == field.name; });
    if (!is_of_trainer) own += field.name + ' ';
  }
  return own;
}

class JobFinder {
 public:
  // `trainer` is null for a hand-written loop. `start` is the step that starts training.
  JobFinder(PythonJob& job, const std::string& line, const Object* trainer, const Step& start,
            const Object* model)
      : execution_(*job.execution),
        keys_(job, line),
        trainer_(trainer),
        start_(start),
        given_model_(model),
        model_(keys_, model, trainer) {}

  void read(const std::set<const Object*>& trained_elsewhere) {
    trainer_ != nullptr ? read_trainer() : read_loop();
    for (const Step& step : execution_.steps) {
      const bool is_before = &step < &start_;
      if (is_before && (model_.read(step) || read_store(step)) &&
          !execution_.is_sure_with(step, start_)) {
        keys_.doubt(step.stored.value != nullptr ? step.stored.name : last_name(*step.subject),
                    step.site,
                    fmt::format("whether `{}` runs cannot be known from the text. It is planned as "
                                "if it does",
                                printable(quoted(step.site))));
      }
      if (step.stored.value == nullptr) read_call(step, is_before, trained_elsewhere);
    }
    add_tokenizer_lengths(keys_, execution_, start_);
  }

 private:
  void read_trainer() {
    const Object& trainer = *trainer_;
    const std::string_view name = last_name(trainer);
    // The second argument of these is a model.
    const bool has_second =
        is_among(name, "DPOTrainer KTOTrainer GKDTrainer GRPOTrainer RLOOTrainer");
    keys_.add_call("trainer.", trainer,
                   has_second ? "- - - - -" : "- - data_collator train_dataset eval_dataset",
                   "model args peft_config ref_model teacher_model reward_funcs callbacks");
    keys_.add_text("trainer.package", package_of(trainer), trainer.site);
    if (given_model_ != nullptr && model_.loader() == nullptr) read_model_name();
    config_ = library_object(argument_of(trainer, has_second ? 2 : 1, "args"));
    if (config_ != nullptr && config_->is(Object::Kind::Call) &&
        (last_name(*config_).ends_with("Config") || last_name(*config_).ends_with("Arguments"))) {
      keys_.add_call("", *config_, "output_dir", own_fields_of(config_->subclass));
      model_.add_quantisation(*config_);
      add_shared_length(keys_, *config_);
    } else if (config_ != nullptr && !config_->is(Object::Kind::None)) {
      keys_.doubt("args", trainer.site, "the trainer's arguments cannot be known from the text");
    }
    model_.add_quantisation(trainer);
    model_.add_adapter(value_of(trainer.keywords, "peft_config"), trainer.site);
    const std::size_t second = has_second ? 1 : trainer.items.size();
    if (name.starts_with("GRPO") || name.starts_with("RLOO")) {
      add_second_model("reward_model", argument_of(trainer, second, "reward_funcs"));
    } else {
      const bool distils = name.starts_with("GKD") || name.starts_with("Distillation");
      add_second_model(distils ? "teacher_model" : "ref_model",
                       argument_of(trainer, second, "ref_model teacher_model"));
    }
    const Object* loss = value_of(trainer.keywords, "loss");
    if (loss != nullptr && loss->is(Object::Kind::Call))
      keys_.add_call("loss.", *loss, "-", "model");
    const Object* collator = library_object(value_of(trainer.keywords, "data_collator"));
    if (collator != nullptr && collator->is(Object::Kind::Call))
      keys_.add_call("data_collator.", *collator, "- -", "model tokenizer processor");
    read_columns(value_of(trainer.keywords, "train_dataset"));
    doubt_overrides(trainer.subclass);
    doubt_callbacks(value_of(trainer.keywords, "callbacks"));
  }

  void read_model_name() {
    const script::Field* keyword = find_field(trainer_->keywords, "model");
    keys_.add("trainer.model",
              keyword != nullptr ? *keyword : script::Field{"model", trainer_->items[0]},
              trainer_->site);
    const bool takes_a_name = is_among(package_of(*trainer_), "trl unsloth");
    if (takes_a_name ? given_model_->is_term() || given_model_->is(Object::Kind::Instance)
                     : !given_model_->is_constant())
      keys_.doubt("model", trainer_->site,
                  "how the trainer's model is made cannot be known from the text");
  }

  // Of a data set that is written out.
  void read_columns(const Object* data) {
    if (data == nullptr || last_name(*data) != "from_dict" || data->items.empty()) return;
    const Object& columns = *data->items[0];
    if (!columns.is(Object::Kind::Dict) || columns.is_open) return;
    const auto texts = std::ranges::count_if(columns.fields, [](const script::Field& column) {
      return !is_among(column.name, "label labels score scores");
    });
    keys_.add_text("train_dataset.columns", std::to_string(texts), data->site);
  }

  // It is planned as loaded in the way that the trained model is.
  void add_second_model(const std::string& key, const Object* given) {
    using enum Object::Kind;
    if (given == nullptr) return;
    if (given->is(List) && !given->is_open) {
      for (const Object* one : given->items) add_second_model(key, one->is(List) ? nullptr : one);
      return;
    }
    if (given->is(None) || given->is(Function) || given->is(Bound) || given->is(Instance) ||
        (key == "reward_model" && given->is_term() && package_of(*given) == "trl"))
      return;
    const Object* loader = given->is(Item) ? given->parent : given;
    const Object* name = given->is(Str) ? given
                         : loads_a_model(*loader)
                             ? argument_of(*loader, 0, "pretrained_model_name_or_path model_name")
                             : nullptr;
    if (name == nullptr || !name->is(Str) || keys_.has(key)) {
      return keys_.doubt(key, trainer_->site,
                         fmt::format("the trainer may be given a further model, as its {}", key));
    }
    keys_.add_text(key, name->text, given->site);
    second_models_.insert(loader);
    if (given->is(Str)) return;
    for (const char* keyword : {"dtype", "torch_dtype", "quantization_config", "load_in_4bit"}) {
      const Object* own = value_of(loader->keywords, keyword);
      const Object* first =
          model_.loader() != nullptr ? value_of(model_.loader()->keywords, keyword) : nullptr;
      if (own != first && (own == nullptr || first == nullptr || are_equal(*own, *first) != true)) {
        keys_.doubt(key, loader->site,
                    fmt::format("the {} is loaded with another {} than the model", key, keyword));
      }
    }
  }

  void doubt_overrides(const Object* type) {
    if (type == nullptr || !type->is(Object::Kind::Class) || !subclasses_.insert(type).second)
      return;
    for (const script::Field& method : type->fields) {
      if (method.value->is_constant() || matches_any(method.name, split(kQuietOverrides, " ")))
        continue;
      keys_.doubt(method.name, method.value->site,
                  fmt::format("{} has its own {}, which is not understood", printable(type->text),
                              printable(method.name)));
    }
    for (const Object* base : type->items) {
      if (base->is_term() && base != trainer_->parent)
        keys_.doubt(last_name(*base), type->site,
                    fmt::format("{} also extends {}, which is not understood",
                                printable(type->text), printable(last_name(*base))));
      doubt_overrides(base);
    }
  }

  // One of the script's own matters if it names the model at all.
  void doubt_callbacks(const Object* callbacks) {
    if (callbacks == nullptr) return;
    for (const Object* one :
         callbacks->is(Object::Kind::List)
             ? std::vector<const Object*>(callbacks->items.begin(), callbacks->items.end())
             : std::vector{callbacks}) {
      const Object* type = one->is(Object::Kind::Instance) ? one->parent : one;
      if (type == nullptr || !type->is(Object::Kind::Class)) continue;
      const std::string_view code = type->site.text();
      if (code.find("generate(") == code.npos && code.find("model(") == code.npos &&
          code.find("requires_grad") == code.npos)
        continue;
      keys_.doubt(type->text, type->site,
                  fmt::format("the callback {} uses the model, which is not modelled",
                              printable(type->text)));
    }
  }

  void read_loop() {
    keys_.add_text("trainer.class", "loop", start_.site);
    keys_.doubt("loop", start_.site,
                "the script has a training loop of its own, which is planned as a plain one. "
                "`dryfit run` sees what it does");
    const auto loader = std::ranges::find_if(
        execution_.steps, [](const Step& step) { return is_call(step, "DataLoader"); });
    if (loader == execution_.steps.end()) return;
    if (const script::Field* size = find_field(loader->subject->keywords, "batch_size"))
      keys_.add("per_device_train_batch_size", *size, loader->site);
  }

  // Returns whether it moves memory.
  bool read_store(const Step& step) {
    if (step.stored.value == nullptr) return false;
    const Object& subject = *step.subject;
    const std::string& name = step.stored.name;
    const bool is_of_trainer = trainer_ != nullptr && is_trainer_or_wrapper(&subject, trainer_);
    if (&subject == config_ || (subject.text == "args" && subject.parent == trainer_)) {
      keys_.add(name, step.stored, step.site);
      return look_up_setting(name) != nullptr || name.ends_with("_kwargs") ||
             name == "eval_strategy";
    }
    if (dotted_name(subject) == "os.environ") {
      // Once a model is on the device, the allocator has read its options.
      const bool is_late =
          model_.loader() != nullptr && model_.loader()->serial < step.stored.value->serial;
      if (!is_late) keys_.add("env." + name, step.stored, step.site);
      return name.ends_with("ALLOC_CONF");
    }
    // A subclass keeps its own numbers there.
    const bool is_own = is_of_trainer && trainer_->subclass != nullptr;
    const bool patches =
        !dotted_name(subject).empty() && !dotted_name(subject).starts_with("torch.backends") &&
        !dotted_name(subject).starts_with("torch._") &&
        is_among(package_of(subject), "torch transformers trl peft accelerate unsloth unsloth_zoo");
    if (patches || (is_of_trainer && (!step.stored.value->is_constant() || !is_own) &&
                    !name.ends_with("_dataset") && name != "data_collator")) {
      keys_.doubt(name, step.site,
                  fmt::format("`{}` changes a library, in a way that is not understood",
                              printable(quoted(step.site))));
    }
    return false;
  }

  void read_call(const Step& step, bool is_before,
                 const std::set<const Object*>& trained_elsewhere) {
    static const Names kPatching = split(
        "apply_liger* replace_* patch_* monkey* *_patch set_default_dtype set_default_tensor_type "
        "set_per_process_memory_fraction exec",
        " ");
    const Object& call = *step.subject;
    const std::string_view name = last_name(call);
    if (loads_a_model(call) && &call != model_.loader() && !second_models_.contains(&call) &&
        (is_before || !trained_elsewhere.contains(&call))) {
      keys_.doubt("second_model", step.site,
                  fmt::format("`{}` loads a second model{}, which is not counted",
                              printable(quoted(step.site)), is_before ? "" : " after training"));
    } else if (trainer_ != nullptr && calls_method_of(step, trainer_, "evaluate predict")) {
      keys_.add_text(name == "predict" ? "do_predict" : "do_eval", "true", step.site);
    } else if (trainer_ != nullptr && calls_method_of(step, trainer_, "add_callback")) {
      doubt_callbacks(argument_of(call, 0, "callback"));
    } else if (trainer_ != nullptr && name == "backward") {
      keys_.doubt("loop", step.site, "the script also runs a backward pass of its own");
    } else if (!is_before && is_among(name, "generate fast_generate merge_and_unload")) {
      keys_.note(step.site, fmt::format("`{}` is no part of training, and is not planned", name));
    } else if (is_before && package_of(call) == "_notebook" && !call.items.empty()) {
      read_magic(call);
    } else if (is_before && matches_any(name, kPatching) && !dotted_name(*call.parent).empty()) {
      keys_.doubt(name, step.site,
                  fmt::format("`{}` may change a library, in a way that is not understood",
                              printable(quoted(step.site))));
    }
  }

  void read_magic(const Object& call) {
    const std::string& text = call.items[0]->text;
    const Names words = split(text, " =\"'");
    if (last_name(call) == "env" && words.size() > 1) {
      keys_.add_text("env." + words[0],
                     trim(text.substr(std::min(text.find_first_of(" ="), text.size()) + 1)),
                     call.site);
    } else if (is_among(last_name(call), "run skip")) {
      keys_.doubt("magics", call.site, "a magic, or a cell that is not Python, is not read");
    } else if (const auto pin = std::ranges::find(words, "transformers");
               text.find("transformers==") != std::string::npos && pin + 1 < words.end()) {
      keys_.add_text("pip.transformers", *(pin + 1), call.site);
    }
  }

  const script::Execution& execution_;
  PythonKeys keys_;
  const Object* trainer_;
  const Step& start_;
  const Object* given_model_;
  PythonModel model_;
  const Object* config_ = nullptr;
  std::set<const Object*> second_models_;
  std::set<const Object*> subclasses_;
};

const Dialect& dialect_of(const script::Execution& execution) {
  for (const Object& object : execution.objects) {
    if (!object.is(Object::Kind::Import)) continue;
    if (const Dialect* own = dialect_with(&Dialect::package, package_of(object))) return *own;
  }
  return python_dialect();
}

struct Training {
  const Object* trainer;
  const Step* start;
  const Object* model;
};

std::vector<Training> find_trainings(const std::vector<Step>& steps) {
  std::vector<Training> trained;
  std::vector<Training> idle;
  for (const Step& made : steps) {
    if (!makes_a_trainer(made) || trained.size() > kMostTrainers || idle.size() > kMostTrainers)
      continue;
    const auto start = std::ranges::find_if(
        steps, [&](const Step& step) { return calls_method_of(step, made.subject, "train"); });
    const Object* model = argument_of(*made.subject, 0, "model");
    start != steps.end() ? trained.push_back({made.subject, &*start, model})
                         : idle.push_back({made.subject, &made, model});
  }
  if (!trained.empty() || !idle.empty()) return trained.empty() ? idle : trained;
  const auto backward =
      std::ranges::find_if(steps, [](const Step& step) { return is_call(step, "backward"); });
  const auto loading =
      std::ranges::find_if(steps, [](const Step& step) { return loads_a_model(*step.subject); });
  if (backward == steps.end()) return {};
  if (loading == steps.end()) return {{nullptr, &*backward, nullptr}};
  // Of a model and its tokenizer, the first.
  const auto first = std::ranges::find_if(steps, [&](const Step& step) {
    const Object* given = step.subject->items.empty() ? nullptr : step.subject->items[0];
    return given != nullptr && given->is(Object::Kind::Item) && given->parent == loading->subject &&
           given->text == "0";
  });
  return {
      {nullptr, &*backward, first != steps.end() ? first->subject->items[0] : loading->subject}};
}

}  // namespace

std::vector<PythonJob> find_python_jobs(const std::shared_ptr<const script::Execution>& execution,
                                        const std::string& line) {
  const std::vector<Training> trainings = find_trainings(execution->steps);
  if (trainings.size() > kMostTrainers) {
    throw Error("{} starts over {} trainers. Give the settings of one as flags.",
                printable(execution->modules.front().source.path), kMostTrainers);
  }
  // A model that a later trainer loads is that job's concern.
  std::set<const Object*> loaders;
  for (const Training& training : trainings) {
    PythonJob unused = {execution};
    PythonKeys keys(unused, line);
    loaders.insert(PythonModel(keys, training.model, training.trainer).loader());
  }
  std::vector<PythonJob> jobs;
  for (const auto& [trainer, start, model] : trainings) {
    PythonJob& job = jobs.emplace_back(PythonJob{execution, &dialect_of(*execution)});
    job.has_trainer = trainer != nullptr;
    JobFinder(job, line, trainer, *start, model).read(loaders);
  }
  return jobs;
}

}  // namespace dryfit
