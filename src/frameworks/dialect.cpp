#include "frameworks/dialect.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "frameworks/reader.h"

namespace dryfit {

std::span<const Dialect* const> all_dialects() {
  // clang-format off
  static const std::array kDialects = {
      &peft_dialect(),
      &accelerate_dialect(),
      &deepspeed_dialect(),
      &swift_dialect(),
      &axolotl_dialect(),
      &torchtune_dialect(),
      &donut_dialect(),
      &llama_factory_dialect(),
      &unsloth_dialect(),
      &trainer_dialect(),
  };
  // clang-format on
  return kDialects;
}

const Dialect* dialect_with(std::string_view Dialect::*list, std::string_view word) {
  const auto all = all_dialects();
  const auto found =
      std::ranges::find_if(all, [&](const Dialect* one) { return is_among(word, one->*list); });
  return word.empty() || found == all.end() ? nullptr : *found;
}

Assignments Dialect::assignments_for(const Change& change, const Document& document,
                                     const Job& job) const {
  return write != nullptr ? write(change, document, job)
                          : write_change(keys.rows, change, document);
}

const Dialect& recognise(const Document& document, const std::string& file) {
  if (document.has("model_type") && document.has_any("architectures hidden_size d_model n_embd")) {
    throw Error("{} is a model's config, not a recipe. Give it with --model.", printable(file));
  }
  if (document.has_any("data.class_path train.micro_batch_size")) {
    throw Error("{} is a config of LitGPT, which is not modelled. Use `dryfit run`.",
                printable(file));
  }
  std::vector<std::string_view> titles;
  for (const Dialect* dialect : all_dialects()) {
    if (document.has_any(dialect->signs)) return *dialect;
    if (!dialect->signs.empty()) titles.push_back(dialect->title);
  }
  const std::string_view last = titles.back();
  titles.pop_back();
  throw Error("{} is not a config of {} or {}. Give its settings as flags.", printable(file),
              fmt::join(titles, ", "), last);
}

void read_document(const Dialect& dialect, Document document, Settings& settings) {
  Reader reader = {std::move(document), settings};
  for (const auto& [keys, what] : dialect.keys.refused) reader.refuse(keys, what);
  dialect.read(reader);
  reader.sort_out(dialect.keys);
  reader.finish();
}

bool is_of_zero(const Change& change) {
  return std::ranges::any_of(deepspeed_dialect().keys.rows, [&](const KeyRow& row) {
    return row.setting == change.setting && row.use == KeyRow::Use::Both;
  });
}

}  // namespace dryfit
