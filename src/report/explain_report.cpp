#include <fmt/ranges.h>

#include "core/text.h"
#include "report/phrases.h"
#include "report/wrap.h"

namespace dryfit {
namespace {

// "0 to 3, 6".
std::string runs_of(const std::set<int>& numbers) {
  Names runs;
  for (auto first = numbers.begin(); first != numbers.end();) {
    auto last = first;
    while (std::next(last) != numbers.end() && *std::next(last) - 1 == *last) ++last;
    runs.push_back(first == last ? std::to_string(*first) : fmt::format("{} to {}", *first, *last));
    first = std::next(last);
  }
  return fmt::format("{}", fmt::join(runs, ", "));
}

std::string rows_of(const std::vector<Share>& rows, std::size_t most = 6) {
  std::string text;
  for (std::size_t i = 0; i < std::min(rows.size(), most); ++i)
    text += after(fmt::format("  {:>10}  ", format_bytes(rows[i].bytes)), rows[i].name);
  return text;
}

std::string headline(const Explanation& explanation) {
  static constexpr std::array kMemories = {"The device's memory ran out", "The host's RAM ran out",
                                           "Shared memory (/dev/shm) ran out", "No memory ran out"};
  const Message& message = explanation.message;
  std::string text = kMemories.at(static_cast<std::size_t>(explanation.memory));
  if (!explanation.ranks.empty()) {
    text += fmt::format(" on rank{} {}", explanation.ranks.size() > 1 ? "s" : "",
                        runs_of(explanation.ranks));
  } else if (explanation.devices.size() > 1) {
    text += " on devices " + runs_of(explanation.devices);
  }
  if (explanation.memory == Memory::None) return text + ".\n";
  if (explanation.phase != Phase::Unknown) text += fmt::format(" {}", moment_of(explanation.phase));
  if (message.requested) text += ", asking for " + format_bytes(message.requested->bytes);
  if (explanation.memory == Memory::Host && message.allocated)
    text += fmt::format(", with {} resident", format_bytes(*message.allocated));
  std::string cause = explanation.cause;
  std::ranges::replace(cause, '_', ' ');
  return wrap(text + '.' +
              (explanation.memory == Memory::Device && cause != "unknown"
                   ? " Likely cause: " + cause + '.'
                   : ""));
}

std::string ledger(const Explanation& explanation) {
  const Message& message = explanation.message;
  if (!message.capacity) return "";
  return fmt::format("\n{} has {}{}{}\n",
                     message.device ? fmt::format("Device {}", *message.device) : "It",
                     format_bytes(message.capacity->bytes),
                     explanation.card ? fmt::format(", like the {}", explanation.card->name) : "",
                     explanation.ledger.empty() ? '.' : ':') +
         rows_of(explanation.ledger);
}

std::string tensors(const Explanation& explanation) {
  constexpr std::size_t kShown = 3;
  std::string text =
      explanation.tensors.empty() ? "" : "\nWhat it asked for, the likeliest first:\n";
  for (std::size_t i = 0; i < std::min(explanation.tensors.size(), kShown); ++i)
    text += after(fmt::format("{:>3}. ", i + 1), summary_of(explanation.tensors[i]));
  return text;
}

std::string listed(std::string_view title, const Names& lines) {
  std::string text = lines.empty() ? "" : fmt::format("\n{}", title);
  for (const std::string& line : lines) text += title.empty() ? wrap(line) : after("  - ", line);
  return text;
}

std::string fixes(const Explanation& explanation) {
  if (!explanation.fit) {
    const bool would_help = explanation.memory == Memory::Device && explanation.message.requested;
    return !would_help ? ""
           : explanation.tensors.empty()
               ? "\nGive --model, or the whole job, to name the tensor and find a fix.\n"
               : "\nGive the whole job, as for `dryfit plan`, to find a fix.\n";
  }
  Names flags;
  for (const Change& change : explanation.differences)
    flags.push_back(fmt::format("--{}={}", change.setting.name(), printable(change.to)));
  std::string text = "\n";
  if (!flags.empty()) {
    text +=
        wrap(fmt::format("{} {}",
                         explanation.job_is_guessed ? "Give the whole job for fixes that are sure. "
                                                      "These are for a guess that explains the log:"
                                                    : "As it seems to have run:",
                         fmt::join(flags, " ")));
  }
  const FitResult& fit = *explanation.fit;
  // A job that has just failed is never said to fit.
  if (fit.plan.as_read() != Verdict::Fits) return text + verdict_on(fit.plan) + advice_of(fit);
  return text +
         wrap(fmt::format(
             "Its plan needs {} of the card's {}, so the plan alone does not explain the failure.",
             format_bytes(fit.plan.peak.needs_at_most), format_bytes(fit.plan.device.capacity))) +
         (fit.fixes.empty() ? "" : fixes_in(fit));
}

std::string replays(const SnapshotReview& review) {
  if (review.settings.empty()) return "";
  return '\n' +
         wrap(fmt::format(
             "Reserved under each allocator setting, by replay{}:",
             review.is_exact ? "" : " (rough, as older blocks are not in the record)")) +
         rows_of(replays_of(review), review.settings.size());
}

std::string growth(const SnapshotReview& review) {
  if (!review.has_history)
    return "\nIt has no history, so these are the blocks in use when it was taken.\n";
  if (!review.growth)
    return "\nThe record shows fewer than three steps, so growth cannot be judged.\n";
  const auto& [steps, each_step, lines] = *review.growth;
  if (each_step == 0) return fmt::format("\nNothing grows over its {} steps.\n", steps);
  return fmt::format("\nIt grows by {} a step, over {} steps:\n", format_bytes(each_step), steps) +
         rows_of(lines, 3);
}

std::string snapshot_report(const SnapshotReview& review) {
  std::string text;
  if (review.devices.size() > 1)
    text += wrap(
        fmt::format("It has devices {}; --device chooses one.", fmt::join(review.devices, ", ")));
  text += wrap(fmt::format(
      "Peak: {} of tensors and {} reserved, so {} was lost to fragmentation and the cache.",
      format_bytes(review.peak_requested), format_bytes(review.peak_reserved),
      format_bytes(review.peak_reserved - review.peak_requested)));
  std::vector<Share> largest;
  for (const SnapshotReview::Tensor& tensor : review.tensors)
    largest.push_back({tensor.line, tensor.bytes});
  return text + "\nLargest tensors at the peak:\n" + rows_of(largest, 3) + "By line:\n" +
         rows_of(review.lines) + "By phase:\n" + rows_of(review.phases) + replays(review) +
         growth(review);
}

}  // namespace

std::string summary_of(const Candidate& tensor) {
  const std::string layout =
      tensor.shape.empty() ? ""
                           : fmt::format("{} [{}], ", tensor.dtype, fmt::join(tensor.shape, ", "));
  return layout + tensor.name + (tensor.is_tied ? " (about as likely)" : "");
}

std::vector<Share> replays_of(const SnapshotReview& review) {
  std::vector<Share> rows;
  for (const auto& [conf, reserved, gets_past] : review.settings) {
    const char* outcome = !gets_past   ? ""
                          : *gets_past ? ", which gets past the failure"
                                       : ", which fails too";
    rows.push_back({(conf.empty() ? "the default" : printable(conf)) + outcome, reserved});
  }
  return rows;
}

std::string headline_of(const Explanation& explanation) {
  if (!explanation.found)
    return "No failure of memory was found. Give the whole log, with its standard error.\n";
  if (!explanation.snapshot) return headline(explanation);
  const SnapshotReview& review = *explanation.snapshot;
  if (!review.failed)
    return fmt::format("No memory ran out on device {} in this snapshot.\n", review.device);
  return wrap(fmt::format("The memory of device {} ran out {}, asking for {} at {}.", review.device,
                          moment_of(review.phase), format_bytes(review.failed->bytes),
                          review.failed->line));
}

std::string text_report(const Explanation& explanation) {
  const std::string text = headline_of(explanation);
  if (explanation.snapshot) return text + snapshot_report(*explanation.snapshot);
  return !explanation.found
             ? text
             : text + ledger(explanation) + tensors(explanation) +
                   listed("", explanation.findings) +
                   listed("Will not help:\n", explanation.will_not_help) + fixes(explanation);
}

}  // namespace dryfit
