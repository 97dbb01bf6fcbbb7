#include "training/checkpointing.h"

#include "job/releases.h"
#include "sim/checkpoint.h"

namespace dryfit::training {

using namespace sim;

void apply_checkpointing(models::Model& model, BlockCount& count) {
  const Job& job = model.parts.job;
  models::Hooks& hooks = model.parts.hooks;
  // By module, from 1, in the order in which the blocks first run.
  std::vector<std::int64_t> places(state().trace.modules.size());
  hooks.run_block = [&job, &count, places](const models::BlockInfo& info, const Block& block,
                                           const Tensors& inputs) mutable {
    std::int64_t& place = places[info.id];
    if (place == 0 && !info.holds_blocks) {
      place = ++count.all;
      count.under_flag += info.checkpointed ? 1 : 0;
    }
    if (!state().grad_enabled) return block(inputs);
    const bool applied = place > 0 && place <= job.applied.checkpoint_blocks;
    if (job.checkpointing == Checkpointing::Off || !info.checkpointed)
      return applied ? checkpoint(block, inputs) : block(inputs);
    return job.checkpointing == Checkpointing::Reentrant ? reentrant_checkpoint(block, inputs)
                                                         : checkpoint(block, inputs);
  };
  // Transformers 4 leaves this to the script, whose adapters get no gradient without it.
  hooks.embeddings_require_grad =
      job.checkpointing == Checkpointing::Reentrant ||
      (job.checkpointing == Checkpointing::NonReentrant &&
       job.transformers >= transformers_since::kVersion5 && reads_text(job.model));
}

}  // namespace dryfit::training
