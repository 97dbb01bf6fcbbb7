// PEFT's inject_adapter, check_target_module_exists and _convert_peft_config_moe.

#include "training/lora_targets.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/pattern.h"
#include "core/text.h"
#include "job/peft_rules.h"
#include "job/releases.h"
#include "job/vision_parts.h"
#include "training/lora_layers.h"

namespace dryfit::training {
namespace {

using models::Module;
using models::Parameter;
using Words = std::vector<std::string>;

bool is_named(const std::string& name, const std::string& word) {
  return is_regex(word) ? matches_whole(word, name) : has_ending(name, word);
}

bool is_named_in(const std::string& name, const Words& words) {
  return std::ranges::any_of(words, [&](const std::string& word) { return is_named(name, word); });
}

std::string leaf_of(const std::string& name) { return name.substr(name.rfind('.') + 1); }

class TargetSearch {
 public:
  TargetSearch(models::Modules& modules, const Job& job)
      : tree_(modules), job_(job), lora_(*job.lora), all_(under(modules.root())) {
    all_.erase(all_.begin());
    for (Module* module : all_) {
      for (const auto& parameter : module->layer->parameters) {
        const bool is_bare = !takes_adapter(*module) || !lora_.parameters.empty();
        if (is_bare && parameter->kind != Parameter::Kind::Buffer && parameter->shape.rank() > 1)
          bare_.push_back({module->name() + '.' + parameter->name, module, parameter.get()});
      }
    }
  }

  LoraTargets run() {
    find_saved();
    convert_targets();
    for (Module* module : all_) {
      if (is_target(*module)) add_module(*module);
    }
    for (const Candidate& bare : bare_) {
      if (is_named_in(bare.name, parameters_) && !is_left_out(*bare.module)) add_parameter(bare);
    }
    require_matches();
    return std::move(found_);
  }

 private:
  struct Candidate {
    std::string name;
    Module* module;
    Parameter* weight;
  };

  bool is_all_linear() const {
    return lora_.targets.empty() && !lora_.only_parameters && !lora_.targets_linear;
  }

  // Older releases of PEFT take any ending, and not only one that follows a dot.
  bool saves(const Module& module, const std::string& word) const {
    return job_.transformers >= transformers_since::kVersion5 ? has_ending(module.name(), word)
                                                              : module.name().ends_with(word);
  }

  void find_saved() {
    for (const std::string& word : lora_.modules_to_save) {
      if (std::ranges::none_of(all_, [&](const Module* module) { return saves(*module, word); }))
        refuse_unmatched(tree_, "lora_modules_to_save", word);
    }
    const bool has_new_head = !predicts_tokens(job_.task) && job_.task != Task::Embedding;
    if (lora_.modules_to_save.empty() && !has_new_head) return;
    for (Module* module : all_) {
      const bool is_new = has_new_head && (module->role == Module::Role::Head ||
                                           is_among(leaf_of(module->name()), "classifier score"));
      if (is_new || saved_.contains(module->parent) ||
          std::ranges::any_of(lora_.modules_to_save,
                              [&](const std::string& word) { return saves(*module, word); })) {
        saved_.insert(module);
        if (!module->layer->parameters.empty()) found_.saved.push_back(module);
      }
    }
  }

  // Targets by the names of Transformers 4's experts reach the parameters that replaced them.
  void convert_targets() {
    names_ = lora_.targets;
    // A projector's layers are numbered, and such a name would match the blocks too.
    const auto is_word = [](const std::string& leaf) { return !is_digit(leaf.front()); };
    if (lora_.targets_linear)
      std::ranges::copy_if(linear_leaves(), std::back_inserter(names_), is_word);
    std::ranges::sort(names_);
    names_.erase(std::unique(names_.begin(), names_.end()), names_.end());
    parameters_ = lora_.parameters;
    const std::span<const ConvertedTarget> converted = converted_targets(job_);
    if (converted.empty()) return;
    if (names_.size() == 1 && is_regex(names_[0])) names_ = leaves_matching(names_[0], converted);
    int fused = 0;
    for (const auto& [layer, parameter] : converted) {
      const std::size_t before = parameters_.size();
      if (is_all_linear()) parameters_.emplace_back(parameter);
      for (const std::string& name : names_) {
        if (has_ending(name, layer))
          parameters_.push_back(name.substr(0, name.size() - layer.size()).append(parameter));
      }
      if (parameters_.size() > before && parameter == converted[0].parameter) ++fused;
    }
    doubles_fused_rank_ = fused == 2;
    if (is_all_linear()) names_ = linear_leaves();
  }

  // For all-linear too, _resolve_string_target_modules keeps only the last part of each name. So a
  // convolution that has the name of some linear layer becomes a target.
  Words linear_leaves() const {
    std::set<std::string> leaves;
    for (const Module* module : all_) {
      if (module->role == Module::Role::Linear) leaves.insert(leaf_of(module->name()));
    }
    return {leaves.begin(), leaves.end()};
  }

  // _resolve_string_target_modules, which keeps only the last part of each name.
  Words leaves_matching(const std::string& pattern,
                        std::span<const ConvertedTarget> converted) const {
    std::set<std::string> leaves;
    for (const Module* module : all_) {
      if (matches_whole(pattern, module->name())) leaves.insert(leaf_of(module->name()));
    }
    for (const Candidate& bare : bare_) {
      for (const auto& [layer, parameter] : converted) {
        if (parameter == bare.weight->name &&
            matches_whole(pattern, fmt::format("{}.{}", bare.module->name(), layer))) {
          leaves.emplace(layer);
        }
      }
    }
    return leaves.empty() ? Words{pattern} : Words(leaves.begin(), leaves.end());
  }

  bool is_left_out(const Module& module) const { return is_in_frozen_part(job_, module.name()); }

  bool is_target(const Module& module) const {
    const bool matches = is_all_linear() && names_.empty() ? module.role == Module::Role::Linear
                                                           : is_named_in(module.name(), names_);
    // Unsloth reaches into the wrappers that Gemma 4's towers have around their linear layers.
    if (job_.kernels.unsloth && module.child("linear") != nullptr) return false;
    const bool is_wrapped = job_.kernels.unsloth && leaf_of(module.name()) == "linear" &&
                            is_named_in(module.parent->name(), names_);
    return (matches || is_wrapped) && !saved_.contains(&module) &&
           !is_named_in(module.name(), lora_.excluded) && !is_left_out(module);
  }

  void add_module(Module& module) {
    if (takes_adapter(module)) return found_.modules.push_back(&module);
    const bool is_router = is_named_in(module.name() + ".weight", parameters_);
    if (is_router) return;
    throw Error(
        "--lora_target_modules matches {}, and PEFT has no LoRA for such a module. Name only "
        "linear layers, embeddings and convolutions.",
        module.name());
  }

  void add_parameter(const Candidate& bare) {
    const bool is_packed = bare.weight->kind == Parameter::Kind::Quantised && !bare.weight->unpack;
    const char* obstacle = is_packed                       ? "is quantised"
                           : bare.weight->shape.rank() > 3 ? "has more than three dimensions"
                           : std::ranges::count(found_.modules, bare.module) > 0
                               ? "is in a target module"
                           : saved_.contains(bare.module) ? "is in a module to save"
                                                          : nullptr;
    if (obstacle != nullptr) {
      throw Error("{} {}, so it takes no adapter of its own. Leave it out of the LoRA targets.",
                  bare.name, obstacle);
    }
    // One matrix for the gate and the up projection gets the ranks of both.
    const bool is_fused = doubles_fused_rank_ && bare.name.ends_with(".gate_up_proj");
    found_.parameters.push_back({bare.module, bare.weight, lora_.rank * (is_fused ? 2 : 1)});
  }

  bool has_parameter(const std::string& word) const {
    return std::ranges::any_of(bare_,
                               [&](const Candidate& bare) { return is_named(bare.name, word); });
  }

  bool has_match(const std::string& word) const {
    const auto is_converted = [&](const ConvertedTarget& one) {
      return has_ending(word, one.layer) || (is_regex(word) && !found_.parameters.empty());
    };
    return std::ranges::any_of(converted_targets(job_), is_converted) ||
           std::ranges::any_of(all_,
                               [&](const Module* one) { return is_named(one->name(), word); });
  }

  // PEFT passes over a target that is absent as long as another is there, which hides a typo.
  void require_matches() const {
    const bool is_empty = found_.modules.empty() && found_.parameters.empty();
    for (const std::string& word : lora_.parameters) {
      if (!has_parameter(word)) refuse_unmatched(tree_, "lora_target_parameters", word);
    }
    if (lora_.from_file && !is_empty) return;
    for (const std::string& word : lora_.targets) {
      if (!has_match(word)) refuse_unmatched(tree_, "lora_target_modules", word);
    }
    if (is_empty) {
      throw Error(
          "no layer is left for LoRA: its targets are excluded, frozen or saved whole. "
          "Name others in --lora_target_modules.");
    }
  }

  models::Modules& tree_;
  const Job& job_;
  const Lora& lora_;
  std::vector<Module*> all_;
  std::vector<Candidate> bare_;
  std::set<const Module*> saved_;
  Words names_;
  Words parameters_;
  bool doubles_fused_rank_ = false;
  LoraTargets found_;
};

}  // namespace

LoraTargets find_lora_targets(models::Modules& modules, const Job& job) {
  return TargetSearch(modules, job).run();
}

void refuse_unmatched(models::Modules& modules, std::string_view setting, const std::string& word) {
  std::set<std::string> endings;
  for (const Module& module : modules) {
    for (const auto& parameter : module.layer->parameters) {
      const bool is_stack = parameter->shape.rank() == 3 && setting == "lora_target_parameters";
      endings.insert(is_stack ? parameter->name : leaf_of(module.name()));
    }
  }
  throw Error("--{}: no layer of the model matches '{}'. Did you mean {}?", setting,
              printable(word), nearest(word, {endings.begin(), endings.end()}));
}

}  // namespace dryfit::training
