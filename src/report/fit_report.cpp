#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "core/text.h"
#include "report/code_lines.h"
#include "report/phrases.h"
#include "report/wrap.h"

namespace dryfit {
namespace {

std::string need_of(const Plan& plan) {
  return (plan.is_estimate ? "at most " : "") + format_bytes(plan.peak.needs_at_most);
}

constexpr std::size_t kCodeIndent = 7;

// The user's own files are echoed, so nothing in them may drive the terminal.
std::string indented(const std::string& text) {
  std::string lines;
  bool at_start = true;
  for (const char c : text) {
    if (c == '\r') continue;
    if (std::exchange(at_start, c == '\n')) lines.append(kCodeIndent, ' ');
    lines +=
        c == '\n' || c == '\t' || (static_cast<unsigned char>(c) >= ' ' && c != '\x7f') ? c : '?';
  }
  return lines;
}

// After the first fix, a long launch script is shown by what changes in it.
Spelled shortened(Spelled spelled) {
  constexpr std::ptrdiff_t kLongScript = 8;
  for (PatchedFile& file : spelled.files)
    file.is_launch &= file.path.empty() || std::ranges::count(file.after, '\n') < kLongScript;
  return spelled;
}

std::string entry(const Fix& fix, std::size_t number, const Plan& before) {
  std::string figures =
      fmt::format("Needs {}{}.", need_of(fix.plan), fix.plan.unsure.empty() ? "" : ", unsure");
  if (is_timed_against(fix, before)) figures += fmt::format(" Step time x{:.2f}.", fix.cost);
  if (fix.plan.host && before.host && fix.plan.host->least > before.host->least + kGiB)
    figures += fmt::format(" Needs {} of the host's RAM.", format_bytes(fix.plan.host->most));
  constexpr std::size_t kRoom = kTerminalWidth - kCodeIndent;
  const Spelled how = number == 1 ? fix.spelled : shortened(fix.spelled);
  return after(fmt::format("{:>3}. ", number), summary_of(fix.changes)) + after("     ", figures) +
         indented(how.diffs() + break_shell(how.commands(), kRoom) +
                  break_python(how.code(), kRoom));
}

std::string groups(const FitResult& result) {
  std::string text;
  for (std::size_t i = 0; i < result.fixes.size(); ++i) {
    const Effect effect = result.fixes[i].effect;
    if (i == 0 || effect != result.fixes[i - 1].effect)
      text += fmt::format("\n{}\n", title_of(effect));
    text += entry(result.fixes[i], i + 1, result.plan);
  }
  return text;
}

std::string what_would(const FitResult& result, Bytes least_need) {
  std::string text =
      fmt::format("Nothing makes it fit this card: with every lever that helps it needs {}{}.",
                  format_bytes(least_need),
                  result.margin > 0 ? ", and the margin is " + format_bytes(result.margin) : "");
  if (result.fixes.empty())
    text += " It would take a card of that size, more cards, or a smaller model.";
  if (result.plan.host && result.plan.host->verdict() != Verdict::Fits)
    text += " More RAM on the host may help.";
  if (!result.locked.empty()) text += " Taking away a --lock may help.";
  return wrap(text);
}

std::string maximum_of(const FitResult& result, const Maximum& maximum) {
  if (maximum.value == 0)
    return wrap(fmt::format("No {} fits. `dryfit fit` without --maximize finds other changes.",
                            maximum.setting));
  return wrap(fmt::format("{} largest {} that fits is {}{}.",
                          result.succeeded() ? "The" : "Cannot promise: as counted, the",
                          maximum.setting, maximum.value,
                          maximum.is_limit ? ", which is the model's limit" : "")) +
         (result.fixes.front().changes.empty() ? "" : entry(result.fixes.front(), 1, result.plan));
}

std::string spare_of(const FitResult& result) {
  return result.margin > 0 ? fmt::format(" with {} to spare", format_bytes(result.margin)) : "";
}

std::string best_fix_line(const std::optional<Fix>& fix) {
  static constexpr std::array kKinds = {"with the same training", "with other precision",
                                        "with different training", "on other hardware"};
  if (!fix) return "\nNo change that dryfit knows makes it fit. `dryfit fit` says what would.\n";
  return '\n' + wrap(fmt::format("Cheapest fix {}: {} ({}{}). `dryfit fit` lists more.",
                                 kKinds.at(static_cast<std::size_t>(fix->effect)),
                                 summary_of(fix->changes), need_of(fix->plan),
                                 fix->plan.unsure.empty() ? "" : ", unsure"));
}

}  // namespace

std::string summary_of(const Changes& changes) {
  Names parts;
  for (const auto& [setting, from, to] : changes) {
    const bool is_switch = to == "true" || to == "false";
    parts.push_back(
        from.empty() || is_switch || (from == "0" && setting == "checkpoint_blocks")
            ? fmt::format("{} {}", setting.name(), printable(to))
            : fmt::format("{} {} -> {}", setting.name(), printable(from), printable(to)));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string_view title_of(Effect effect) {
  static constexpr std::array kTitles = {"Same training", "Other precision", "Different training",
                                         "Other hardware"};
  return kTitles.at(static_cast<std::size_t>(effect));
}

std::string fixes_in(const FitResult& result) {
  const bool sure =
      std::ranges::all_of(result.fixes, [](const Fix& fix) { return fix.plan.unsure.empty(); });
  return wrap(fmt::format(
             "{} fits{}. Step times are estimates, against the job as it is.",
             sure ? "Each fix" : "Cannot promise a fix that is marked unsure. As counted, each",
             result.least_need ? "" : spare_of(result))) +
         groups(result);
}

std::string advice_of(const FitResult& result) {
  if (result.maximum) return maximum_of(result, *result.maximum);

  const bool fits = result.plan.as_read() == Verdict::Fits;
  if (fits && result.fixes.empty() && !result.least_need) {
    if (!result.plan.unsure.empty()) return "";
    if (result.speedups.empty())
      return "Nothing that saves memory slows it down, or there is no room to turn it off.\n";
    std::string text =
        wrap(fmt::format("Each of these runs faster, and still fits{}. Step times are estimates.",
                         spare_of(result))) +
        '\n';
    for (std::size_t i = 0; i < result.speedups.size(); ++i)
      text += entry(result.speedups[i], i + 1, result.plan);
    return text;
  }
  std::string text = fits ? "That leaves less than the margin.\n" : "";
  if (result.least_need) text += what_would(result, *result.least_need);
  return result.fixes.empty() ? text : text + fixes_in(result);
}

std::string text_report(const FitResult& result) {
  std::string text = verdict_on(result.plan) + advice_of(result);
  std::string notes;
  for (const std::string& warning : result.plan.warnings) notes += wrap("Warning: " + warning);
  if (!result.plan.unknown_settings.empty())
    notes += wrap(fmt::format("Not known, so not counted: {}.",
                              fmt::join(result.plan.unknown_settings, ", ")));
  for (const std::string& line : result.written) notes += wrap(line);
  return notes.empty() ? text : text + '\n' + notes;
}

std::string text_report(const PlannedJob& job) {
  return account_of(job.plan) +
         (job.wants_fix ? best_fix_line(best_fix(job.sources, job.model)) : "");
}

}  // namespace dryfit
