#pragma once

#include "input/job_sources.h"
#include "job/model_config.h"

namespace dryfit {

struct LoadedJob {
  JobSources sources;
  ModelConfig model;
};

// Of the jobs that a script may start, the one that needs most. It takes on the doubts of the
// others.
LoadedJob load_worst(const JobSources& sources);

}  // namespace dryfit
