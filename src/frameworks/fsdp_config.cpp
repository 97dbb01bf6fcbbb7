// FSDP's keys, as the Trainer, Accelerate and Axolotl have them.

#include "core/text.h"
#include "frameworks/reader.h"
#include "input/key_signs.h"

namespace dryfit {
namespace {

std::string strategy_word(const Document::Key& key) {
  static const Names kNumbered = {"full_shard", "shard_grad_op", "no_shard", "hybrid_shard",
                                  "hybrid_shard_zero2"};
  const std::int64_t number = parse_integer(key.text).value_or(0);
  if (number >= 1 && number <= std::ssize(kNumbered)) return kNumbered[number - 1];
  const std::optional<bool> reshards = parse_boolean(key.text);
  return reshards ? kNumbered[*reshards ? 0 : 1] : key.text;
}

}  // namespace

void read_fsdp(Reader& reader, FsdpSpelling spelling) {
  Document nested = reader.document.extract("fsdp_config.*", "fsdp_config.");
  const std::optional<Document::Key> file = reader.document.take("fsdp_config");
  std::optional<Document::Key> words = reader.take("fsdp");
  const bool configured = !nested.keys.empty();
  nested.override_with(reader.document.extract("fsdp_*"));
  Reader fsdp = {nested.extract("*", "fsdp_"), reader.settings};
  if (words && parse_boolean(words->text) == false) return;
  // TrainingArguments._process_fsdp_args reads the config only where `fsdp` is set.
  const bool on =
      words || reader.settings.has("fsdp") ||
      (spelling != FsdpSpelling::Trainer &&
       (configured || fsdp.document.has_any("sharding_strategy reshard_after_forward version")));
  if (!on) {
    if (file || configured) {
      reader.settings.diagnostics.push_back(note(
          Code::Unused, "The Trainer reads fsdp_config only where fsdp is set, and it is not."));
    }
    return;
  }

  if (file) reader.set("fsdp_config", file->text, *file);
  for (const char* name : {"reshard_after_forward", "sharding_strategy"}) {
    if (auto key = fsdp.take(name))
      words = {(words ? words->text + ',' : "") + strategy_word(*key), key->origin};
  }
  if (words) {
    reader.set("fsdp", words->text, *words);
  } else {
    reader.settings.suggest("fsdp", "full_shard", "FSDP's default");
  }
  if (const auto key = fsdp.take_if_on("activation_checkpointing")) {
    reader.document.take("gradient_checkpointing");
    reader.set("gradient_checkpointing", "true", *key);
    reader.settings.suggest("use_reentrant", "false", "as FSDP's own checkpointing is");
  }
  if (spelling == FsdpSpelling::Trainer) {
    if (const auto key = fsdp.take_if_on("offload_params"))
      reader.note_unused(*key, "the Trainer's key is cpu_offload");
  }
  fsdp.copy({{"fsdp_version", "version"},
             {"fsdp_auto_wrap_policy", "auto_wrap_policy"},
             {"fsdp_backward_prefetch", "backward_prefetch backward_prefetch_policy"},
             {"fsdp_forward_prefetch", "forward_prefetch"},
             {"fsdp_offload_params", "cpu_offload offload_params"},
             {"fsdp_cpu_ram_efficient_loading", "cpu_ram_efficient_loading"}});
  fsdp.doubt_all("xla* ignored_modules min_num_params");
  fsdp.document.drop(
      "state_dict_type final_state_dict_type sync_module_states use_orig_params "
      "transformer_layer_cls_to_wrap cpu_offload_pin_memory");
  if (const auto limit = fsdp.take("limit_all_gathers"); limit && is_off(*limit))
    reader.doubt(*limit, "is off, so FSDP may gather ahead without limit, which is not modelled");
  fsdp.finish();
}

}  // namespace dryfit
