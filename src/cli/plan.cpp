#include "cli/output.h"

namespace dryfit::cli {
namespace {

int run_plan(const Arguments& arguments) {
  const PlannedJob job = plan_words(arguments.all());
  present(job, arguments);
  return job.plan.overall().value_or(Verdict::Fits) == Verdict::Fits ? kFits : kDoesNotFit;
}

}  // namespace

const Command kPlan = {
    .name = "plan",
    .summary = "how much memory a job takes, where it goes, and if it fits",
    .examples =
        "dryfit plan Qwen/Qwen3-8B --gpu rtx4090 --lora_r 16 --max_length 4096\n"
        "dryfit plan --recipe sft.yaml --gpu 4xh100 --html report.html\n"
        "dryfit plan --launch train.sh --gpu 8xA100-40GB\n"
        "dryfit plan --gpu t4 -- python train.py --model_name_or_path gpt2 --fp16\n",
    .about =
        "Says how much memory a job takes, where it goes, and whether it fits. Settings override "
        "the launch line, which overrides recipes. Names take - or _. A boolean is given alone, or "
        "as true or false. Defaults are in brackets.\n"
        "Exit status: 0 it fits, 1 it does not or is tight, 2 bad input.\n",
    .run = run_plan,
    .takes = Command::Takes::Settings,
    .settings = all_settings,
};

}  // namespace dryfit::cli
