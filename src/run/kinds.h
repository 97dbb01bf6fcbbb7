#pragma once

// Tells activations apart as attention, MLP, convolutions and so on, in any model.

#include "run/record.h"

namespace dryfit {

// Sets the parts of the breakdown's activations. The record's history has its labels.
void divide_activations(const Record& record, Assessment& assessment);

}  // namespace dryfit
