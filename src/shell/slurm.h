#pragma once

// What sbatch and srun ask for, as the variables that Slurm then sets. The rest of dryfit learns of
// the allocation from those, as the job's own programs do.

#include "shell/wrappers.h"

namespace dryfit::shell {

// The options of either that have no value, or only one after "=".
inline constexpr std::string_view kSlurmSwitches =
    "-l -u -v -vv -K -k -O -s -Q -H -E -X -Z -I --label --unbuffered --verbose --kill-on-bad-exit "
    "--no-kill --overcommit --oversubscribe --quiet --hold --preserve-env --exclusive --exact "
    "--overlap --pty --contiguous --immediate --requeue --no-requeue --parsable --spread-job "
    "--test-only --use-min-nodes --multi-prog --get-user-env --nice --propagate --reboot "
    "--container-writable --container-readonly --container-mount-home --no-container-mount-home "
    "--container-remap-root --no-container-remap-root --container-entrypoint "
    "--no-container-entrypoint";

// The words of the #SBATCH lines. As in sbatch, those after the first command do not count.
Texts batch_directives(std::string_view script);

Variables job_variables(const Options& options);
// The values of SLURM_ARRAY_TASK_ID. One that is unknown stands for too many.
Texts array_tasks(const Options& options);
// For a step of the job that the environment describes, or for a job of its own.
Variables step_variables(const Options& options, const Environment& environment);

}  // namespace dryfit::shell
