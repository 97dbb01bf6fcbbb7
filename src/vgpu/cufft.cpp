// cuFFT. Its guide ("Free Memory Requirement") puts the work area at one to eight complex copies of
// the data. Eight is for Bluestein's algorithm, and a transform that fits in one kernel takes none.

#include <algorithm>
#include <atomic>

#include "handles.h"
#include "workspace.h"

using namespace dryfit::vgpu;

namespace {

struct FftPlan {
  Workspace workspace;
};

bool needs_bluestein(std::int64_t length) {
  constexpr int kLargestRadix = 127;
  for (int factor = 2; factor <= kLargestRadix; ++factor) {
    while (length > 1 && length % factor == 0) length /= factor;
  }
  return length > 1;
}

}  // namespace

SUCCEEDS(cufftSetAutoAllocation)
SUCCEEDS(cufftSetStream)
SUCCEEDS(cufftXtExec)

DRYFIT_EXPORT int cufftCreate(int* plan) {
  static std::atomic<int> plans = 0;
  return answer(plan, ++plans);
}
DRYFIT_EXPORT int cufftDestroy(int plan) { return Descriptors<FftPlan>::erase(plan); }

DRYFIT_EXPORT int cufftXtMakePlanMany(int plan, int rank, const std::int64_t* lengths, Unread,
                                      Unread, Unread, int input_type, Unread, Unread, Unread,
                                      int output_type, std::int64_t batch, std::size_t* out) {
  std::int64_t copy = batch * std::max(element_bytes(input_type), element_bytes(output_type));
  for (int i = 0; i < rank; ++i) copy *= lengths[i];
  const bool bluestein = std::any_of(lengths, lengths + rank, needs_bluestein);
  const Workspace workspace = {"cufft", 0, (bluestein ? 4 : 1) * copy, (bluestein ? 8 : 2) * copy};
  answer(out, workspace.typical);
  return Descriptors<FftPlan>::set(plan, {workspace});
}

// PyTorch keeps a plan, and allocates its work area anew for each transform.
DRYFIT_EXPORT int cufftSetWorkArea(int plan) {
  note_allocated(Descriptors<FftPlan>::get(plan).workspace);
  return kSuccess;
}
