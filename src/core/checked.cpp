#include "core/checked.h"

#include "core/error.h"

namespace dryfit {

void throw_too_large() {
  throw Error(
      "this job needs petabytes, far beyond any machine. Check the batch size, the length and the "
      "model's dimensions.");
}

}  // namespace dryfit
