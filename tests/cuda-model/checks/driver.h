/* The part of the driver's interface that the checks use, so that they need no CUDA toolkit. */
#include <stddef.h>

typedef unsigned long long CUdeviceptr, CUmemGenericAllocationHandle;
typedef struct context *CUcontext;
typedef struct stream *CUstream;
typedef struct event *CUevent;
typedef unsigned CUpointer_attribute;
typedef struct { char bytes[16]; } CUuuid;
typedef struct { char reserved[64]; } CUipcMemHandle;
typedef struct { unsigned type; int id; } CUmemLocation;
typedef struct { CUmemLocation location; unsigned flags; } CUmemAccessDesc;
typedef struct {
  unsigned type, requestedHandleTypes;
  CUmemLocation location;
  void *unused;
  struct { unsigned char compression, gpuDirectRDMACapable, rest[6]; } allocFlags;
} CUmemAllocationProp;

int cuInit(unsigned), cuDriverGetVersion(int *);
int cuGetErrorName(unsigned, const char **), cuGetErrorString(unsigned, const char **);

int cuDeviceGetCount(int *), cuDeviceGet(int *, int), cuDeviceGetName(char *, int, int);
int cuDeviceGetUuid_v2(CUuuid *, int), cuDeviceTotalMem_v2(size_t *, int);
int cuDeviceGetPCIBusId(char *, int, int), cuDeviceGetByPCIBusId(int *, const char *);
int cuDeviceCanAccessPeer(int *, int, int), cuDeviceGetAttribute(int *, unsigned, int);

int cuDevicePrimaryCtxRetain(CUcontext *, int), cuDevicePrimaryCtxRelease_v2(int);
int cuDevicePrimaryCtxReset_v2(int), cuDevicePrimaryCtxGetState(int, unsigned *, int *);
int cuCtxCreate_v2(CUcontext *, unsigned, int), cuCtxDestroy_v2(CUcontext);
int cuCtxPushCurrent_v2(CUcontext), cuCtxPopCurrent_v2(CUcontext *);
int cuCtxSetCurrent(CUcontext), cuCtxGetCurrent(CUcontext *), cuCtxGetDevice(int *);
int cuCtxSynchronize(void), cuCtxGetFlags(unsigned *), cuCtxSetFlags(unsigned);

int cuMemAlloc_v2(CUdeviceptr *, size_t), cuMemFree_v2(CUdeviceptr);
int cuMemAllocManaged(CUdeviceptr *, size_t, unsigned);
int cuMemAllocAsync(CUdeviceptr *, size_t, CUstream), cuMemFreeAsync(CUdeviceptr, CUstream);
int cuMemHostAlloc(void **, size_t, unsigned), cuMemAllocHost_v2(void **, size_t), cuMemFreeHost(void *);
int cuMemHostRegister_v2(void *, size_t, unsigned), cuMemHostUnregister(void *);
int cuMemGetAddressRange_v2(CUdeviceptr *, size_t *, CUdeviceptr);

int cuMemAddressReserve(CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long);
int cuMemAddressFree(CUdeviceptr, size_t);
int cuMemCreate(CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *, unsigned long long);
int cuMemRelease(CUmemGenericAllocationHandle);
int cuMemMap(CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long);
int cuMemUnmap(CUdeviceptr, size_t), cuMemSetAccess(CUdeviceptr, size_t, const CUmemAccessDesc *, size_t);
int cuMemGetAllocationGranularity(size_t *, const CUmemAllocationProp *, unsigned);
int cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *, void *);
int cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *, CUmemGenericAllocationHandle);

int cuPointerGetAttribute(void *, CUpointer_attribute, CUdeviceptr);
int cuPointerGetAttributes(unsigned, CUpointer_attribute *, void **, CUdeviceptr);
int cuPointerSetAttribute(const void *, CUpointer_attribute, CUdeviceptr);
int cuMemGetHandleForAddressRange(void *, CUdeviceptr, size_t, unsigned, unsigned long long);
int cuIpcGetMemHandle(CUipcMemHandle *, CUdeviceptr), cuIpcCloseMemHandle(CUdeviceptr);
int cuIpcOpenMemHandle_v2(CUdeviceptr *, CUipcMemHandle, unsigned);

int cuStreamCreate(CUstream *, unsigned), cuStreamDestroy_v2(CUstream), cuStreamGetCtx(CUstream, CUcontext *);
int cuStreamQuery(CUstream), cuStreamSynchronize(CUstream), cuStreamWaitEvent(CUstream, CUevent, unsigned);
int cuEventCreate(CUevent *, unsigned), cuEventDestroy_v2(CUevent), cuEventRecord(CUevent, CUstream);
int cuEventQuery(CUevent), cuEventSynchronize(CUevent), cuLaunchHostFunc(CUstream, void (*)(void *), void *);

int cuMemcpy(CUdeviceptr, CUdeviceptr, size_t), cuMemcpyAsync(CUdeviceptr, CUdeviceptr, size_t, CUstream);
int cuMemcpyHtoD_v2(CUdeviceptr, const void *, size_t), cuMemcpyDtoH_v2(void *, CUdeviceptr, size_t);
int cuMemcpyDtoD_v2(CUdeviceptr, CUdeviceptr, size_t);
int cuMemcpyHtoDAsync_v2(CUdeviceptr, const void *, size_t, CUstream);
int cuMemcpyDtoHAsync_v2(void *, CUdeviceptr, size_t, CUstream);
int cuMemcpyDtoDAsync_v2(CUdeviceptr, CUdeviceptr, size_t, CUstream);
int cuMemsetD8_v2(CUdeviceptr, unsigned char, size_t), cuMemsetD8Async(CUdeviceptr, unsigned char, size_t, CUstream);
