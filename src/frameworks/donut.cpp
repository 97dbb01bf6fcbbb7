// The configs of Donut's repository, with the defaults that its source has.

#include <algorithm>

#include "core/text.h"
#include "frameworks/reader.h"

namespace dryfit {
namespace {

const KeyTable& donut_keys() {
  using enum KeyRow::Use;
  static const KeyTable kTable = {
      .rows = {{.setting = "model", .keys = "pretrained_model_name_or_path", .use = Read},
               {"image_size", "input_size"},
               {.setting = "per_device_train_batch_size",
                .keys = "train_batch_sizes",
                .use = Write},
               {.setting = "max_length", .keys = "max_length", .use = Write},
               {.setting = "num_nodes", .use = Read},
               {.setting = "max_grad_norm", .keys = "gradient_clip_val", .use = Read}},
      .harmless =
          "resume_from_checkpoint_path result_path dataset_name_or_paths sort_json_key val_* "
          "align_long_axis seed lr warmup_steps num_training_samples_per_epoch max_epochs "
          "max_steps "
          "num_workers check_val_every_n_epoch verbose exp_* task_start_tokens"};
  return kTable;
}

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
  reader.copy(donut_keys().rows);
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
}

// It has its sizes in lists.
Assignments write_for_donut(const Change& change, const Document& document, const Job& /*job*/) {
  Assignments all = write_change(donut_keys().rows, change, document);
  if (all.empty() || change.setting == "max_length") return all;
  // With several data sets, a step takes a batch of each.
  if (change.setting == "per_device_train_batch_size" &&
      document.find("train_batch_sizes")->text.find(',') != std::string::npos)
    return {};
  all.front().value = nlohmann::ordered_json::array();
  for (const std::string& number : split(change.to, "x"))
    all.front().value.push_back(parse_integer(number).value_or(0));
  return all;
}

}  // namespace

const Dialect& donut_dialect() {
  static const Dialect kDialect = {.title = "Donut",
                                   .signs = "train_batch_sizes",
                                   .keys = donut_keys(),
                                   .read = read_donut,
                                   .write = write_for_donut};
  return kDialect;
}

}  // namespace dryfit
