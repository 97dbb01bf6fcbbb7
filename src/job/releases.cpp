#include "job/releases.h"

#include <array>
#include <utility>

namespace dryfit {

Version torch_of_its_time(Version transformers) {
  // The first Transformers for each minor release of PyTorch 2, from 2.1.
  static constexpr std::array<Version, 16> kFirst = {{{4, 35},
                                                      {4, 38},
                                                      {4, 41},
                                                      {4, 44},
                                                      {4, 46},
                                                      {4, 49},
                                                      {4, 52},
                                                      {4, 54},
                                                      {5, 0},
                                                      {5, 2},
                                                      {5, 4},
                                                      {5, 9},
                                                      {5, 14},
                                                      {5, 17},
                                                      {5, 22},
                                                      {5, 27}}};
  Version torch = kOldestTorch;
  for (const Version first : kFirst) torch.minor += transformers >= first ? 1 : 0;
  return torch;
}

Version trl_of_its_time(Version transformers) {
  if (transformers >= kPinnedTransformers) return kPinnedTrl;
  if (transformers >= transformers_since::kVersion5) return {1, 0};
  if (transformers >= Version{4, 56}) return trl_since::kCheckpointing;
  if (transformers >= Version{4, 53}) return trl_since::kBf16;
  return transformers >= Version{4, 49} ? trl_since::kTokenAccuracy : Version{0, 13};
}

Version deepspeed_of_its_time(Version transformers) {
  if (transformers >= Version{5, 17}) return kPinnedDeepSpeed;
  if (transformers >= Version{4, 53}) return deepspeed_since::kStagesOffloadOnHost;
  return transformers >= Version{4, 35} ? Version{0, 16} : Version{0, 10};
}

}  // namespace dryfit
