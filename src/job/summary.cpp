#include "job/summary.h"

#include <fmt/ranges.h>

#include "core/text.h"
#include "job/settings.h"

namespace dryfit {
namespace {

std::string method_of(const Job& job) {
  const char* base = job.quantisation == Quantisation::None   ? ""
                     : job.quantisation == Quantisation::Fp8  ? " on FP8"
                     : job.quantisation == Quantisation::Gptq ? " on GPTQ"
                     : job.quantisation == Quantisation::Awq  ? " on AWQ"
                     : is_four_bit(job.quantisation)          ? " on 4 bits"
                                                              : " on 8 bits";
  const std::string task =
      job.task == Task::CausalLm || job.objective.method != Method::Sft
          ? std::string(title_of(job.objective.method))
          : SettingKey("task").setting().choice_names().at(static_cast<std::size_t>(job.task));
  const char* adapter = job.lora && job.lora->dora ? "DoRA" : "LoRA";
  if (job.lora) return fmt::format("{} with {} r={}{}", task, adapter, job.lora->rank, base);
  return task + (job.trainable_modules.empty() ? " of all weights" : " of some weights");
}

std::string precision_of(const Job& job) {
  if (!job.autocast || job.autocast == job.dtype) return std::string(name_of(job.dtype));
  return fmt::format("{} under {} autocast", name_of(job.dtype), name_of(*job.autocast));
}

std::string batch_of(const Job& job) {
  const ImageInput& image = job.model.image;
  Names sizes;
  if (image.patch > 0)
    sizes.push_back(fmt::format("{}x{} pixels", image.size.height, image.size.width));
  const std::optional<Rollouts>& generation = job.objective.generation;
  if (generation) {
    sizes.push_back(fmt::format("{} + {} tokens", with_commas(generation->prompt),
                                with_commas(generation->completion)));
  }
  if (reads_text(job.model) && !generation) sizes.push_back(with_commas(job.length) + " tokens");
  if (const auto& [count, size, processed] = job.images; count > 0) {
    sizes.back() += fmt::format(" with {} {} of {}x{}", count, count == 1 ? "image" : "images",
                                size.height, size.width);
  }
  if (job.target_length > 0) sizes.push_back(with_commas(job.target_length) + " target tokens");
  const char* unit = !compares_pairs(job.objective.method) ? ""
                     : job.batch == 1                      ? " pair"
                                                           : " pairs";
  return fmt::format("{}{} x {}", job.batch, unit, fmt::join(sizes, " and "));
}

std::string trainer_of(const Job& job) {
  static constexpr std::array kNames = {"Trainer", "TRL",       "sentence-transformers",
                                        "Keras",   "Lightning", "plain loop"};
  return job.program.empty() ? kNames.at(static_cast<std::size_t>(job.framework)) : job.program;
}

std::string splitting_of(const Splitting& split) {
  Names parts;
  if (split.context > 1) parts.push_back(fmt::format("context parallelism of {}", split.context));
  if (split.ulysses > 1) parts.push_back(fmt::format("sequence parallelism of {}", split.ulysses));
  if (split.layers != Splitting::Layers::Whole)
    parts.push_back(fmt::format("tensor parallelism of {}", split.tensor));
  return parts.empty() ? "" : fmt::format(" with {}", fmt::join(parts, " and "));
}

}  // namespace

std::string strategy_of(const Parallelism& parallel) {
  if (const auto* zero = parallel.as<Zero>()) return fmt::format("ZeRO-{}", zero->stage);
  if (const auto* fsdp = parallel.as<Fsdp>()) return fmt::format("FSDP{}", fsdp->version);
  return parallel.as<Ddp>() != nullptr ? "DDP"
         : parallel.data_ranks() > 1   ? "data parallelism"
                                       : "";
}

std::string summary_of(const Job& job, bool has_card) {
  const std::string strategy = strategy_of(job.parallel);
  return fmt::format("{}, {}, {}, {}, {}, {} x {}{}{}", printable(job.model.name), method_of(job),
                     precision_of(job), batch_of(job), trainer_of(job), job.parallel.ranks,
                     has_card ? job.device.name : "GPU",
                     strategy.empty() ? "" : " under " + strategy,
                     splitting_of(job.parallel.split));
}

}  // namespace dryfit
