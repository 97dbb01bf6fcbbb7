// PyTorch's profiler runs, and records no kernels.

#include "stubs.h"

using namespace dryfit::vgpu;

ANSWERS(cuptiGetVersion, std::uint32_t, kCudaVersion)
CREATES(cuptiSubscribe)
SUCCEEDS(cuptiUnsubscribe)
SUCCEEDS(cuptiFinalize)
SUCCEEDS(cuptiEnableCallback)
SUCCEEDS(cuptiEnableDomain)
SUCCEEDS(cuptiActivityEnable)
SUCCEEDS(cuptiActivityDisable)
SUCCEEDS(cuptiActivityEnableCudaEventDeviceTimestamps)
SUCCEEDS(cuptiActivityEnableDriverApi)
SUCCEEDS(cuptiActivityEnableRuntimeApi)
SUCCEEDS(cuptiActivityFlushAll)
SUCCEEDS(cuptiActivityPopExternalCorrelationId)
SUCCEEDS(cuptiActivityPushExternalCorrelationId)
SUCCEEDS(cuptiActivityRegisterCallbacks)
SUCCEEDS(cuptiActivityRegisterTimestampCallback)
SUCCEEDS(cuptiActivitySetAttribute)
