#include "sources/programs.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "input/key_signs.h"

namespace dryfit {
namespace {

// By their commands and packages.
constexpr std::string_view kOtherFrameworks =
    "unsloth swift verl openrlhf litgpt megatron nemo torchtitan xtuner colossalai composer "
    "llmfoundry autotrain oumi mlx_lm diffusers";

// TRL's, whose names say nothing else.
constexpr std::string_view kOtherTrainers =
    "gold gmpo ssd asyncgrpo asyncdistillation iwopd serverdistillation";

[[noreturn]] void refuse_program(const std::string& place, const std::string& name,
                                 std::string_view what) {
  throw Error(
      "{}: {} looks like {}, which is not modelled. Use `dryfit run --gpu GPU -- COMMAND`, or add "
      "--ignore {} if it is plain fine-tuning with the Trainer.",
      printable(place), printable(name), what, printable(name));
}

// The folders and the file of a path, or the packages and the module.
Names parts_of(const std::string& program) {
  const bool is_path =
      program.ends_with(".py") || program.find_first_of("/\\") != std::string::npos;
  Names parts = split(to_lower(program), is_path ? "/\\" : ".");
  std::erase(parts, ".");
  if (!parts.empty() && parts.back().ends_with(".py")) parts.back().resize(parts.back().size() - 3);
  return parts;
}

// The word for another training than SFT in the file's name, or else its folder's. One that is not
// modelled comes first.
std::string training_word(const Names& parts) {
  Names words = words_in(parts.back());
  const auto has = [&](std::string_view word) { return std::ranges::count(words, word) > 0; };
  if (has("online") && has("dpo")) return "onlinedpo";
  const bool supervised = has("sft");
  std::erase_if(words, [](const std::string& word) { return other_training(word).empty(); });
  std::stable_partition(words.begin(), words.end(),
                        [](const std::string& word) { return !method_named(word); });
  if (!words.empty()) return words.front();
  const std::string& folder = parts[parts.size() - std::min<std::size_t>(parts.size(), 2)];
  return supervised || other_training(folder).empty() ? "" : folder;
}

// By the trainers that it constructs. Other frameworks and methods are refused.
std::optional<Method> method_in_source(const std::string& text, const Origin& origin,
                                       const std::string& name) {
  std::optional<Method> found;
  bool imports_trl = false;
  std::string_view kind;
  for (const std::string& line : split(text, "\n")) {
    const Names words = split(line.substr(0, line.find('#')), " .=,");
    if (words.size() > 1 && is_among(words[0], "import from")) {
      if (is_among(words[1], kOtherFrameworks))
        refuse_program(origin.place, name, "a script for the framework " + words[1]);
      imports_trl |= words[1] == "trl";
    }
    for (const std::string& word : words) {
      const std::size_t end = word.find("Trainer(");
      const std::string trainer = end == std::string::npos ? "" : to_lower(word.substr(0, end));
      if (other_training(trainer).empty() && !is_among(trainer, kOtherTrainers)) continue;
      kind = other_training(trainer);
      found = method_named(trainer);
      if (!found)
        refuse_program(origin.place, name, "a script for " + word.substr(0, end) + "Trainer");
    }
  }
  if (found && !imports_trl)
    refuse_program(origin.place, name, fmt::format("{} outside TRL", kind));
  return found;
}

// Gives the method, where the script is for another than SFT. Returns whether it is surely TRL's.
bool find_method(const Origin& origin, const Names& parts, bool is_of_trl, Files& files,
                 Settings& settings) {
  const std::string name = origin.key.substr(origin.key.find_last_of("/\\") + 1);
  if (settings.is_ignored(name)) return false;
  Names signs = words_in(parts.back());
  // The top of an absolute path is someone's disk, and says nothing.
  if (!origin.key.starts_with('/')) signs.push_back(parts.front());
  for (const std::string& word : signs) {
    if (is_among(word, kOtherFrameworks))
      refuse_program(origin.place, name, "part of the framework " + word);
  }
  if (parts.back().find("text_to_image") != std::string::npos)
    refuse_program(origin.place, name, other_training("diffusion"));

  const auto path =
      origin.key.ends_with(".py") ? find_named_file(origin.key, origin) : std::nullopt;
  if (std::error_code absent; path && std::filesystem::file_size(*path, absent) <= kLargestRecipe) {
    if (const auto method = method_in_source(files.text(path->string(), "script"), origin, name)) {
      settings.suggest("method", name_of(*method), "the trainer that the script makes");
      settings.suggest("framework", "trl", "the script imports it");
      return is_of_trl;
    }
  }
  const std::string word = training_word(parts);
  if (word.empty() || settings.is_flag("method")) return is_of_trl && !word.empty();
  const std::optional<Method> method = method_named(word);
  if (!method) refuse_program(origin.place, name, other_training(word));
  settings.suggest("method", name_of(*method), "the script's name says so");
  if (is_of_trl) return true;
  settings.doubt("method", fmt::format("{} is planned as TRL's {}, going by its name alone. Give "
                                       "--method, or --ignore {} if it is plain fine-tuning.",
                                       printable(name), title_of(*method), printable(name)));
  return false;
}

// The example scripts of Transformers, with their own defaults for the length.
struct Example {
  std::string_view prefix;
  const char* task;
  const char* length;
};
constexpr Example kExamples[] = {{"run_clm", "causal-lm", nullptr},
                                 {"run_mlm", "masked-lm", nullptr},
                                 {"run_qa", "qa", "384"},
                                 {"run_glue", "seq-cls", "128"},
                                 {"run_classification", "seq-cls", "128"}};

bool is_among_trl_scripts(const Names& parts) {
  return parts.size() > 2 && parts[parts.size() - 2] == "scripts" &&
         is_among(parts[parts.size() - 3], "trl examples");
}

void suggest_for_example(const std::string& script, Settings& settings) {
  for (const auto& [prefix, task, length] : kExamples) {
    if (!script.starts_with(prefix)) continue;
    settings.suggest("task", task, "what " + printable(script) + " trains");
    if (length != nullptr) settings.suggest("max_length", length, printable(script) + "'s default");
  }
  if (script.starts_with("run_clm"))
    settings.suggest("fixed_length", "true", "it joins texts into equal blocks");
}

}  // namespace

const Dialect* dialect_of_command(const std::string& program) {
  const Names parts = parts_of(program);
  // As a command, a module, or that module's file.
  for (std::size_t count = 1; count <= parts.size(); ++count) {
    const std::string name = fmt::format("{}", fmt::join(std::span(parts).last(count), "."));
    if (const Dialect* dialect = dialect_with(&Dialect::commands, name)) return dialect;
  }
  return nullptr;
}

bool is_known_program(const std::string& program) {
  const Names parts = parts_of(program);
  return parts.empty() || dialect_of_command(program) != nullptr || is_among_trl_scripts(parts) ||
         std::ranges::any_of(kExamples, [&](const Example& example) {
           return parts.back().starts_with(example.prefix);
         });
}

Program recognise_program(const Origin& origin, Files& files, Settings& settings) {
  const Names parts = parts_of(origin.key);
  if (parts.empty()) return {};
  const std::string& name = parts.back();
  if (const Dialect* own = dialect_of_command(origin.key)) {
    if (!is_among(name, own->subcommands)) return {own, own->subcommands};
    return {.dialect = own, .command = name};
  }

  const bool in_scripts = is_among_trl_scripts(parts);
  if (name == "trl" || find_method(origin, parts, in_scripts, files, settings) ||
      (in_scripts && name.starts_with("sft"))) {
    settings.program = "TRL";
    settings.suggest("framework", "trl", "the launch line's");
  }
  if (name.ends_with("single_device")) settings.program = name;  // of torchtune
  if (has_sign_of_images(name)) settings.suggest("images", "1", "the script's name says so");
  if (std::ranges::count(words_in(name), "video") > 0) {
    settings.doubt(printable(name), fmt::format("{} trains on video, which is not modelled.",
                                                printable(origin.key)));
  }
  suggest_for_example(name, settings);
  return {settings.program == "TRL" ? &trainer_dialect() : nullptr,
          name == "trl" ? "sft dpo kto reward grpo rloo distillation" : ""};
}

void check_recipe_name(const std::string& path, Settings& settings) {
  const Names parts = split(to_lower(path), "/\\");
  if (parts.empty()) return;
  const std::string name = std::filesystem::path(path).filename().string();
  const std::string word = training_word(parts);
  // Many a plain job trains on distilled texts, and is named for them.
  if (word.empty() || other_training(word) == other_training("distill") ||
      settings.is_ignored(name) || settings.has("method"))
    return;
  const std::optional<Method> method = method_named(word);
  if (!method) refuse_program(path, name, other_training(word));
  settings.suggest("method", name_of(*method), "the recipe's name says so");
}

std::optional<Document> shipped_accelerate_config(const Document::Key& name) {
  std::string text;
  if (is_among(name.text, "zero1 zero2 zero3")) {
    text = fmt::format("distributed_type: DEEPSPEED\nzero_stage: {}", name.text.back());
  } else if (is_among(name.text, "fsdp1 fsdp2")) {
    text = fmt::format(
        "distributed_type: FSDP\nfsdp_version: {}\nfsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP\n"
        "fsdp_backward_prefetch: BACKWARD_PRE\nfsdp_forward_prefetch: true",
        name.text.back());
  } else if (is_among(name.text, "multi_gpu single_gpu")) {
    text = "distributed_type: MULTI_GPU";
  } else {
    return std::nullopt;
  }
  return Document::parse(fmt::format("{}\nmixed_precision: bf16\nnum_processes: {}", text,
                                     name.text == "single_gpu" ? 1 : 8),
                         {Origin::Kind::Recipe, "TRL's " + name.text});
}

}  // namespace dryfit
