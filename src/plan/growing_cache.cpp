#include "plan/growing_cache.h"

#include "memory/allocator_config.h"
#include "training/objectives/generator.h"

namespace dryfit {

GrowingCacheNeed growing_cache_need(const Job& job, const Trace& trace) {
  // Of the cache and of attention's copies. docs/methods.md says where the figure is from.
  constexpr Bytes kStrandedPercent = 60;
  GrowingCacheNeed need;
  const std::optional<Rollouts>& rollouts = job.objective.generation;
  if (!rollouts || rollouts->vllm || parse_allocator_config(job.alloc_conf).expandable_segments)
    return need;
  Bytes live = 0;
  Bytes cached = 0;
  Bytes repeated = 0;
  bool grows = false;  // the prompt's pass is over
  for (std::size_t index = 0; index < trace.events.size(); ++index) {
    const Event& event = trace.events[index];
    if (event.kind != Event::Kind::Alloc && event.kind != Event::Kind::Free) continue;
    const TensorLabel& tensor = trace.tensors[event.tensor];
    const Bytes change = event.kind == Event::Kind::Alloc ? tensor.bytes : -tensor.bytes;
    live += change;
    if (tensor.category == Category::KvCache) {
      cached += change;
      grows = cached > 0 && (grows || change < 0);
    }
    if (tensor.op == std::string_view(training::kRepeatedKeys)) repeated = 2 * tensor.bytes;
    if (!grows || change <= 0) continue;
    const Bytes capacity =
        live + (cached + repeated) / 100 * kStrandedPercent + job.device.outside.high;
    if (capacity > need.capacity)
      need = {capacity, {index, change, live - change, live - change, 0}};
  }
  return need;
}

}  // namespace dryfit
