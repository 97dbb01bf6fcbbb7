#pragma once

// What a report says of a job beside its figures. Code compares the codes, and people read the
// text.

#include <cstdint>
#include <string>
#include <vector>

namespace dryfit {

enum class Severity : std::uint8_t {
  Note,     // the verdict holds
  Failure,  // the job would stop for a reason other than memory
  Unsure,   // the figures may be wrong
};

enum class Code : std::uint8_t {
  // Of what was read.
  NotModelled,
  UnknownKey,
  Unresolved,
  NoLength,
  StandIn,
  Unused,      // the framework does nothing with a key
  UpperBound,  // something is planned in a way that needs at least as much
  PortedModel,
  ModelConfig,
  NewerRelease,
  DeviceCount,
  StoredQuantisation,
  OtherRelease,  // than the one that the model was recorded from
  VllmShare,
  // Of what would fail.
  NoBf16,
  FlashOnOldCard,
  FlashInFp32,
  SdpaRefused,
  NoCheckpointing,
  HybridKernelsRefused,
  HalfGradients,
  FsdpOnOneDevice,
  DeepSpeedInFp32,
  LigerUnderFsdp,
  EmbeddingUnderFsdp,
  NoHead,
  QuantisedHead,
  QuantisedShards,
  AllLinearHead,
  PeftRefuses,
  LigerWithoutImages,
  NoLigerKernels,
  TrlRefuses,
  EngineRefuses,
  TechniqueRefused,
  TargetTooLong,
  TooLong,
};

struct Diagnostic {
  Code code;
  Severity severity;
  std::string key;  // what it is about, as --ignore takes it
  std::string text;

  // The figures in the text may differ.
  bool is_like(const Diagnostic& other) const { return code == other.code && key == other.key; }
};
using Diagnostics = std::vector<Diagnostic>;

inline Diagnostic note(Code code, std::string text) {
  return {code, Severity::Note, {}, std::move(text)};
}
inline Diagnostic failure(Code code, std::string text) {
  return {code, Severity::Failure, {}, std::move(text)};
}
inline Diagnostic unsure(Code code, std::string key, std::string text) {
  return {code, Severity::Unsure, std::move(key), std::move(text)};
}

// Whether `now` has a failure or a doubt that `before` lacks.
bool is_worse(const Diagnostics& now, const Diagnostics& before);

}  // namespace dryfit
