#include "core/shape.h"

#include "core/error.h"

namespace dryfit {

void Shape::throw_too_many_dimensions() {
  throw Error("a tensor has more than {} dimensions, the most that dryfit follows", kMaxRank);
}

}  // namespace dryfit
