#pragma once

#include "fit/maximize.h"
#include "fit/spelling.h"
#include "fit/trials.h"

namespace dryfit {

struct Fix {
  Effect effect = Effect::SameTraining;
  Changes changes;
  double cost = 1;  // of a step, over that of the job as it is
  Plan plan;
  Names args;  // for `dryfit plan`
  Spelled spelled;
};

// Step times know no card's speed, so they say nothing of a move to another card.
inline bool is_timed_against(const Fix& fix, const Plan& before) {
  return fix.plan.device.name == before.device.name;
}

struct FitResult {
  Plan plan;  // of the job as it is
  Bytes margin = 0;
  std::vector<Fix> fixes;  // by effect, and then by cost
  std::vector<Fix> speedups;
  std::optional<Maximum> maximum;
  std::optional<Bytes> least_need;  // with every lever, where there is no fix for this card
  Names locked;
  Names written;  // what --write has to say

  // The job fits, or a fix does, beyond doubt.
  bool succeeded() const {
    return (!maximum && plan.overall() == Verdict::Fits) ||
           std::ranges::any_of(fixes, [](const Fix& fix) { return fix.plan.unsure.empty(); });
  }
};

// Those that `fit` takes beside a job's.
std::span<const Setting> fit_settings();

// Takes the words of `dryfit fit`.
FitResult fit_words(std::span<const std::string> words);

FitResult fit_job(const JobSources& sources, const ModelConfig& model,
                  const Settings& options = {});

// A plan, with what a search for its fixes needs.
struct PlannedJob {
  JobSources sources;
  ModelConfig model;
  Plan plan;
  bool wants_fix = false;
};

// Takes the words of `dryfit plan`.
PlannedJob plan_words(std::span<const std::string> words);

// The first of the fixes that `fit` would list.
std::optional<Fix> best_fix(const JobSources& sources, const ModelConfig& model);

}  // namespace dryfit
