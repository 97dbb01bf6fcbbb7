// What the batches hold, in training and in evaluation.

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "job/defaults.h"
#include "job/model_class.h"
#include "job/releases.h"
#include "job/resolve_images.h"

namespace dryfit {
namespace {

void batches(Defaults& defaults) {
  Job& job = defaults.job;
  constexpr TypedKey<std::int64_t> kBatch = "per_device_train_batch_size";
  constexpr TypedKey<std::int64_t> kAccumulation = "gradient_accumulation_steps";
  const std::int64_t ranks = job.parallel.data_ranks();
  std::optional<std::int64_t> global;
  if (defaults.settings.has("global_batch_size"))
    global = defaults.value<std::int64_t>("global_batch_size");
  if (global && !defaults.settings.has(kBatch)) {
    job.accumulation = defaults.value<std::int64_t>(kAccumulation, "the Trainer's default");
    job.batch = defaults.value_or<std::int64_t>(
        kBatch, std::to_string(ceil_div(*global, job.accumulation * ranks)),
        "from global_batch_size");
  } else {
    job.batch = defaults.value<std::int64_t>(kBatch, "the Trainer's default");
    job.accumulation = defaults.value_or<std::int64_t>(
        kAccumulation, std::to_string(global ? ceil_div(*global, job.batch * ranks) : 1),
        global ? "from global_batch_size" : "the Trainer's default");
  }
  const bool exact = defaults.settings.is_given("global_batch_size");
  if (exact && global != job.batch * job.accumulation * ranks) {
    throw Error("{} {} is not {} sequences times {} accumulation steps{}. Change one.",
                defaults.settings.spelling("global_batch_size"), global.value_or(0), job.batch,
                job.accumulation,
                ranks == 1
                    ? ""
                    : fmt::format(" times {} {}", ranks,
                                  ranks == job.parallel.ranks ? "devices" : "groups of devices"));
  }
}

void lengths(Defaults& defaults) {
  Job& job = defaults.job;
  const auto length_is_known = [&] {
    std::erase_if(defaults.settings.diagnostics,
                  [](const Diagnostic& one) { return one.code == Code::NoLength; });
  };
  if (job.task == Task::ImageClassification) return length_is_known();
  const bool only_target = !reads_text(job.model);
  if (const auto rows = defaults.settings.get<std::int64_t>("max_position_embeddings")) {
    (only_target ? job.model.decoder.max_positions : job.model.max_positions) = *rows;
  }
  if (!only_target || !defaults.settings.has("max_target_length")) {
    // RoBERTa's first two positions are not for tokens.
    const std::int64_t limit = only_target ? job.model.decoder.max_positions
                                           : job.model.max_positions - job.model.reserved_positions;
    if (const std::int64_t needed = image_tokens(job) + kTextBesideImages; needed > kUsualLength) {
      defaults.settings.suggest(
          "max_length", std::to_string(needed),
          fmt::format("not given; the images' tokens and {} of text", kTextBesideImages));
    }
    const bool is_short = limit > 0 && limit < kUsualLength;
    job.length = defaults.value_or<std::int64_t>(
        "max_length", std::to_string(is_short ? limit : kUsualLength),
        is_short ? "the model's limit" : "not given; memory grows with it");
    // No text can be longer than a table of positions.
    if (job.length >= limit && job.model.positions == Positions::Table) length_is_known();
  } else {
    length_is_known();
  }
  if (has_target_text(job.task)) {
    job.target_length = defaults.value_or<std::int64_t>(
        "max_target_length", std::to_string(job.length), only_target ? "" : "as max_length");
  } else if (defaults.settings.is_flag("max_target_length")) {
    throw Error("--max_target_length is for encoder-decoders, and {} is none. Give --max_length.",
                printable(job.model.name));
  } else if (const Settings::Entry* target = defaults.settings.find("max_target_length")) {
    if (defaults.settings.is_flag("max_length")) return;
    defaults.settings.doubt(
        printable(target->origin.key),
        fmt::format(
            "{} may add to the length of a decoder's texts. Give the sum with --max_length.",
            defaults.settings.spelling("max_target_length")),
        Code::UnknownKey);
  }
}

// The real job fails if it cuts an image's tokens off, and is longer than planned if it does not.
void room_for_images(Defaults& defaults) {
  Job& job = defaults.job;
  const std::int64_t needed = image_tokens(job);
  if (needed == 0 || needed < job.length) return;
  const std::string problem = fmt::format(
      "A sample's images take {} tokens, which leaves no text in its length of {}. Give a longer "
      "--max_length, or fewer or smaller images.",
      with_commas(needed), with_commas(job.length));
  if (defaults.settings.is_flag("max_length")) throw Error("{}", problem);
  defaults.settings.doubt("max_length", problem);
  job.length = needed + kTextBesideImages;
}

// GKD trains on what it has generated. That generation needs far less than the loss.
void room_for_new_tokens(Defaults& defaults) {
  if (defaults.job.objective.method != Method::Gkd ||
      (defaults.value<double>("lmbda") == 0 && !defaults.value<bool>("seq_kd")))
    return;
  defaults.job.length +=
      defaults.value<std::int64_t>("max_new_tokens", "they follow a prompt of up to max_length") -
      1;
}

void padding(Defaults& defaults) {
  Job& job = defaults.job;
  if (!reads_text(job.model)) return;
  const bool packed = defaults.value<bool>("packing");
  const bool flash =
      defaults.settings.get<Attention>("attn_implementation") == Attention::FlashAttention2;
  if (packed && !flash && job.framework == Framework::Trl) {
    defaults.settings.suggest("padded", "true", "TRL masks packed texts from each other");
  }
  // Prompts and completions are padded to the longest of all that were generated together.
  const bool several = job.sequences() > 1 || job.objective.generation;
  // A shared sequence is padded so that its parts are equal.
  const bool evened =
      job.parallel.split.of_sequence() > 1 && defaults.settings.get<bool>("fixed_length") != true;
  job.padded = defaults.flag_or("padded", (several || evened) && !packed,
                                packed    ? "packed sequences are full"
                                : several ? "a batch of several texts is padded, and needs a mask"
                                : evened  ? "a shared sequence is padded, and needs a mask"
                                          : "a batch of one needs no padding");
}

// SFTTrainer's pad_to_multiple_of="auto".
bool pads_for_cudnn(const Job& job, const Settings& settings) {
  const int major = job.device.capability / 10;
  const ModelClass* loaded = class_for(job.model, job.task);
  const Attention usual = loaded == nullptr || loaded->sdpa ? Attention::Sdpa : Attention::Eager;
  return job.framework == Framework::Trl && job.trl >= trl_since::kPadsForCudnn &&
         !is_experimental(job.objective.method) && job.objective.method != Method::Gkd &&
         job.device.runtime == Runtime::Cuda && (major == 9 || major == 10) &&
         settings.get<Attention>("attn_implementation").value_or(usual) == Attention::Sdpa;
}

std::int64_t padding_multiple(Defaults& defaults) {
  if (pads_for_cudnn(defaults.job, defaults.settings))
    defaults.settings.suggest("pad_to_multiple_of", "128", "TRL's default on this card");
  if (defaults.settings.is_flag("cp_size") || defaults.settings.is_flag("sp_size")) {
    defaults.settings.suggest("pad_to_multiple_of",
                              std::to_string(length_multiple(defaults.job.parallel.split)),
                              "each device takes an equal part of a sequence");
  }
  return defaults.value<std::int64_t>("pad_to_multiple_of");
}

void variation(Defaults& defaults) {
  Job& job = defaults.job;
  if (job.task == Task::ImageClassification) return;
  const std::int64_t multiple = padding_multiple(defaults);
  job.length = ceil_div(job.length, multiple) * multiple;
  job.target_length = ceil_div(job.target_length, multiple) * multiple;
  // A compiled step has one shape.
  if (is_compiled_by_xla(job) || job.device.runtime == Runtime::Gaudi) return;
  const bool packed = defaults.value<bool>("packing");
  job.varied_lengths = !defaults.flag_or(
      "fixed_length", packed, packed ? "" : "batches vary in length, which fragments memory more");
}

void contrastive(Defaults& defaults) {
  Job& job = defaults.job;
  if (job.task != Task::Embedding) {
    if (!defaults.settings.has("mini_batch_size")) return;
    throw Error(
        "--mini_batch_size is for the task embedding. For others, give "
        "--gradient_accumulation_steps.");
  }
  job.contrastive = {
      .columns = defaults.value<std::int64_t>("num_columns", "an anchor and a positive"),
      .mini_batch = defaults.settings.get<std::int64_t>("mini_batch_size").value_or(0),
      .pooling = defaults.value_or<Pooling>(
          "pooling_mode", job.model.decoder_only ? "lasttoken" : "mean", "usual for such a model"),
  };
}

void evaluation(Defaults& defaults) {
  Job& job = defaults.job;
  const Settings& settings = defaults.settings;
  const bool described = settings.is_flag("per_device_eval_batch_size") ||
                         settings.is_flag("compute_metrics") || settings.is_flag("eval_samples") ||
                         settings.is_flag("eval_accumulation_steps");
  if (!defaults.flag_or("do_eval", described, "") && (!described || settings.is_flag("do_eval")))
    return;
  Evaluation evaluation = {
      .batch = defaults.value<std::int64_t>("per_device_eval_batch_size", "the Trainer's default"),
      .batches = 2};
  if (job.contrastive.mini_batch > 0)
    evaluation.batch = std::min(evaluation.batch, job.contrastive.mini_batch);

  // Whether the script trims whole logits, and how many samples it has, is in its code.
  if (settings.has("compute_metrics") && !settings.is_given("compute_metrics") &&
      predicts_tokens(job.task)) {
    defaults.settings.erase("compute_metrics");
    defaults.settings.doubt("metric_for_best_model",
                            "metric_for_best_model needs compute_metrics, for which the Trainer "
                            "piles up logits. Give --compute_metrics and --eval_samples.");
  }
  const bool collects = job.task != Task::Embedding &&
                        !defaults.value<bool>("prediction_loss_only") &&
                        defaults.flag_or("compute_metrics", settings.is_flag("eval_samples"),
                                         "only the loss is kept; with it, predictions pile up");
  if (collects) {
    const bool argmax =
        defaults.value<bool>("preprocess_logits_for_metrics", "whole logits are kept");
    evaluation.kept = argmax ? Evaluation::Kept::Argmax : Evaluation::Kept::Logits;
    evaluation.batches =
        ceil_div(defaults.value<std::int64_t>("eval_samples", "not given; memory grows with it"),
                 evaluation.batch * job.parallel.data_ranks());
    evaluation.to_host = !defaults.value<bool>("batch_eval_metrics");
    evaluation.flush_every =
        evaluation.to_host ? settings.get<std::int64_t>("eval_accumulation_steps").value_or(0) : 1;
  }
  job.evaluation = evaluation;
}

}  // namespace

void resolve_data(Defaults& defaults) {
  batches(defaults);
  resolve_images(defaults);
  if (generates(defaults.job.objective.method) || defaults.job.objective.generation) {
    resolve_generation(defaults, padding_multiple(defaults));
  } else {
    lengths(defaults);
    room_for_images(defaults);
    room_for_new_tokens(defaults);
  }
  padding(defaults);
  variation(defaults);
  contrastive(defaults);
  evaluation(defaults);
}

}  // namespace dryfit
