#include "run/description.h"

#include <fmt/ranges.h>

#include "core/text.h"

namespace dryfit {
namespace {

std::string dtype_word(const std::string& name) {
  const std::optional<DType> dtype = dtype_named(name);
  return dtype ? std::string(name_of(*dtype)) : name;
}

std::string what_is_trained(const Record& record) {
  const ScriptJob& job = record.job;
  if (job.adapter == "LORA") return fmt::format("LoRA r={}", job.rank);
  if (!job.adapter.empty()) return job.adapter;
  return record.parameters.trainable < record.parameters.total ? "some weights" : "all weights";
}

std::string precision_of(const ScriptJob& job) {
  if (job.autocast.empty() || job.autocast == job.weights) return dtype_word(job.weights);
  return fmt::format("{} under {} autocast", dtype_word(job.weights), dtype_word(job.autocast));
}

std::string largest_batch(const Seen& seen) {
  if (seen.batches.empty()) return "batches of an unknown shape";
  Names sizes;
  for (const std::int64_t size : seen.batches.back()) sizes.push_back(with_commas(size));
  return fmt::format("{}{}{}", seen.batches.size() > 1 ? "up to " : "", fmt::join(sizes, " x "),
                     seen.batches_are_tokens ? " tokens" : "");
}

}  // namespace

std::string method_of(const ScriptJob& job) {
  constexpr std::string_view kSuffix = "Trainer";
  if (!job.trl_trainer.ends_with(kSuffix)) return "sft";
  return to_lower(job.trl_trainer.substr(0, job.trl_trainer.size() - kSuffix.size()));
}

std::string summary_of(const Record& record, const Seen& seen, const Device& card, int cards) {
  const ScriptJob& job = record.job;
  return fmt::format("{}, {}, {}, {}, {}, {} x {}{}", printable(job.model), what_is_trained(record),
                     precision_of(job), largest_batch(seen),
                     job.trainer.empty() ? "plain loop" : printable(job.trainer),
                     seen.ranks * cards, card.name,
                     !job.strategy.empty() ? " under " + job.strategy
                     : cards > 1           ? " in one process"
                                           : "");
}

}  // namespace dryfit
