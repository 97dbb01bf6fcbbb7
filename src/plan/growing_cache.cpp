#include "plan/growing_cache.h"

#include "memory/allocator_config.h"
#include "training/objectives/generator.h"

namespace dryfit {

GrowingCacheNeed growing_cache_need(const Job& job, const Trace& trace) {
  // Of what generation has added. docs/methods.md says where the figure is from.
  constexpr Bytes kStrandedPercent = 60;
  GrowingCacheNeed need;
  const std::optional<Rollouts>& rollouts = job.objective.generation;
  if (!rollouts || rollouts->vllm || parse_allocator_config(job.alloc_conf).expandable_segments)
    return need;
  Bytes live = 0;
  Bytes cached = 0;
  for (std::size_t index = 0; index < trace.events.size(); ++index) {
    const Event& event = trace.events[index];
    if (event.kind != Event::Kind::Alloc && event.kind != Event::Kind::Free) continue;
    const TensorLabel& tensor = trace.tensors[event.tensor];
    const bool is_cache = tensor.category == Category::KvCache;
    const Bytes change = event.kind == Event::Kind::Alloc ? tensor.bytes : -tensor.bytes;
    live += change;
    if (is_cache) cached += change;
    if (change <= 0 || (!is_cache && tensor.op != std::string_view(training::kRepeatedKeys)))
      continue;
    const Bytes grown = cached + (is_cache ? 0 : 2 * tensor.bytes);
    const Bytes capacity = live + grown / 100 * kStrandedPercent + job.device.outside.high;
    if (capacity > need.capacity)
      need = {capacity, {index, tensor.bytes, live - change, live - change, 0}};
  }
  return need;
}

}  // namespace dryfit
