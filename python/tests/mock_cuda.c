// A CUDA driver whose cards compute nothing, and NCCL for them. Both end the process when a vendor's rule is broken.
//
// MOCK_VERSION and MOCK_INIT choose the driver's version and cuInit's status, and MOCK_CARDS, MOCK_SM and MOCK_CORES its
// cards. The driver has only the calls of CUDA 12.2. With MOCK_DEAD_PEER=N, NCCL's Nth connection never completes.
//
// Built with -DNAME, it is one of NVIDIA's other libraries instead, which says that it was called, and fails.
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef NAME
#define ENTRY(function) int function(void) { fprintf(stderr, "called %s in %s\n", #function, NAME); return 1; }
ENTRY(cublasLtCreate) ENTRY(cublasCreate_v2) ENTRY(cufftCreate)
#else
#define RULE(holds, text) ((holds) ? 0 : (fprintf(stderr, "broken rule: %s\n", text), _exit(70), 0))
#define NOTHING(function) int function(void) { return 0; }

static int setting(const char *name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }

static _Thread_local long context;
// The collectives that each of two cards has been given.
static atomic_int enqueued[2];

// Loading a kernel or allocating may wait for every card. The second card's thread is the slower.
static int wait_for_all_cards(void) {
    RULE(enqueued[0] == enqueued[1], "a card waits in a collective for a thread that waits for that card");
    if (context == 2) usleep(20000);
    return RULE(enqueued[0] == enqueued[1], "a card waits in a collective for a thread that waits for that card");
}

int cuInit(void) { return setting("MOCK_INIT", 0); }
int cuDriverGetVersion(int *version) { *version = setting("MOCK_VERSION", 13000); return 0; }
int cuGetErrorString(int status, const char **text) { *text = "a mock's failure"; return 0; }
int cuDeviceGetCount(int *count) { *count = setting("MOCK_CARDS", 1); return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceTotalMem_v2(size_t *bytes) { *bytes = 1 << 30; return 0; }
int cuDevicePrimaryCtxRetain(long *retained, int device) { *retained = device + 1; return 0; }
int cuCtxGetCurrent(long *current) { *current = context; return 0; }
int cuCtxSetCurrent(long current) { context = current; return 0; }
int cuMemAlloc_v2(void **address, size_t bytes) { *address = calloc(1, bytes); return wait_for_all_cards(); }
int cuMemHostAlloc(void **address, size_t bytes) { *address = calloc(1, bytes); return wait_for_all_cards(); }
int cuMemHostGetFlags(void) { return 1; }
int cuEventElapsedTime(float *milliseconds) { *milliseconds = 1; return 0; }

int cuDeviceGetAttribute(int *value, int attribute) {
    enum { MULTIPROCESSORS = 16, MAJOR = 75, MINOR = 76, SHARED_BYTES = 97 };
    int sm = setting("MOCK_SM", 90);
    if (attribute == MULTIPROCESSORS) *value = setting("MOCK_CORES", 132);
    if (attribute == MAJOR || attribute == MINOR) *value = attribute == MAJOR ? sm / 10 : sm % 10;
    if (attribute == SHARED_BYTES) *value = (sm == 75 ? 64 : sm == 90 || sm == 100 ? 227 : 99) << 10;
    return 0;
}

typedef struct { unsigned grid[3], block[3], shared_bytes; void *stream; int *attribute; unsigned attributes; } Launch;
int cuLaunchKernelEx(const Launch *launch) {
    enum { COOPERATIVE = 2 };
    if (launch->attributes && *launch->attribute == COOPERATIVE) {
        RULE(launch->grid[0] <= setting("MOCK_CORES", 132), "all blocks of a cooperative launch are resident");
        fprintf(stderr, "a cooperative launch of %u blocks\n", launch->grid[0]);
    }
    return wait_for_all_cards();
}

NOTHING(cuDeviceGetName) NOTHING(cuDevicePrimaryCtxRelease_v2) NOTHING(cuMemFree_v2) NOTHING(cuMemFreeHost)
NOTHING(cuMemcpyAsync) NOTHING(cuMemsetD8Async) NOTHING(cuMemsetD32Async)
NOTHING(cuStreamCreate) NOTHING(cuStreamSynchronize) NOTHING(cuStreamWaitEvent) NOTHING(cuStreamDestroy_v2)
NOTHING(cuEventCreate) NOTHING(cuEventRecord) NOTHING(cuEventQuery) NOTHING(cuEventSynchronize) NOTHING(cuEventDestroy_v2)
NOTHING(cuModuleLoadDataEx) NOTHING(cuModuleGetFunction) NOTHING(cuModuleUnload)
NOTHING(cuFuncGetAttribute) NOTHING(cuFuncSetAttribute)

// NCCL. Each call of a non-blocking communicator is in progress until it has been asked about a few times.

enum { IN_PROGRESS = 7, POLLS = 3 };
typedef struct { atomic_int polls, callers, is_aborted; int ranks; } Comm;
typedef struct { char bytes[128]; } Id;
typedef struct { size_t size; unsigned magic, version; int blocking; } Config;

static _Thread_local int group_depth;
static _Thread_local Comm *in_group;
static atomic_int connections[2];

int ncclGetUniqueId(Id *id) { return 0; }

int ncclCommInitRankConfig(Comm **comm, int ranks, Id id, int rank, const Config *config) {
    RULE(config->magic == 0xcafebeef && !config->blocking, "only a non-blocking communicator can be aborted");
    *comm = calloc(1, sizeof **comm);
    (*comm)->ranks = ranks;
    (*comm)->polls = ++connections[context - 1] == setting("MOCK_DEAD_PEER", 0) ? 1 << 30 : POLLS;
    return IN_PROGRESS;
}

int ncclCommGetAsyncError(Comm *comm, int *status) {
    RULE(!comm->is_aborted, "an aborted communicator is not used");
    comm->callers++;
    usleep(200);
    *status = comm->polls && comm->polls-- ? IN_PROGRESS : 0;
    comm->callers--;
    return 0;
}

int ncclCommAbort(Comm *comm) {
    RULE(group_depth > 0, "an abort may wait for the card, so all are in one group");
    RULE(!comm->callers && !comm->is_aborted++, "no thread is inside NCCL during an abort");
    fprintf(stderr, "aborted a communicator\n");
    return 0;
}

static int add(Comm *comm) {
    in_group = comm;
    return RULE(group_depth > 0 && !comm->polls && !comm->is_aborted, "a communicator is ready for its next call");
}

int ncclGroupStart(void) { group_depth++; return 0; }
int ncclGroupEnd(void) {
    if (--group_depth || !in_group) return 0;
    if (context == 2) usleep(20000);
    in_group->polls = POLLS;
    in_group = NULL;
    enqueued[context - 1]++;
    return IN_PROGRESS;
}

int ncclAllGather(const char *from, char *to, size_t bytes, int type, Comm *comm) {
    for (int rank = 0; rank < comm->ranks; rank++) memmove(to + rank * bytes, from, bytes);
    return add(comm);
}
int ncclAllReduce(void *from, void *to, size_t count, int type, int op, Comm *comm) { return add(comm); }
NOTHING(ncclReduceScatter) NOTHING(ncclSend) NOTHING(ncclRecv)
#endif
