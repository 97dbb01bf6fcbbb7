#pragma once

#include "job/model_config.h"
#include "sources/job_sources.h"

namespace dryfit {

struct LoadedJob {
  JobSources sources;
  ModelConfig model;
};

// Of the jobs that a script may start, the one that needs most. It takes on the doubts of the
// others.
LoadedJob load_worst(const JobSources& sources);

// Likewise, with a program that is known to cover the job.
LoadedJob load_for_search(const JobSources& sources);

}  // namespace dryfit
