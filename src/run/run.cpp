#include "run/run.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/error.h"
#include "core/system.h"
#include "core/text.h"
#include "job/resolve.h"
#include "plan/shared_memory.h"
#include "run/description.h"
#include "run/doubts.h"
#include "run/environment.h"
#include "run/landlock.h"
#include "run/notes.h"
#include "run/options.h"
#include "run/record.h"

namespace dryfit {
namespace {

namespace fs = std::filesystem;

void check_ending(const Ending& ending, const Notes& notes) {
  using enum Ending::Kind;
  std::string message;
  if (ending.kind == TimedOut)
    message = "the script was stopped at --timeout, before its last step.";
  if (ending.kind == Killed)
    message = fmt::format("the script was killed by signal {} ({}).", ending.code,
                          strsignal(ending.code));
  if (ending.kind == Exited && ending.code != 0)
    message =
        fmt::format("the script failed with exit status {}; its own output is above.", ending.code);
  if (message.empty()) return;
  message += " There is no verdict.";
  for (const std::string& warning : notes.warnings()) message += ' ' + warning;
  throw ScriptFailure(message);
}

void shorten_paths(std::vector<std::string>& words) {
  const std::string here = fs::current_path().string() + '/';
  for (std::string& word : words) {
    if (word.starts_with(here)) word.erase(0, here.size());
    std::erase_if(word, [](unsigned char letter) { return letter < ' '; });
  }
}

Seen summarise(const Record& record, std::size_t peak_event, int ranks) {
  const Trace& trace = record.history.trace;
  // Where there are images too, they matter more.
  const bool tokens = !record.token_batches.empty() &&
                      std::ranges::none_of(record.input_batches,
                                           [](const auto& sizes) { return sizes.size() > 2; });
  Seen seen = {
      .steps = record.steps,
      .evaluation = record.evaluation,
      .saving = record.saving,
      .ranks = ranks,
      .ranks_on_host = cards_on_host(ranks),
      .batches = tokens ? record.token_batches : record.input_batches,
      .batches_are_tokens = tokens,
      .host_bytes = record.host_bytes,
      .modules = shares_by(
          trace, peak_event,
          [&](TensorId id) { return family_of_module(trace.modules[trace.tensors[id].module]); }),
      .lines = shares_by(
          trace, peak_event,
          [&](TensorId id) { return *trace.lines[id] != '\0' ? trace.lines[id] : "(no line)"; }),
  };
  std::ranges::stable_sort(seen.batches, {}, [](const std::vector<std::int64_t>& sizes) {
    return std::reduce(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies());
  });
  return seen;
}

// What bears on the report and not on the verdict.
void add_notes(const Record& record, Plan& plan) {
  if (!has_landlock()) {
    plan.warnings.emplace_back(
        "This kernel lacks Landlock, so only writes that go through libc were guarded.");
  }
  const Coverage& coverage = record.coverage;
  if (coverage.shortened && !coverage.shapes_vary && !coverage.tried_longest) {
    plan.assumptions.push_back(
        {"fixed_length", "true", "every batch that was run, or looked at, had the same shape"});
  }
  if (record.routed) {
    plan.assumptions.push_back(
        {"routing", "balanced", "top-k gives every expert the same number of tokens"});
  }
  plan.assumptions.push_back(
      {"torch_version", printable(record.torch), "the one that the script imported"});
}

}  // namespace

std::span<const Setting> run_settings() { return run_options::kRows; }

DryRun dry_run(Settings settings, const std::vector<std::string>& command, Output output) {
  const auto gpu = settings.get<std::string>("gpu");
  if (!gpu) throw Error("--gpu is missing. Name the card to imitate; `dryfit devices` lists them.");
  const Hardware hardware = parse_hardware(*gpu);
  if (hardware.device.runtime != Runtime::Cuda) {
    throw Error("the virtual GPU is an NVIDIA card, and the {} is not. Use `dryfit plan`.",
                hardware.device.name);
  }
  const Setting& steps = run_option("steps");
  if (!settings.has(steps)) settings.set(steps, steps.fallback);
  const auto snapshot = settings.get<std::string>(run_option("snapshot"));
  if (snapshot)
    check_output(*snapshot, "--snapshot", settings.get<bool>(run_option("force")) == true);
  parse_allocator_config(settings.get<std::string>("alloc_conf").value_or(""));

  const Scratch scratch;
  Hardware imitated = hardware;
  settle_outside_memory(settings, hardware.count, imitated.device);
  const Ending ending =
      supervise({command, dry_run_variables(settings, imitated, scratch), scratch.path(), output,
                 settings.get<double>(run_option("timeout"))});
  if (ending.kind == Ending::Kind::Interrupted) throw ScriptFailure("interrupted.", true);
  const Notes notes(scratch.notes());
  notes.refuse_unsupported(hardware.count);
  // A script need not expect to be cut short, and what it did until then still counts.
  const bool failed_late = ending.kind == Ending::Kind::Exited && ending.code != 0 &&
                           notes.has("steered") && !settings.has(run_option("skip_ahead")) &&
                           fs::exists(scratch.path() / "record.json");
  if (!failed_late) check_ending(ending, notes);

  std::optional<Record> record = read_record(scratch.path());
  if (!record) {
    throw Error(
        "the script never touched the GPU, so there is nothing to measure. Check that it moves its "
        "model to cuda.");
  }
  if (snapshot)
    fs::copy_file(record->snapshots.front(), *snapshot, fs::copy_options::overwrite_existing);
  if (record->steps == 0) {
    throw Error(
        "the script used the GPU but never took an optimizer step, so there is no verdict. A step "
        "is a backward pass and then step() of a torch.optim.Optimizer.");
  }
  shorten_paths(record->words);
  label_history(*record, notes.ranks() > 1);

  Plan plan = {{}, hardware.device, record->parameters, {}, notes.warnings()};
  if (const auto assumed = settle_outside_memory(settings, notes.ranks(), plan.device)) {
    plan.assumptions.push_back(*assumed);
  }
  plan.device = beside_host(plan.device, {.uncertain = record->host_bytes});
  static_cast<Assessment&>(plan) =
      assess(record->history.trace, parse_allocator_config(record->history.alloc_conf),
             plan.device.outside, plan.device.capacity);
  if (notes.ranks() < hardware.count) {
    plan.warnings.push_back(
        fmt::format("The command uses {} of the {} GPUs.", notes.ranks(), hardware.count));
  }
  Seen seen = summarise(*record, plan.peak.event, notes.ranks());
  plan.method = method_of(record->job);
  plan.summary = summary_of(*record, seen, plan.device);
  add_doubts(settings, *record, notes, failed_late, plan);
  add_notes(*record, plan);
  plan.trace = std::make_shared<const Trace>(std::move(record->history.trace));
  return {std::move(plan), std::move(seen)};
}

}  // namespace dryfit
