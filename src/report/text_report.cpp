#include <fmt/ranges.h>

#include <algorithm>

#include "core/text.h"
#include "report/report.h"
#include "report/wrap.h"

namespace dryfit {
namespace {

constexpr int kBarWidth = 20;

std::string headline(const Plan& plan) {
  const std::string need = format_bytes(plan.peak.device);
  if (!plan.verdict) {
    Names names;
    for (const Device& card : plan.cards) names.push_back(card.name);
    if (names.empty()) return fmt::format("Needs {}, which no common card has.", need);
    return fmt::format("Needs {}. The smallest common cards that take it: {}.", need,
                       fmt::join(names, ", "));
  }
  const Device& card = plan.job.device;
  const std::string has = fmt::format("the {} has {}", card.name, format_bytes(card.capacity));
  switch (*plan.verdict) {
    case Verdict::Fits:
      return fmt::format("Fits: uses {}, and {}.", need, has);
    case Verdict::Tight:
      return fmt::format("Tight: needs {} to {}, and {}.", format_bytes(plan.peak.needs_at_least),
                         format_bytes(plan.peak.needs_at_most), has);
    case Verdict::OutOfMemory:
      break;
  }
  return fmt::format("Does not fit: needs {}, and {}.", need, has);
}

std::string_view moment(Phase phase) {
  switch (phase) {
    case Phase::Loading:
      return "while loading";
    case Phase::Forward:
      return "in the forward pass";
    case Phase::Loss:
      return "in the loss";
    case Phase::Backward:
      return "in the backward pass";
    case Phase::Optimizer:
      return "in the optimizer";
    case Phase::Unknown:
      break;
  }
  return "at an unknown point";
}

std::string where_it_dies(const Plan& plan, const Failure& failure) {
  const TensorLabel& tensor = failure.tensor;
  return wrap(fmt::format(
             "{} {}{}, asking for {}:", plan.verdict == Verdict::Tight ? "May run out" : "Runs out",
             moment(failure.phase),
             failure.step > 0 ? fmt::format(" of step {}", failure.step) : "",
             format_bytes(failure.requested))) +
         fmt::format("  {}, {} [{}].\n", tensor_name(failure), name_of(tensor.dtype),
                     fmt::join(tensor.shape, ", "));
}

double fraction(Bytes part, Bytes whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

std::string bar(Bytes bytes, Bytes largest) {
  const auto halves = static_cast<int>(2 * kBarWidth * fraction(bytes, largest));
  std::string drawn;
  for (int cell = 0; cell < kBarWidth; ++cell) {
    drawn += 2 * cell + 2 <= halves ? "█" : 2 * cell + 1 <= std::max(halves, 1) ? "▌" : " ";
  }
  return drawn;
}

std::string details(const Share& share) {
  constexpr double kWorthNaming = 0.02;
  if (share.name == name_of(Category::Workspaces) || share.name == name_of(Category::Inputs))
    return "";
  Names parts;
  for (const Share& part : share.parts) {
    const double of_share = fraction(part.bytes, share.bytes);
    if (of_share >= kWorthNaming)
      parts.push_back(fmt::format("{} {:.0f}%", part.name, 100 * of_share));
  }
  return parts.size() == 1 ? share.parts.front().name : fmt::format("{}", fmt::join(parts, ", "));
}

std::string table(const std::vector<Share>& shares) {
  std::string rows;
  for (const Share& share : shares) {
    if (share.bytes < kMiB) continue;
    const std::string row =
        fmt::format("{:<16}{:>9}  {}  {}", share.name, format_bytes(share.bytes),
                    bar(share.bytes, shares.front().bytes), details(share));
    rows += fmt::format("  {}\n", trim(row));
  }
  return rows;
}

std::string figures(const Plan& plan) {
  const Peak& peak = plan.peak;
  std::string text = wrap(fmt::format("Peak {}: {} allocated, {} reserved{}.", moment(peak.phase),
                                      format_bytes(peak.allocated), format_bytes(peak.reserved),
                                      peak.retries > 0 ? ", emptying the cache for room" : ""));
  if (plan.verdict != Verdict::Tight) {
    const std::string least = format_bytes(peak.needs_at_least);
    const std::string most = format_bytes(peak.needs_at_most);
    text += fmt::format("Least capacity found to run it: {}.\n",
                        least == most ? least : least + " to " + most);
  }
  return text + fmt::format("{} parameters, {} trainable.\n", with_commas(plan.parameters.total),
                            with_commas(plan.parameters.trainable));
}

}  // namespace

std::string tensor_name(const Failure& failure) {
  constexpr std::string_view kPrefix = "model.";
  std::string_view module = failure.module;
  if (module.starts_with(kPrefix)) module.remove_prefix(kPrefix.size());
  return module.empty() ? failure.tensor.op : fmt::format("{} in {}", failure.tensor.op, module);
}

std::vector<std::string> all_warnings(const Job& job) {
  std::vector<std::string> warnings = job.model.notes;
  warnings.insert(warnings.end(), job.warnings.begin(), job.warnings.end());
  return warnings;
}

std::string text_report(const Plan& plan) {
  std::string text = wrap(headline(plan));
  if (plan.failure) text += where_it_dies(plan, *plan.failure);
  text += '\n' + table(plan.breakdown) + '\n' + figures(plan);
  for (const std::string& warning : all_warnings(plan.job)) text += wrap("Warning: " + warning);

  Names assumed;
  for (const Assumption& assumption : plan.job.assumptions) {
    std::string value = assumption.value;
    std::erase(value, ' ');
    assumed.push_back(assumption.setting + '=' + value);
  }
  return text + wrap(fmt::format("Assumed (--json says why): {}", fmt::join(assumed, " ")));
}

}  // namespace dryfit
