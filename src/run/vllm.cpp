#include "run/vllm.h"

#include <fmt/format.h>

#include <sstream>

#include "core/text.h"

namespace dryfit {
namespace {

std::vector<VllmNeed> engines_in(const Notes& notes) {
  std::vector<VllmNeed> engines;
  for (const std::string& subject : notes.subjects("vllm")) {
    auto& [share, weights, sequence, working, length] = engines.emplace_back();
    std::istringstream(subject) >> share >> weights >> sequence >> working >> length;
  }
  return engines;
}

}  // namespace

void label_vllm(Record& record, const Notes& notes) {
  static constexpr std::pair<const char*, const char*> kParts[] = {
      {"vllm-weights-", "weights"}, {"vllm-kv_cache-", "KV cache and working memory"}};
  Trace& trace = record.history.trace;
  if (notes.has("vllm")) trace.modules.emplace_back("vLLM");
  for (const auto& [kind, part] : kParts) {
    for (const std::string& subject : notes.subjects(kind + record.file.stem().string())) {
      const std::int64_t number = parse_integer(subject).value_or(0);
      const TensorId id = tensor_numbered(record, number);
      if (id == tensor_numbered(record, number + 1)) continue;  // it is on another card
      TensorLabel& tensor = trace.tensors[id];
      tensor.category = Category::Vllm;
      tensor.module = static_cast<ModuleId>(trace.modules.size() - 1);
      tensor.op = part;
      tensor.shape = {};
    }
  }
}

std::optional<Doubt> vllm_refusal(const Notes& notes, Bytes capacity) {
  for (const VllmNeed& engine : engines_in(notes)) {
    if (std::optional<Doubt> refusal = vllm_refusal(engine, capacity)) return refusal;
  }
  return std::nullopt;
}

std::vector<Assumption> vllm_assumptions(const Notes& notes) {
  std::vector<Assumption> assumed;
  for (const VllmNeed& engine : engines_in(notes)) {
    assumed.push_back(
        {"vllm", "stand-in",
         fmt::format(
             "vLLM was not run. A stand-in held its gpu_memory_utilization of the card, {}{}",
             format_bytes(engine.share), notes.has("vllm-sleeps") ? ", except while asleep" : "")});
  }
  if (notes.has("vllm-server")) {
    assumed.push_back({"vllm", "server",
                       "its server is taken to be on other cards, and was not contacted. Only the "
                       "buffers in which weights are sent to it count here"});
  }
  return assumed;
}

}  // namespace dryfit
