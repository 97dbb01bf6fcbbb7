#pragma once

// GaLoreProjector, with its standard projection: the shorter side of a matrix shrinks to the rank.

#include "training/step_rule.h"

namespace dryfit::training {

// It finds a new basis only now and then. Those steps need the most, so each is planned as one.
sim::Tensor project(Stepped& entry, const sim::Tensor& grad, std::int64_t rank);
sim::Tensor project_back(const Stepped& entry, const sim::Tensor& update);

}  // namespace dryfit::training
