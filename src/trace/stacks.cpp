#include "trace/stacks.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "trace/frames.h"

namespace dryfit {

const Stacks::Frame& Stacks::frame_of(Pickle::Value frame) {
  if (frame.kind != Pickle::Kind::Dict) throw Error("it has a frame that is no dict");
  const auto container = static_cast<std::size_t>(frame.payload);
  if (container >= by_container_.size()) by_container_.resize(container + 1);
  if (by_container_[container] != nullptr) return *by_container_[container];

  constexpr std::size_t kLongestPath = 512;
  const std::string_view whole_path = pickle_.text(pickle_.find(frame, "filename"));
  std::string path(
      whole_path.substr(whole_path.size() - std::min(whole_path.size(), kLongestPath)));
  std::ranges::replace(path, '\\', '/');
  const std::string_view function =
      pickle_.text(pickle_.find(frame, "name")).substr(0, kLongestPath);
  const Pickle::Value number = pickle_.find(frame, "line");
  const std::int64_t line = number.is_none() ? 0 : pickle_.integer(number);
  const auto [place, is_new] = by_text_.try_emplace(fmt::format("{}:{} {}", path, line, function));
  if (is_new) {
    // C++ frames lie among them. Code from a prompt or a notebook is in a file named "<...>".
    const bool in_python = path.ends_with(".py") || path.starts_with('<');
    const Phase phase = phase_of_frame(function, path);
    place->second = {
        trace_.intern(fmt::format("{}:{} {}", printable(path.substr(path.rfind('/') + 1)), line,
                                  printable(function))),
        in_python, path.starts_with("torch/") || path.find("/torch/") != std::string::npos,
        in_python || phase == Phase::Backward ? phase : Phase::Unknown};
  }
  return *(by_container_[container] = &place->second);
}

Stacks::Summary Stacks::read(Pickle::Value frames) {
  constexpr std::uint64_t kPrime = 1099511628211;
  Summary summary;
  phases_.clear();
  for (const Pickle::Value value : pickle_.list(frames)) {
    const Frame& frame = frame_of(value);
    summary.identity = (summary.identity ^ reinterpret_cast<std::uintptr_t>(&frame)) * kPrime;
    if (frame.phase != Phase::Unknown) phases_.push_back(frame.phase);
    if (!frame.in_python) continue;
    if (*summary.origin == '\0') summary.origin = frame.text;
    if (*summary.line == '\0' && !frame.in_pytorch) summary.line = frame.text;
  }
  if (*summary.line == '\0') summary.line = summary.origin;
  summary.phase = phase_of_stack(phases_);
  return summary;
}

}  // namespace dryfit
