// The configs of Donut's repository, with the defaults that its source has.

#include <algorithm>

#include "core/text.h"
#include "input/reader.h"

namespace dryfit {

void read_donut(Reader& reader) {
  Document& document = reader.document;
  // A step takes a batch from each data set.
  const Reader::Key sizes = document.take("train_batch_sizes").value_or(Reader::Key{});
  std::int64_t batch = 0;
  for (const std::string& size : split(sizes.text, ",[]"))
    batch += std::min<std::int64_t>(parse_integer(size).value_or(-kGiB), kGiB);
  reader.set("per_device_train_batch_size", batch > 0 ? std::to_string(batch) : sizes.text, sizes);
  if (const auto length = document.take("max_length")) {
    reader.set("max_position_embeddings", length->text, *length);
    reader.set("max_length", length->text, *length);
  }
  reader.copy("donut");
  if (!reader.is_on("bf16")) reader.suggest("Donut", {{"fp16", "true"}});
  reader.suggest("Donut", {{"model", "naver-clova-ix/donut-base"},
                           {"framework", "lightning"},
                           {"dtype", "fp32"},
                           {"ddp", "true"},
                           {"fixed_length", "true"},  // DonutDataset pads to max_length

                           {"optim", "adamw_torch"},
                           {"attn_implementation", "eager"}});
  reader.settings.diagnostics.push_back(
      note(Code::PortedModel,
           "Donut's repository builds its encoder with timm. This is for Transformers' port of the "
           "model."));
  document.drop(
      "resume_from_checkpoint_path result_path dataset_name_or_paths sort_json_key val_* "
      "align_long_axis seed lr warmup_steps "
      "num_training_samples_per_epoch max_epochs max_steps num_workers check_val_every_n_epoch "
      "verbose exp_* task_start_tokens");
}

}  // namespace dryfit
