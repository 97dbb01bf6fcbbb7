#include <fmt/ranges.h>

#include "report/phrases.h"
#include "report/wrap.h"

namespace dryfit {
namespace {

std::string largest(std::string_view title, const std::vector<Share>& shares) {
  constexpr std::size_t kShown = 4;
  std::string rows;
  for (std::size_t i = 0; i < std::min(kShown, shares.size()); ++i) {
    if (shares[i].bytes < kMiB) break;
    rows +=
        after(fmt::format("  {:<15}{:>9}  ", i == 0 ? title : "", format_bytes(shares[i].bytes)),
              shares[i].name);
  }
  return rows;
}

std::string coverage(const Seen& seen) {
  Names parts = {fmt::format("{} step{}", seen.steps, seen.steps == 1 ? "" : "s")};
  if (seen.evaluation) parts.emplace_back("evaluation");
  if (seen.saving) parts.emplace_back("saving");
  std::string text = fmt::format("Run on the virtual GPU{}: {}.",
                                 seen.ranks > 1 ? fmt::format(" as rank 0 of {}", seen.ranks) : "",
                                 fmt::join(parts, ", "));
  if (!seen.batches.empty()) {
    text += fmt::format(" Batches: {}", fmt::join(seen.batches.front(), " x "));
    if (seen.batches.size() > 1)
      text += fmt::format(" to {}", fmt::join(seen.batches.back(), " x "));
    text += seen.batches_are_tokens ? " tokens." : ".";
  }
  text = wrap(text) + fmt::format("Host memory: about {}", format_bytes(seen.host_bytes));
  if (seen.ranks_on_host > 1) {
    text += fmt::format(" a rank, {} for {}", format_bytes(seen.host_bytes * seen.ranks_on_host),
                        seen.ranks_on_host);
  }
  return text + ".\n";
}

}  // namespace

std::string text_report(const DryRun& run) {
  const Seen& seen = run.seen;
  return account_of(run.plan,
                    largest("by module", seen.modules) + largest("by line", seen.lines) + '\n',
                    coverage(seen));
}

}  // namespace dryfit
