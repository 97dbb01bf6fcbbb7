#include "run/doubts.h"

#include <algorithm>

#include "core/text.h"
#include "run/options.h"

namespace dryfit {
namespace {

// Less than this a step is scalars, such as a list of losses.
constexpr Bytes kLeastLeak = Bytes{64} << 10;

struct Allowance {
  Bytes bytes;
  Doubt doubt;  // its `why` is the start of a sentence
};

bool was_lengthened(const Settings& settings, const Record& record) {
  const auto asked = settings.get<std::int64_t>("max_length");
  return asked && std::ranges::any_of(record.token_batches,
                                      [&](const auto& batch) { return batch.back() >= *asked; });
}

// With these, a job that ran out here may fit on a real card.
void add_turned_off(const Notes& notes, std::vector<Doubt>& doubts) {
  if (notes.has("compile")) {
    doubts.push_back({"torch_compile",
                      fmt::format("torch.compile did not work as it would on a card: {}. The job "
                                  "may need less, or more.",
                                  *notes.subjects("compile").begin())});
  }
  if (notes.has("hub-kernels"))
    doubts.push_back({"use_kernels", "The kernels that use_kernels asks for were turned off."});
}

void add_lengths(const Settings& settings, const Record& record, const Notes& notes,
                 std::vector<Doubt>& doubts) {
  if (was_lengthened(settings, record)) return;
  const Coverage& coverage = record.coverage;
  if (settings.has("max_length")) {
    doubts.push_back(
        {"max_length",
         "--max_length could not lengthen these batches: it needs a key that ends in input_ids."});
  } else if (coverage.shortened &&
             (notes.has("length") || (coverage.shapes_vary && !coverage.tried_longest))) {
    doubts.push_back(
        {"max_length",
         fmt::format("Batches vary in size, and the largest could not be found. {}",
                     record.token_batches.empty() ? "A larger --steps tries more of them."
                                                  : "--max_length N tries the worst case.")});
  }
}

Bytes leak_of(const std::vector<Bytes>& levels) {
  if (levels.size() < 3) return 0;
  Bytes least = levels.back();
  for (std::size_t step = 1; step < levels.size(); ++step)
    least = std::min(least, levels[step] - levels[step - 1]);
  return least;
}

void add_unreached(const Record& record, const Notes& notes, std::vector<Doubt>& doubts) {
  for (const std::string& phase : notes.subjects("unreached")) {
    doubts.push_back(
        {phase, fmt::format("The script was stopped while training, and its code has {} that was "
                            "not reached.",
                            phase)});
  }
  if (notes.has("rounds")) {
    doubts.push_back({"loop", fmt::format("Most rounds of the loop at {} were skipped, and they "
                                          "may differ from the rest.",
                                          notes.listed("rounds"))});
  }
  if (!record.coverage.shortened) return;
  if (record.steps == 1) {
    doubts.push_back(
        {"steps", "Only one step was run, and the second usually needs more. Give --steps 2."});
  }
  if (const Bytes leak = leak_of(record.coverage.levels); leak >= kLeastLeak) {
    doubts.push_back({"growth", fmt::format("Memory grew by {} or more in every step, so a long "
                                            "run may fill the card.",
                                            format_bytes(leak))});
  }
}

void add_made_up(const Record& record, const Notes& notes, std::vector<Doubt>& doubts) {
  if (record.guessed_a_shape) {
    doubts.push_back({"shapes",
                      "A tensor's size depended on values that are not computed here. It may "
                      "be larger."});
  }
  if (notes.has("fsdp-state")) {
    doubts.push_back({"saving",
                      "FSDP1's gathering of the optimizer's state for a checkpoint was skipped, "
                      "and is not counted."});
  }
  if (notes.has("pipeline")) {
    doubts.push_back({"ranks",
                      "The ranks send each other tensors, as in a pipeline, so another may need "
                      "more than rank 0."});
  }
}

// Of the tensors whose size follows the batch's.
bool follows_batch(const TensorLabel& tensor) {
  return tensor.category == Category::Activations || tensor.category == Category::Logits ||
         tensor.category == Category::KvCache;
}

// A cached block that a smaller batch has split cannot be freed, so the longest batch may find no
// place for its largest tensor, or for a part of its many smaller ones.
Bytes stranded_by_lengths(const Trace& trace, std::size_t peak_event) {
  Bytes largest = 0;
  Bytes sum = 0;
  for (const TensorId id : alive_at(trace, peak_event)) {
    if (!follows_batch(trace.tensors[id])) continue;
    largest = std::max(largest, trace.tensors[id].bytes);
    sum += trace.tensors[id].bytes;
  }
  return std::max(largest, sum / 4);
}

Bytes largest_activation(const Trace& trace) {
  Bytes largest = 0;
  for (const TensorLabel& tensor : trace.tensors) {
    if (tensor.category == Category::Activations) largest = std::max(largest, tensor.bytes);
  }
  return largest;
}

std::vector<Allowance> allowances(const Settings& settings, const Record& record,
                                  const AllocatorConfig& config, std::size_t peak_event) {
  const Trace& trace = record.history.trace;
  const Coverage& coverage = record.coverage;
  const bool varied = coverage.shapes_vary || settings.has("max_length");
  const bool fragments = varied && coverage.shortened && !config.expandable_segments;
  return {
      {coverage.pile_bytes,
       {"evaluation",
        "Evaluation was cut short, and --skip_ahead runs all of it. Its predictions pile up, and "
        "may take"}},
      {fragments ? stranded_by_lengths(trace, peak_event) : 0,
       {"fragmentation",
        "Batches vary in size. Without --alloc_conf expandable_segments:True, fragmentation over a "
        "long run may take"}},
      {coverage.paged_bytes,
       {"optim", "The optimizer's state is paged. Unless the driver moves it out, it takes"}},
      {record.routed ? largest_activation(trace) : 0,
       {"routing", "Experts were loaded evenly. With a real router the busiest may take"}},
  };
}

}  // namespace

void add_doubts(const Settings& settings, const Record& record, const Notes& notes,
                bool script_failed, Plan& plan) {
  std::vector<Doubt> doubts;
  add_turned_off(notes, doubts);
  if (plan.verdict != Verdict::Fits && notes.has("shrinks")) {
    doubts.push_back({"auto_find_batch_size",
                      "auto_find_batch_size would try again with a smaller batch, and only the "
                      "first size was run."});
  }
  // The rest can only add to a job that is too large already.
  if (plan.verdict != Verdict::OutOfMemory) {
    if (script_failed) {
      doubts.push_back({"script",
                        "The script failed after its training was cut short, so the rest was not "
                        "seen. Its own output is above." +
                            notes.suspicion()});
    }
    add_unreached(record, notes, doubts);
    add_lengths(settings, record, notes, doubts);
    add_made_up(record, notes, doubts);
  }
  if (plan.verdict == Verdict::Fits) {
    const AllocatorConfig config = parse_allocator_config(record.history.alloc_conf);
    for (auto& [bytes, doubt] : allowances(settings, record, config, plan.peak.event)) {
      if (bytes == 0 || fits(record.history.trace, config, plan.device, bytes)) continue;
      doubt.why += fmt::format(" {} more, which the card cannot spare.", format_bytes(bytes));
      doubts.push_back(std::move(doubt));
    }
  }

  for (Doubt& doubt : doubts) {
    if (settings.is_ignored(doubt.setting)) {
      plan.assumptions.push_back({"ignore", doubt.setting, "you vouch that it does not matter"});
    } else {
      plan.unsure.push_back(std::move(doubt));
    }
  }
}

}  // namespace dryfit
