// CUDA graphs. A graph holds nothing, since kernels do nothing. What matters is which streams are
// being captured: PyTorch serves their allocations from the graph's private pool.

#include <atomic>
#include <map>
#include <mutex>

#include "handles.h"

using namespace dryfit::vgpu;

namespace {

// A capture is known by the handle of its graph. A stream joins it by waiting for one of its
// events.
class Captures {
 public:
  Handle of(Handle stream_or_event) {
    if (underway_ == 0) return 0;
    const std::lock_guard guard(lock_);
    const auto found = members_.find(stream_or_event);
    return found != members_.end() ? found->second : 0;
  }

  void begin(Handle stream) {
    ++underway_;
    assign(stream, new_handle());
  }

  void assign(Handle stream_or_event, Handle graph) {
    if (underway_ == 0) return;
    const std::lock_guard guard(lock_);
    if (graph == 0)
      members_.erase(stream_or_event);
    else
      members_[stream_or_event] = graph;
  }

  void end(Handle graph) {
    const std::lock_guard guard(lock_);
    std::erase_if(members_, [&](const auto& member) { return member.second == graph; });
    --underway_;
  }

 private:
  std::atomic<int> underway_ = 0;
  std::mutex lock_;
  std::map<Handle, Handle> members_;
};

// Never destroyed: events are still recorded by other libraries' destructors.
Captures& captures() {
  static auto* const kCaptures = new Captures;
  return *kCaptures;
}

constexpr int kIllegalState = 401;

}  // namespace

CREATES(cudaGraphInstantiate)
CREATES(cudaGraphInstantiateWithFlags)
CREATES(cudaUserObjectCreate)
SUCCEEDS(cudaUserObjectRelease)
SUCCEEDS(cudaGraphRetainUserObject)
SUCCEEDS(cudaGraphLaunch)
SUCCEEDS(cudaGraphDestroy)
SUCCEEDS(cudaGraphExecDestroy)
SUCCEEDS(cudaGraphDebugDotPrint)
SUCCEEDS(cudaStreamUpdateCaptureDependencies)
SUCCEEDS(cudaThreadExchangeStreamCaptureMode)

DRYFIT_EXPORT int cudaStreamBeginCapture(Handle stream) {
  if (captures().of(stream) != 0) return kIllegalState;
  captures().begin(stream);
  return kSuccess;
}
DRYFIT_EXPORT int cudaStreamEndCapture(Handle stream, Handle* out) {
  const Handle graph = captures().of(stream);
  if (graph == 0) return kIllegalState;
  captures().end(graph);
  return answer(out, graph);
}

DRYFIT_EXPORT int cudaEventRecord(Handle event, Handle stream) {
  captures().assign(event, captures().of(stream));
  return kSuccess;
}
DRYFIT_EXPORT int cudaEventRecordWithFlags(Handle event, Handle stream) {
  return cudaEventRecord(event, stream);
}
// The default stream cannot be captured.
DRYFIT_EXPORT int cudaStreamWaitEvent(Handle stream, Handle event) {
  if (const Handle graph = captures().of(event); graph != 0 && stream != 0)
    captures().assign(stream, graph);
  return kSuccess;
}

DRYFIT_EXPORT int cudaStreamIsCapturing(Handle stream, int* status) {
  return answer(status, captures().of(stream) != 0);
}
DRYFIT_EXPORT int cuStreamIsCapturing(Handle stream, int* status) {
  return cudaStreamIsCapturing(stream, status);
}

// Its releases agree up to the list of dependencies. Callers start with that list's length at zero.
DRYFIT_EXPORT int cudaStreamGetCaptureInfo(Handle stream, int* status, std::uint64_t* id,
                                           Handle* out) {
  const Handle graph = captures().of(stream);
  answer(id, graph);
  answer(out, graph);
  return answer(status, graph != 0);
}
DRYFIT_EXPORT int cudaStreamGetCaptureInfo_v2(Handle stream, int* status, std::uint64_t* id,
                                              Handle* out) {
  return cudaStreamGetCaptureInfo(stream, status, id, out);
}
DRYFIT_EXPORT int cudaStreamGetCaptureInfo_v3(Handle stream, int* status, std::uint64_t* id,
                                              Handle* out) {
  return cudaStreamGetCaptureInfo(stream, status, id, out);
}

// PyTorch warns of a graph with no nodes.
DRYFIT_EXPORT int cudaGraphGetNodes(Handle graph, Handle* nodes, std::size_t* count) {
  if (*count > 0) answer(nodes, graph);
  return answer(count, 1);
}
