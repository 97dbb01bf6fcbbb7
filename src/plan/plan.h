#pragma once

#include "job/job.h"
#include "job/settings.h"
#include "plan/assessment.h"
#include "training/simulate.h"

namespace dryfit {

// All that a report says of a job.
struct Plan : Assessment {
  Device device;
  ParameterCount parameters;
  std::vector<Assumption> assumptions;
  std::vector<std::string> warnings;
  std::vector<Device> cards;  // without a card: the smallest common ones that take the job
};

Plan plan_job(Job job);

// Finds the model and the card that the settings name.
Plan plan_settings(const Settings& settings);

}  // namespace dryfit
