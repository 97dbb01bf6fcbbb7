#pragma once

// A trace of any length, cut down to what a chart can draw. Each moment is the fullest event of its
// stretch of the trace, so no peak is lost.

#include <functional>
#include <span>

#include "trace/trace.h"

namespace dryfit {

struct Timeline {
  struct Label {
    std::string series;
    std::string module;
    std::string tensor;

    auto operator<=>(const Label&) const = default;  // NOLINT(modernize-use-nullptr): its own 0
  };

  // Like tensors that are alive at the same moments, from `first` to `last`.
  struct Group {
    Label label;
    Bytes bytes = 0;  // of all of them
    std::int64_t count = 0;
    std::size_t first = 0;
    std::size_t last = 0;
  };

  struct Series {
    std::string name;
    std::vector<Bytes> bytes;  // by moment, as requested
  };

  std::vector<std::size_t> moments;  // events, in order
  std::vector<Series> series;        // together they are all that is alive
  std::vector<Group> groups;         // the largest, first
};

inline constexpr std::size_t kMostMoments = 720;
inline constexpr std::size_t kMostGroups = 20'000;

// Of the events from `begin` on. Those in `kept` become moments too.
Timeline make_timeline(const Trace& trace, std::size_t begin, std::span<const std::size_t> kept,
                       const std::function<Timeline::Label(TensorId)>& label_of);

}  // namespace dryfit
