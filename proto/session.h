/* vgpu's own methods, which travel on the channel beside the driver's. The generator reads these
 * prototypes just as it reads cuda.h's; no functions of these names exist. */
#ifndef VGPU_PROTO_SESSION_H
#define VGPU_PROTO_SESSION_H

#include <cuda.h>

enum {
    VGPU_DEVICE_MAX = 64,
    VGPU_DEVICE_ATTRIBUTE_MAX = 256,
    VGPU_FUNCTION_ATTRIBUTE_MAX = 32,
    VGPU_CLUSTER_WIDTH_MAX = 32,
    VGPU_CHUNK_BYTES = 256 << 10,
    VGPU_ARGUMENT_BYTES_MAX = 32 << 10,
    /* A staged upload costs its size, rounded up to a whole number of units. */
    VGPU_STAGING_UNIT = 8 << 10,
    VGPU_STAGING_CAPACITY = 3 << 20, /* at first */
    VGPU_STAGING_CAPACITY_MAX = 96 << 20,
    /* More might fill a stream's queue in the driver, and a posted upload would then block. */
    VGPU_STAGED_CHUNKS_MAX = 384,
    VGPU_PIECE_BYTES = 16 * VGPU_CHUNK_BYTES,
    VGPU_DIGEST_LIST_MAX = 1 << 18,
    VGPU_WRITE_BACK_MAX = 4096,
    /* While the worker may be waiting for the client, a thread that finds more than a window sent
     * since a reply's request waits for a vgpuBarrier. The window lies between the first two. The
     * last leaves room for many threads. */
    VGPU_BACKLOG_WINDOW = 32 << 20,
    VGPU_BACKLOG_WINDOW_MAX = 128 << 20,
    VGPU_BACKLOG_BYTES_MAX = 256 << 20,
    VGPU_TRACE_NAME_MAX = 4096, /* a longer one is cut */
    VGPU_TRACE_NAMES_MAX = 1 << 16,
    VGPU_TRACE_SPANS_MAX = 1 << 17, /* that a worker keeps */
    VGPU_JIT_OPTION_MAX = 256,
    VGPU_LOG_BYTES_MAX = 64 << 10, /* the driver keeps 25,600 */
};

#define VGPU_STAGING_COST(size)                                                                    \
    (((size) + VGPU_STAGING_UNIT - 1) / VGPU_STAGING_UNIT * VGPU_STAGING_UNIT)

typedef struct {
    char name[256];
    CUuuid uuid;
    size_t memory;
    int attributes[VGPU_DEVICE_ATTRIBUTE_MAX];
    unsigned char answered[VGPU_DEVICE_ATTRIBUTE_MAX]; /* 1 where the driver knew the attribute */
} vgpuDevice;

typedef struct {
    unsigned int offset;
    unsigned int size;
} vgpuParameter;

typedef struct {
    int values[VGPU_FUNCTION_ATTRIBUTE_MAX];
    unsigned char answered[VGPU_FUNCTION_ATTRIBUTE_MAX];
} vgpuAttributes;

/* What it takes to launch a function or kernel. A driver before 12.4 gives null `parameters`. */
typedef struct {
    const vgpuParameter *parameters;
    unsigned int count;
    int maxThreads, maxDynamicShared; /* zeros if it could not be described */
    int needsCluster;                 /* it has a required cluster size, or must be given one */
    unsigned int nameHash;            /* the same for a kernel and all of its functions */
    uint64_t function;                /* the id of its function in the lane's context, or zero */
    vgpuAttributes attributes;
} vgpuKernelInfo;

typedef struct {
    const char *name;
    vgpuKernelInfo info;
} vgpuNamedKernel;

/* A launch that has ended. Times are nanoseconds on the worker's clock. */
typedef struct {
    uint64_t context;
    uint64_t stream; /* zero for the legacy stream */
    int ordinal;
    int isGraph;
    int isTimed; /* if not, `began` is when the driver was called */
    uint64_t began, duration;
    unsigned int nameNumber; /* they count from 1; zero if it has no name */
    const char *name;        /* only the first time that its number comes */
} vgpuSpan;

typedef struct {
    uint64_t now;
    uint64_t dropped;     /* launches since the last fetch for which there was no room */
    unsigned int waiting; /* spans that are yet to be fetched */
    int hasMore;          /* some of those have ended */
} vgpuTraceState;

/* What cuOccupancyMaxActiveClusters gives for a grid of one cluster, by its width less one. */
typedef struct {
    CUresult results[VGPU_CLUSTER_WIDTH_MAX];
    int counts[VGPU_CLUSTER_WIDTH_MAX];
} vgpuClusterOccupancy;

typedef struct {
    CUresult outcome;
    float milliseconds;
} vgpuElapsedTime;

/* A kernel's arguments, each at its parameter's offset. */
typedef struct {
    const void *bytes;
    size_t size;
} vgpuArguments;

/* A log buffer's value is 1 if the program gave a buffer, and never its address. */
typedef struct {
    CUjit_option option;
    uint64_t value;
} vgpuJitOption;

/* Random bytes that stand for something which the driver exported. */
typedef struct {
    unsigned char bytes[32];
} vgpuToken;

typedef struct {
    unsigned char bytes[32]; /* SHA-256 */
} vgpuDigest;

/* Some of CUDA's structs travel as these; see `travels_as` in cuda.toml. */

/* One side of a copy of up to three dimensions. With no array, `address` is one that the host's
 * driver knows, or zero for the side that bulk bytes stand for. */
typedef struct {
    CUmemorytype type;
    CUdeviceptr address;
    CUarray array;
    CUcontext context; /* in a copy between peers */
    size_t x, y, z, level, pitch, height;
} vgpuMemcpy3dSide;

typedef struct {
    vgpuMemcpy3dSide source, target;
    size_t width, height, depth; /* the first in bytes */
} vgpuMemcpy3d;

typedef struct {
    CUfunction function;
    CUkernel kernel;
    CUcontext context; /* beside a function only from the forms of CUDA 13.4, which heed it */
    unsigned int grid[3], block[3], shared;
    vgpuArguments arguments;
    int packed;
} vgpuKernelNode;

typedef struct {
    uint64_t callback;
    unsigned int syncMode;
    CUcontext context;
} vgpuHostNode;

typedef struct {
    CUstreamBatchMemOpType operation;
    CUdeviceptr address;
    uint64_t value;
    unsigned int flags;
} vgpuMemop;

/* Most of a resource's bytes are the driver's own, which it trusts, so the worker keeps them. */
typedef struct vgpuKeptResource_st *vgpuKeptResource;
typedef struct {
    CUdevResourceType type;
    CUdevSmResource sm;
    vgpuKeptResource kept;
    int queueDevice; /* the host's ordinal; these three are a work queue's configuration */
    unsigned int queueLimit, queueScope;
} vgpuResource;

/* One host's endpoint of a transfer; see codec/cuda/transfer.h. With no width it moves no bytes. */
typedef struct {
    unsigned int slot, farHost, farSlot;
    uint64_t ticket; /* the same for both endpoints, and greater than any before */
    CUdeviceptr address;
    size_t pitch, width, height;
} vgpuTransfer;

/* For the endpoint in that host's slot. With bulk bytes, they belong at `offset`. Without, a sink
 * says that it has all before `offset`, and wants all before `limit`; with a new `attempt`, by the
 * way that this came. */
typedef struct {
    unsigned int host, slot, attempt;
    uint64_t ticket, offset, limit;
} vgpuPacket;

/* Lanes */

/* The lane's later calls run under this context, or under none if it does not exist. */
CUresult vgpuLaneSetContext(uint64_t id);
/* As cuThreadExchangeStreamCaptureMode, for the lane's later calls. */
CUresult vgpuLaneSetCaptureMode(CUstreamCaptureMode mode);
/* The lane's thread has ended; its number may be used again. */
CUresult vgpuLaneClose(void);
/* Does nothing. Its reply shows that no earlier call still holds the queue. */
CUresult vgpuBarrier(void);
/* The call that vgpuPlace was about will not be sent again. */
CUresult vgpuLeaveQueue(void);

/* Descriptions */

/* Without `sharesPages`, pinned memory has twins on every transport, and none can be copy-only. */
CUresult vgpuDescribeDevices(const vgpuDevice **devices, unsigned int *count, int *driverVersion,
                             uint64_t *imageCacheSize, int *sharesPages, int *cachesUploads,
                             int *loadingMode);
/* As it would be launched into `stream`. */
CUresult vgpuDescribeFunction(CUfunction function, CUstream stream, vgpuKernelInfo *info);
/* Loads all that a library or else a module has into the lane's context, and describes those that
 * load and fit in the reply. */
CUresult vgpuDescribeKernels(CUlibrary library, CUmodule module, const vgpuNamedKernel **kernels,
                             unsigned int *count);
/* cuLibraryLoadData with no options, and then cuLibraryGetKernel, whose result is `found`. */
CUresult vgpuLoadKernel(CUlibrary *library, uint64_t kernel, const char *name, CUresult *found,
                        vgpuKernelInfo *info, unsigned int *total);
/* `config` has a cluster's size, which this replaces, as it does the grid. */
CUresult vgpuClusterOccupancies(CUfunction function, const CUlaunchConfig *config,
                                vgpuClusterOccupancy *occupancy);
/* All that cuFuncGetAttribute and cuKernelGetAttribute would give. */
CUresult vgpuFunctionAttributes(CUfunction function, vgpuAttributes *attributes);
CUresult vgpuKernelAttributes(CUkernel kernel, CUdevice device, vgpuAttributes *attributes);
/* The names one after another, each with its terminator. */
CUresult vgpuListKernels(CUlibrary library, const char **names, size_t *size);
/* Gives an id to a kernel from that list, or to one that was described, and so can be launched. */
CUresult vgpuNameKernel(CUkernel *kernel, CUlibrary library, const char *name, int wasDescribed);
/* `lenient` asks as cuPointerGetAttributes does. No value is longer than two words. */
CUresult vgpuDescribePointer(CUdeviceptr address, CUpointer_attribute attribute, int lenient,
                             uint64_t *first, uint64_t *second);

/* cuEventElapsedTime for each pair, all of which are complete. */
CUresult vgpuElapsedTimes(const CUevent *starts, const CUevent *ends, unsigned int count,
                          vgpuElapsedTime *times);

/* Graphs. The last two give values that kernels read, which are the driver's own. */

/* cuGraphAddNode, for a kernel's node, which has no outputs. */
CUresult vgpuAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                           const CUgraphEdgeData *edges, size_t count,
                           CUgraphNodeParams *parameters);
CUresult vgpuConditionalBody(CUgraphNode node, unsigned int index, CUgraph *body);
/* The device-updatable node that the lane's last launch made. */
CUresult vgpuLastDeviceNode(uint64_t *node);
CUresult vgpuExecutableOnDevice(CUgraphExec executable, uint64_t *value);

/* Every copy of the descriptor that held this token has been closed. */
CUresult vgpuWithdraw(const vgpuToken *token);

/* Images: the bulk bytes are a piece of the image that the lane's next load uses. A linked
 * fatbin is followed by the `unlinked` ones that it was made from, each at a multiple of 8 bytes.
 */
CUresult vgpuStageImage(size_t offset, size_t size, unsigned int unlinked);
/* In place of those: the load is to use the tenant's cached image. If there is none, it fails with
 * CUDA_ERROR_FILE_NOT_FOUND. */
CUresult vgpuStageCached(const vgpuDigest *digest, size_t size, unsigned int unlinked);
/* The image that has been staged is to be cached, if it loads. */
CUresult vgpuStageKeep(void);
/* The first 8 bytes of the cached images' digests, as big-endian numbers. */
CUresult vgpuImageList(const uint64_t **prefixes, size_t *count);

/* Linking. The first gives the options as they stand, and the logs. The second sends what
 * cuLinkComplete made, in vgpuData frames. */
CUresult vgpuLinkReport(CUlinkState state, vgpuJitOption *options, unsigned int count,
                        const char **infoLog, const char **errorLog);
CUresult vgpuLinkRead(CUlinkState state);

/* Pageable memory */

/* Copies the bulk bytes in stream order. `size` is what is left of the whole copy, for checking.
 * If `synchronizes`, the reply waits for the stream. `staged` says that the client has counted it
 * against the context's staging, whose capacity it must keep to. */
CUresult vgpuUpload(CUdeviceptr target, size_t size, CUstream stream, int synchronizes, int staged);
/* The cost and the number of all the staged chunks that the stream's context has ever finished
 * with, and its capacity. That first grows to `wanted`, if this at least doubles it and the host
 * has the RAM. */
CUresult vgpuStagingRoom(CUstream stream, uint64_t wanted, uint64_t *released,
                         uint64_t *releasedChunks, uint64_t *capacity);
/* A later piece of an upload that has waited for its stream. It runs on a stream of the worker's
 * own. */
CUresult vgpuUploadMore(CUdeviceptr target, CUstream stream);
/* Waits for those pieces. If that stream was held up, the worker has dropped all from `resume` on
 * so as to serve other threads, and they must be uploaded again. Otherwise that is zero. */
CUresult vgpuUploadEnd(CUstream stream, CUdeviceptr *resume);
/* A piece of an upload into a context that has nothing outstanding. It is complete before any later
 * message runs, but for the next piece, if `hasMore`. */
CUresult vgpuUploadEarly(CUdeviceptr target, CUstream stream, int hasMore);
/* cuEventRecord, and then cuEventSynchronize, in such a context. */
CUresult vgpuRecordEarly(CUevent event, CUstream stream);
/* cuMemFree, in such a context. */
CUresult vgpuFreeEarly(CUdeviceptr address);
/* The bytes come in vgpuData frames, before the reply. */
CUresult vgpuDownload(CUdeviceptr source, size_t size, CUstream stream);

/* The upload cache. A lane holds one piece, which is bound for `target`. Any of the three kinds of
 * upload that has no bulk bytes takes the next chunk from there. */

/* The first 8 bytes of the digests in the tenant's cache, as big-endian numbers, and its limit. */
CUresult vgpuPieceList(const uint64_t **prefixes, size_t *count, uint64_t *limit);
/* The bulk bytes begin a piece of that size; or for a size of zero, they go on with it. */
CUresult vgpuPieceWrite(CUdeviceptr target, size_t size);
/* The cache is to keep the piece, under the digest that the worker finds for it. */
CUresult vgpuPieceKeep(void);
/* Reads the piece from the cache, and sends vgpuPieceLoaded. If it is not there, no later call runs
 * until vgpuPieceResend has brought all of it. */
CUresult vgpuPieceLoad(CUdeviceptr target, size_t size, const vgpuDigest *digest, uint64_t number);
CUresult vgpuPieceResend(void);

/* A 3D copy whose source is the bulk bytes, or whose target is a vgpuData frame; a chunk at most.
 * Each waits for its stream. */
CUresult vgpuMemcpy3dUpload(const vgpuMemcpy3d *copy3d, CUstream stream);
CUresult vgpuMemcpy3dDownload(const vgpuMemcpy3d *copy3d, CUstream stream);
/* A 3D copy between memories that the host's driver knows. */
CUresult vgpuMemcpy3dCopy(const vgpuMemcpy3d *copy3d, CUstream stream);

/* Has the worker time all later launches, and takes those that have ended. If `isLast`, it times no
 * more, and those that are still running count as ended. */
CUresult vgpuTraceFetch(int isLast, const vgpuSpan **spans, unsigned int *count,
                        vgpuTraceState *state);

/* The program's function has returned, and its stream may go on. */
CUresult vgpuCallbackDone(uint64_t number);

/* Host memory that the two sides can't share */

/* Pinned memory of the worker's alone. Unless `isMapped`, only copies and sets can reach it: a
 * kernel faults at its address until vgpuTwinMap. */
CUresult vgpuTwinAllocate(CUdeviceptr *address, size_t size, int isMapped);
CUresult vgpuTwinMap(CUdeviceptr address);
/* A copy-only twin of the program's bytes at `original`, at the same place in a page. If `inPlace`,
 * it has that very address where the worker can give it. */
CUresult vgpuTwinRegister(CUdeviceptr *address, CUdeviceptr original, size_t size, int inPlace);
/* In place of a twin, pins these whole pages of the transport's shared memory, from `offset` on, at
 * `address`. The client moves its bytes there, and clears them after it has freed them. */
CUresult vgpuShareAt(CUdeviceptr address, size_t size, uint64_t offset);
/* Writes the bulk bytes into the host's twin, at once. If `masked`, they are a diff, and `replaced`
 * is its checksum. That counts only if `isChecked`: the two sides differ where a write-back is due.
 */
CUresult vgpuTwinWrite(CUdeviceptr address, int masked, uint64_t replaced, int isChecked);
/* Loads the worker's own kernels for managed memory into the lane's context, which may wait for the
 * device. Until then the worker's CPU reaches that memory. */
CUresult vgpuManagedPrepare(void);
/* Does nothing, but its reply follows all the changes to mapped twins. */
CUresult vgpuTwinFetch(void);
/* Whether the worker is to send write-backs and diffs as they come about, unasked. */
CUresult vgpuTwinExchange(int isOn);
/* From now on, whatever the device changes in this range is to be written back under `ticket`,
 * before every reply. With `fromZero`, the client has only `firstWord` and zeros so far. */
CUresult vgpuTwinTrack(CUdeviceptr address, size_t size, int fromZero, uint64_t firstWord,
                       uint64_t ticket);
/* The same from zero for a managed variable, whose value is written back before the reply. It has
 * that name in `owner`, a module or library, and goes with it. */
CUresult vgpuTwinTrackVariable(CUdeviceptr address, size_t size, uint64_t ticket, uint64_t owner,
                               const char *name);
/* Ends that for a managed variable, whose module is about to go. */
CUresult vgpuTwinDrop(CUdeviceptr address);
/* Once the stream gets here, these rows of the twin are to be written back under `ticket`: before
 * a reply that proves it, or if `eagerly`, at once. */
CUresult vgpuTwinWriteBack(CUdeviceptr address, size_t pitch, size_t width, size_t height,
                           CUstream stream, uint64_t ticket, int eagerly);
/* The stream's next copy reads a twin that the client does not keep current. The ticket returns in
 * the same way, with no bytes. But once vgpuTwinHoldReads has named it or a later one, a stream
 * that gets here stops, its ticket returns at once as held, and it goes on at vgpuTwinReleaseRead.
 */
CUresult vgpuTwinLateRead(CUstream stream, uint64_t ticket, int eagerly);
CUresult vgpuTwinHoldReads(uint64_t ticket);
CUresult vgpuTwinReleaseRead(uint64_t ticket);

/* Several hosts */

/* Pinned memory of that context, as a copy-only twin of what another host has at this address. */
CUresult vgpuPinAt(uint64_t context, CUdeviceptr address, size_t size);
/* What the program's workers prove to each other, and then where another of them is. */
CUresult vgpuHostLinkKey(const vgpuToken *secret);
CUresult vgpuHostLinkOpen(unsigned int host, const char *address, const void *session, size_t size);
/* Gives a slot pinned memory, in the lane's context; or takes it away, for zero. */
CUresult vgpuTransferSlotOpen(unsigned int number, size_t capacity);
/* Each begins an endpoint: in the program's stream, in the slot's own, or there after an event. It
 * is the grant by which the other host may write or read those rows, once. */
CUresult vgpuTransferInStream(const vgpuTransfer *plan, int isSink, CUstream stream);
CUresult vgpuTransferAside(const vgpuTransfer *plan, int isSink);
CUresult vgpuTransferAfter(const vgpuTransfer *plan, CUevent event);
/* The other endpoint has finished. */
CUresult vgpuTransferEnd(unsigned int number, uint64_t ticket, CUresult outcome);
/* Every endpoint that the device has finished is reported before the reply. */
CUresult vgpuTransferSweep(void);
CUresult vgpuPacketIn(const vgpuPacket *packet);

/* From the worker to the stub; none is answered */

/* This endpoint has finished, and its slot is free. */
CUresult vgpuTransferDone(unsigned int number, uint64_t ticket, CUresult outcome);
/* To be passed on as a vgpuPacketIn. A link between workers carries these too. */
CUresult vgpuPacketOut(const vgpuPacket *packet);

/* What became of that vgpuPieceLoad. */
CUresult vgpuPieceLoaded(uint64_t number, int isFound);
/* The bulk bytes are the next piece of the lane's download. */
CUresult vgpuData(void);
/* The bulk bytes belong `offset` bytes after the ticket's address. `last` returns the ticket. */
CUresult vgpuWriteBack(uint64_t ticket, size_t offset, int masked, int last, uint64_t replaced,
                       int isHeld);
/* The client's diff at this address replaced bytes that the device had changed too. */
CUresult vgpuTwinConflict(CUdeviceptr address);
/* Run this function of the program. Unless `number` is zero, its stream waits for vgpuCallbackDone.
 * For a device's notification, `status` is its type and `detail` its value. */
CUresult vgpuCallback(uint64_t callback, CUresult status, uint64_t number, uint64_t detail);
/* A line of the driver's log, for a function that cuLogsRegisterCallback was given. */
CUresult vgpuLog(uint64_t logger, CUlogLevel level, const char *text, size_t size);
/* The bulk bytes are what kernels printed, to standard error or else to standard output. */
CUresult vgpuOutput(int isError);
/* Why the reply that follows says that there is no memory, for the client's log. */
CUresult vgpuRefusal(const char *text);
/* The session's place in the queue for a device, and why it waits. Unless it `isWaking`, the reply
 * that follows says that there is no memory, and the call keeps its place if it is sent again. */
CUresult vgpuPlace(unsigned int number, const char *text, int isWaking);
/* The reply that follows carries the error of this posted call, after which `later` more failed. */
CUresult vgpuFailure(const char *method, CUresult error, unsigned int later);

#endif
