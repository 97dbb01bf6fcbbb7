#pragma once

// Only a real card can tell how much scratch memory cuDNN, cuSOLVER, cuFFT and cuSPARSE take. The
// virtual GPU estimates a range for each call (vgpu/workspace.h). The report shows the job with the
// typical sizes, and a verdict is firm only if it holds at both ends.

#include "run/notes.h"
#include "run/record.h"

namespace dryfit {

// Puts the workspaces into the record's labelled trace, and assesses that on the plan's device.
// Returns those of each library that was used.
std::vector<SeenWorkspace> assess_with_workspaces(const Settings& settings, const Notes& notes,
                                                  Record& record, Plan& plan);

}  // namespace dryfit
