// A CUDA driver with one card, which does nothing. MOCK_VERSION and MOCK_INIT choose its version and cuInit's status.
// Built with -DNAME, it is one of NVIDIA's libraries instead, which says that it was called, and fails.
#include <stdio.h>
#include <stdlib.h>

#ifdef NAME
#define ENTRY(function) int function(void) { fprintf(stderr, "called %s in %s\n", #function, NAME); return 1; }
ENTRY(cublasLtCreate) ENTRY(cublasCreate_v2) ENTRY(cufftCreate)
#else
int cuInit(void) { return atoi(getenv("MOCK_INIT")); }
int cuDriverGetVersion(int *version) { *version = atoi(getenv("MOCK_VERSION")); return 0; }
int cuGetErrorString(int status, const char **text) { *text = "a mock's failure"; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceTotalMem_v2(size_t *bytes) { *bytes = 1 << 30; return 0; }
int cuMemAlloc_v2(void **address, size_t bytes) { *address = malloc(bytes); return 0; }

int cuDeviceGetAttribute(int *value, int attribute) {
    enum { MAJOR = 75, MINOR = 76 };
    *value = attribute == MAJOR ? 9 : attribute == MINOR ? 0 : 132;
    return 0;
}

#define NOTHING(function) int function(void) { return 0; }
NOTHING(cuDeviceGet) NOTHING(cuDeviceGetName) NOTHING(cuDevicePrimaryCtxRetain) NOTHING(cuDevicePrimaryCtxRelease_v2)
NOTHING(cuCtxGetCurrent) NOTHING(cuCtxSetCurrent) NOTHING(cuMemFree_v2) NOTHING(cuMemcpyAsync)
NOTHING(cuStreamCreate) NOTHING(cuStreamSynchronize) NOTHING(cuStreamDestroy_v2)
NOTHING(cuEventCreate) NOTHING(cuEventRecord) NOTHING(cuEventSynchronize) NOTHING(cuEventDestroy_v2)
NOTHING(cuModuleLoadDataEx) NOTHING(cuModuleGetFunction) NOTHING(cuModuleUnload)
NOTHING(cuFuncGetAttribute) NOTHING(cuFuncSetAttribute)
#endif
