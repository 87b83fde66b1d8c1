/* The software device, as a driver whose word on a capture may be stale by the time it returns. */
#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

EXPORTED CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus)
{
    __typeof__(cuStreamIsCapturing) *next = dlsym(RTLD_NEXT, "cuStreamIsCapturing");
    CUresult result = next(hStream, captureStatus);
    usleep(300);
    return result;
}
