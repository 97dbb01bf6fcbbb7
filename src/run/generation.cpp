#include "run/generation.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "core/text.h"
#include "run/skipped_rounds.h"
#include "run/vllm.h"

namespace dryfit {
namespace {

std::vector<SkippedRounds> gaps_in(const Record& record, const Notes& notes) {
  std::vector<SkippedRounds> gaps;
  for (const std::string& subject :
       notes.subjects("skipped-rounds-" + record.file.stem().string())) {
    std::istringstream numbers(subject);
    SkippedRounds& gap = gaps.emplace_back();
    numbers >> gap.count;
    for (TensorId* bound : {&gap.early, &gap.stride, &gap.late, &gap.end}) {
      std::int64_t allocations = 0;
      numbers >> allocations;
      *bound = tensor_numbered(record, allocations);
    }
  }
  std::ranges::sort(gaps, {}, &SkippedRounds::early);
  return gaps;
}

}  // namespace

Generation::Generation(Record& record, const Notes& notes) : record_(record), notes_(notes) {
  label_vllm(record, notes);
  const std::vector<SkippedRounds> gaps = gaps_in(record, notes);
  for (const SkippedRounds& gap : gaps) skipped_ += gap.count;
  unrestored_ = restore_rounds(record.history.trace, gaps);
}

std::vector<Doubt> Generation::doubts(const Plan& assessed) const {
  std::vector<Doubt> found;
  if (auto refusal = vllm_refusal(notes_, assessed.device.capacity)) found.push_back(*refusal);
  if (assessed.verdict != Verdict::Fits) return found;
  const auto allow = [&](Bytes bytes, const char* setting, std::string_view why) {
    const Snapshot& history = record_.history;
    if (fits(history.trace, parse_allocator_config(history.alloc_conf), assessed.device, bytes))
      return;
    found.push_back({setting, fmt::format("{} may take {} more, which the card cannot spare.", why,
                                          format_bytes(bytes))});
  };
  if (unrestored_ > 0) {
    allow(unrestored_, "generation",
          "Most rounds of generation were skipped. The holes that its growing cache leaves");
  }
  if (notes_.has("vllm") || notes_.has("vllm-server")) {
    allow(kVllmAllowance, "vllm",
          "vLLM was not run. Beyond what stood in for it, its graphs and buffers");
  }
  return found;
}

std::vector<Assumption> Generation::assumptions() const {
  std::vector<Assumption> assumed = vllm_assumptions(notes_);
  if (!notes_.has("generated")) return assumed;
  std::string why = "no sequence ended early, which is the worst case";
  if (skipped_ > 0) {
    why += fmt::format(". {} rounds of decoding were skipped, and {}", with_commas(skipped_),
                       unrestored_ > 0 ? "some are missing from the figure for fragmentation"
                                       : "their allocations inferred from those around them");
  }
  assumed.push_back({"generation", "full_length", std::move(why)});
  return assumed;
}

}  // namespace dryfit
