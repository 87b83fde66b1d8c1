/* The rules; rule.h says what each verb means. */
#include "tests/marshalling/common/rule.h"

#define VALUES(...)                                                                                \
    .values = (const long long[]){__VA_ARGS__},                                                    \
    .value_count = sizeof((const long long[]){__VA_ARGS__}) / sizeof(long long)

#define LOADS "cuModuleLoad* cuLibraryLoad*"
#define VARIABLES "cuModuleGetGlobal cuLibraryGetGlobal cuLibraryGetManaged"
#define BOXES                                                                                      \
    "cuMemcpy2D* cuMemcpy3D* *MemcpyNode* cuGraph*NodeSetParams* cuGraphAddNode* "                 \
    "cuGraphNodeGetParams"
#define ROWS "cuMemcpyAto* cuMemcpy*toA*"
#define ALLOCATION_NODES "cuGraphAddMemAllocNode cuGraphAddNode*"

const struct rule RULES[] = {
    /* Objects */
    {"*Create* *Load* *Import* cuGraphAdd* cuGraphClone cuGraphInstantiate* cuStreamEndCapture",
     "pctx ph* pHandle module library stateOut pool handle object_out pTexRef mcHandle ext*_out "
     "pool_out",
     NEW},
    {"cuModuleGetFunction cuLibraryGetKernel", "hfunc pKernel", NEW},
    {"cuModuleGet*Ref cuArrayGetPlane cuMipmappedArrayGetLevel", "pSurfRef pTexRef p*Array", NEW},
    {"*Destroy* *Unload cuMemRelease", "ctx h* library state pool ext*", MADE_BY},
    {"cuUserObjectRelease", "object", MADE_BY}, /* the count may be all that it has */
    {"*", "CUmemLocation:id", DEVICE_WHEN, "type", VALUES(CU_MEM_LOCATION_TYPE_DEVICE)},
    {"cuCtxCreate cuEventCreate cuStreamCreate*", "pctx ph*", REQUIRED},
    {"cuStreamCreate", "", ARRIVES_AS, "cuStreamCreateWithPriority"},
    {"cuStreamCreate", "flags", FROM, "Flags"},

    /* Contexts */
    {"cuCtxSynchronize", "current_context", FROM, "ctx"},
    {"old:cuCtxCreate", "ctxCreateParams.execAffinityParams*", FROM, "paramsArray*"},
    {"old:cuCtxCreate", "ctxCreateParams.numExecAffinityParams", FROM, "numParams"},
    {"old:cuCtxCreate", "ctxCreateParams?", UNCHECKED},

    /* Green contexts. They keep primary contexts active, and a scenario needs one that is not. */
    {"cuGreenCtxCreate", "dev", ONE_OF, VALUES(0, 1)},
    {"cuGreenCtx*Create", "ph*", REQUIRED},
    {"cuGreenCtxDestroy", "current_context", UNCHECKED}, /* the worker leaves it first */
    {"*Resource*", "phDesc *._internal_padding", NEW},

    /* Sharing */
    {"cuIpc* cuMem*Export* cuMemPoolImportPointer",
     "*.reserved pdptr phEvent ptr_out shareableHandle handle_out", NEW},
    {"cuIpc* cuMem*Export* cuMemPoolImportPointer",
     "pHandle pdptr phEvent ptr_out share* handle_out", REQUIRED},
    {"cuMemImportFromShareableHandle cuMulticastCreate", "handle mcHandle", REQUIRED},
    {"*ShareableHandle", "handleType shHandleType", ONE_OF,
     VALUES(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)},
    {"cuImportExternal* cuExternalMemoryGetMappedBuffer", "*_out *Desc devPtr", REQUIRED},
    {"cuExternalMemoryGet*", "devPtr mipmap", NEW},
    {"cuExternalMemoryGetMappedBuffer", "*.size", WITHIN, VALUES(1, 60000)},
    {"cuGraphExternalSemaphores*GetParams", "params_out", REQUIRED},
    /* No semaphore can be imported there. */
    {"tls:*", "*numExtSems", ONE_OF, VALUES(0)},

    /* Images */
    {"cuModuleLoad cuModuleLoadData cuModuleLoadFatBinary", "", ARRIVES_AS, "cuModuleLoadDataEx"},
    {"cuModuleLoad", "image*", FROM, "fname*"},
    {"cuModuleLoadFatBinary", "image*", FROM, "fatCubin*"},
    {"cuLibraryLoadFromFile", "", ARRIVES_AS, "cuLibraryLoadData"},
    {"cuLibraryLoadFromFile", "code*", FROM, "fileName*"},
    {"cuLinkAddFile", "", ARRIVES_AS, "cuLinkAddData"},
    {"cuLinkAddFile", "data*", FROM, "path*"},
    {LOADS " cuLink*", "options.* jitOptions.*", ONE_OF,
     VALUES(CU_JIT_MAX_REGISTERS, CU_JIT_THREADS_PER_BLOCK, CU_JIT_WALL_TIME, CU_JIT_TARGET,
            CU_JIT_OPTIMIZATION_LEVEL, CU_JIT_LOG_VERBOSE, CU_JIT_SPLIT_COMPILE)},
    /* An empty list of options arrives as a null one. */
    {LOADS " cuLink*", "options? optionValues? jitOptions? jitOptionsValues?", UNCHECKED},
    {"cuLinkAdd*", "type", ONE_OF,
     VALUES(CU_JIT_INPUT_CUBIN, CU_JIT_INPUT_OBJECT, CU_JIT_INPUT_LIBRARY, CU_JIT_INPUT_NVVM)},
    {"cuLinkAddData cuLinkComplete", "size sizeOut", WITHIN, VALUES(1, 300)},
    {LOADS " cuLink*",
     "module library image code fatCubin fname fileName data path stateOut cubinOut options "
     "optionValues jitOptions*",
     REQUIRED},
    {"cuLinkAddFile", "size name*", UNCHECKED}, /* a scenario checks these */
    {"cuLibraryGetKernel cuFuncGetName", "pKernel name", REQUIRED},
    /* vgpu needs these outputs itself, even if the program does not. */
    {VARIABLES " cuLinkComplete", "dptr? bytes? sizeOut?", UNCHECKED},
    {VARIABLES, "", NOT_ALL_NULL},
    {VARIABLES, "dptr", NEW},
    {VARIABLES, "bytes", WITHIN, VALUES(1, 60000)},
    {"cuFuncGetName", "hfunc", MADE_BY},
    {"cuKernelGetFunction", "", ELSEWHERE},
    /* A later lookup may describe all the others. */
    {"cuModuleGetFunction cuLibraryGetKernel", "hmod library", MADE_BY},

    /* Launches */
    {"cuLaunch*", "config launchParamsList", REQUIRED},
    {"cuLaunchKernelEx", "*.devNode", WRITTEN},
    {"cuOccupancyMaxPotentialBlockSize", "", ARRIVES_AS,
     "cuOccupancyMaxPotentialBlockSizeWithFlags"},
    {"cuGraph*", "CUDA_KERNEL_NODE_PARAMS:func CUDA_KERNEL_NODE_PARAMS_v3:func", NULLABLE},
    {"cuGraph*", "CUDA_KERNEL_NODE_PARAMS*:kern CUDA_KERNEL_NODE_PARAMS*:ctx", ONLY_WHEN, "func",
     VALUES(0)},

    /* Allocation */
    {"cuMemAlloc* cuMemAddressReserve", "dptr ptr", NEW},
    {"cuMemAlloc* cuMemAddressReserve", "bytesize size pPitch Height", WITHIN, VALUES(1, 256)},
    {"cuMemAlloc* cuMemAddressReserve", "dptr ptr pPitch", REQUIRED},
    {"cuMemCreate cuMemRetainAllocationHandle cuArray*Create", "handle prop pHandle pAllocateArray",
     REQUIRED},
    {"cuPointer* cuMemPool*Attribute cuDeviceSetGraphMemAttribute", "data value", REQUIRED},
    {"cuMemAllocManaged", "bytesize", ONE_OF, VALUES(4096, 3 * 4096)}, /* it asks for whole pages */
    {"cuMemFree", "dptr", MADE_BY, "cuMemAlloc"},
    {"cuMemFreeAsync", "dptr", MADE_BY, "cuMemAllocAsync"},
    {"cuMemAddressFree", "ptr", MADE_BY, "cuMemAddressReserve"},
    {"cuMemCreate cuMemPoolCreate cuMemGet*MemPool " ALLOCATION_NODES, "*location.type", ONE_OF,
     VALUES(CU_MEM_LOCATION_TYPE_DEVICE)},
    {"cuMemCreate cuMemPoolCreate cuMemGet*MemPool " ALLOCATION_NODES, "type prop.type *.allocType",
     ONE_OF, VALUES(CU_MEM_ALLOCATION_TYPE_PINNED)},
    {"cuMem* cuMulticastBindAddr* cuStreamAttachMemAsync", "ByteCount N size sizes.* count length",
     BOUNDED},
    {"cuMemBatchDecompressAsync", "errorIndex", SURVIVES},
    {"cuMemBatchDecompressAsync", "*NumBytes", WITHIN, VALUES(1, 4000)},
    {"cuMipmappedArrayCreate", "pHandle pMipmappedArrayDesc", REQUIRED},
    {"cuPointerGetAttribute", "ptr", MADE_BY, "cuMemAllocFromPoolAsync"},
    {"cuPointerSetAttribute", "attribute", ONE_OF, VALUES(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)},
    {"cuMemRangeGetAttribute", "attribute", ONE_OF,
     VALUES(CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE,
            CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE)},
    {"old:cuMemAdvise", "advice", ONE_OF,
     VALUES(CU_MEM_ADVISE_SET_PREFERRED_LOCATION, CU_MEM_ADVISE_SET_ACCESSED_BY,
            CU_MEM_ADVISE_UNSET_ACCESSED_BY)},
    {"old:cuMemAdvise", "location.id", FROM, "device"},
    {"old:cuMemPrefetchAsync", "location.id", FROM, "dstDevice"},
    {"old:cuMemAdvise old:cuMemPrefetchAsync", "location.type", CONSTANT,
     VALUES(CU_MEM_LOCATION_TYPE_DEVICE)},
    /* A locality domain arrives as its device. */
    {"*", "CUmemLocation:type", ONE_OF,
     VALUES(CU_MEM_LOCATION_TYPE_INVALID, CU_MEM_LOCATION_TYPE_DEVICE, CU_MEM_LOCATION_TYPE_HOST,
            CU_MEM_LOCATION_TYPE_HOST_NUMA, CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT)},

    /* Linear copies and sets */
    {"cuMemcpy cuMemcpyDtoD*", "", ARRIVES_AS, "cuMemcpyAsync"},
    {"cuMemcpyDtoD*", "dst", FROM, "dstDevice"},
    {"cuMemcpyDtoD*", "src", FROM, "srcDevice"},
    {"cuMemcpyHtoD", "", ARRIVES_AS, "cuMemcpyHtoDAsync"},
    {"cuMemcpyDtoH", "", ARRIVES_AS, "cuMemcpyDtoHAsync"},
    {"cuMemcpyHtoD* cuMemcpyDtoH* " ROWS, "ByteCount", WITHIN, VALUES(1, 4000)},
    /* Between memories of the device, the driver does not wait either. */
    {"cuMemcpy cuMemcpy2D* cuMemcpy3D*", "", MAY_POST},
    {"cuMemcpy*", "srcHost dstHost pCopy", REQUIRED},
    /* An upload runs under its stream's context, whose staging it uses. */
    {"cuMemcpyHtoDAsync", "current_context", UNCHECKED},
    {"cuMemcpyPeer", "", ARRIVES_AS, "cuMemcpyPeerAsync"},
    {"cuMemsetD8", "", ARRIVES_AS, "cuMemsetD8Async"},
    {"cuMemsetD16", "", ARRIVES_AS, "cuMemsetD16Async"},
    {"cuMemsetD32", "", ARRIVES_AS, "cuMemsetD32Async"},
    {"cuMemsetD2D8", "", ARRIVES_AS, "cuMemsetD2D8Async"},
    {"cuMemsetD2D16", "", ARRIVES_AS, "cuMemsetD2D16Async"},
    {"cuMemsetD2D32", "", ARRIVES_AS, "cuMemsetD2D32Async"},
    {"cuMemsetD2D* cuGraph*", "dstPitch CUDA_MEMSET*:pitch", ONE_OF, VALUES(4000, 8192, 1 << 20)},
    {"cuMemsetD2D* cuGraph*", "Width Height CUDA_MEMSET*:width CUDA_MEMSET*:height", WITHIN,
     VALUES(1, 1000)},
    {"cuGraph*", "CUDA_MEMSET*:elementSize", ONE_OF, VALUES(1, 2, 4)},

    /* Boxes */
    {"cuMemcpy2D* cuMemcpy3D " ROWS, "", ARRIVES_AS, "cuMemcpy3DAsync"},
    {"cuMemcpy3DPeer", "", ARRIVES_AS, "cuMemcpy3DPeerAsync"},
    {BOXES " " ROWS, "*srcHost *dstHost", PINNED},
    {BOXES, "*.srcHost", ONLY_WHEN, "srcMemoryType", VALUES(CU_MEMORYTYPE_HOST)},
    {BOXES, "*.dstHost", ONLY_WHEN, "dstMemoryType", VALUES(CU_MEMORYTYPE_HOST)},
    {BOXES, "*.srcArray", ONLY_WHEN, "srcMemoryType", VALUES(CU_MEMORYTYPE_ARRAY)},
    {BOXES, "*.dstArray", ONLY_WHEN, "dstMemoryType", VALUES(CU_MEMORYTYPE_ARRAY)},
    {BOXES, "*.srcDevice", ONLY_WHEN, "srcMemoryType",
     VALUES(CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_UNIFIED)},
    {BOXES, "*.dstDevice", ONLY_WHEN, "dstMemoryType",
     VALUES(CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_UNIFIED)},
    /* A copy within host memory is made in the client. */
    {"cuMemcpy*", "*.dstMemoryType", NOT_BOTH, "srcMemoryType", VALUES(CU_MEMORYTYPE_HOST)},
    {BOXES, "*XInBytes *WidthInBytes", WITHIN, VALUES(1, 32)},
    {BOXES, "*.srcY *.dstY *.srcZ *.dstZ *.Height *.Depth", WITHIN, VALUES(1, 8)},
    {BOXES, "*.srcPitch *.dstPitch", WITHIN, VALUES(64, 96)},
    {BOXES, "*.srcHeight *.dstHeight", WITHIN, VALUES(16, 24)},
    {"cuMemcpy2D* " ROWS, "pCopy.Depth", CONSTANT, VALUES(1)},
    /* With one slice, the distance to the next means nothing. */
    {"cuMemcpy2D* " ROWS, "pCopy.srcHeight pCopy.dstHeight", UNCHECKED},
    {ROWS, "pCopy.srcPitch pCopy.dstPitch", UNCHECKED},
    {ROWS, "pCopy? pCopy.Height", CONSTANT, VALUES(1)},
    {ROWS, "pCopy.WidthInBytes", FROM, "ByteCount"},
    {ROWS, "pCopy.srcXInBytes", FROM, "srcOffset"},
    {ROWS, "pCopy.dstXInBytes", FROM, "dstOffset"},
    {ROWS, "pCopy.*", FROM, "*"},
    {"cuMemcpyAto*", "pCopy.srcMemoryType", CONSTANT, VALUES(CU_MEMORYTYPE_ARRAY)},
    {"cuMemcpyDtoA", "pCopy.srcMemoryType", CONSTANT, VALUES(CU_MEMORYTYPE_DEVICE)},
    {"cuMemcpyHtoA*", "pCopy.srcMemoryType", CONSTANT, VALUES(CU_MEMORYTYPE_HOST)},
    {"cuMemcpy*toA*", "pCopy.dstMemoryType", CONSTANT, VALUES(CU_MEMORYTYPE_ARRAY)},
    {"cuMemcpyAtoD", "pCopy.dstMemoryType", CONSTANT, VALUES(CU_MEMORYTYPE_DEVICE)},
    {"cuMemcpyAtoH*", "pCopy.dstMemoryType", CONSTANT, VALUES(CU_MEMORYTYPE_HOST)},

    /* Graphs */
    {"cuLaunchHostFunc_v2", "", ARRIVES_AS, "cuLaunchHostFunc"},
    {"cuLaunchHostFunc_v2", "syncMode", ONE_OF,
     VALUES(CU_HOST_TASK_BLOCKING, CU_HOST_TASK_SPINWAIT)},
    {"cuLaunchHostFunc_v2", "syncMode", UNCHECKED},
    {"cuLaunchHostFunc* cuStreamAddCallback cuUserObjectCreate", "fn callback destroy object_out",
     REQUIRED},
    {ALLOCATION_NODES " old:cuGraphKernelNodeGetParams", "nodeParams", REQUIRED},
    {"cuGraphBatchMemOpNodeGetParams cuGraphMemAllocNodeGetParams", "*_out", REQUIRED},
    {"cuGraphDebugDotPrint cuGraphInstantiateWithParams", "path instantiateParams", REQUIRED},
    {ALLOCATION_NODES, "CUDA_MEM_ALLOC_NODE_PARAMS*:dptr", WRITTEN},
    {ALLOCATION_NODES, "CUDA_MEM_ALLOC_NODE_PARAMS*:dptr", NEW},
    {ALLOCATION_NODES, "*.bytesize", WITHIN, VALUES(1, 60000)},
    {"cuGraphAddNode* cuGraphAddEmptyNode cuGraphAddKernelNode cuGraphAddMemcpyNode "
     "cuGraphAddMemsetNode",
     "phGraphNode", REQUIRED},
    /* These differ from the older forms only for a function with a context: see newest_calls.c. */
    {"cuGraphAddNode_v3", "", ARRIVES_AS, "cuGraphAddNode"},
    {"cuGraphNodeSetParams_v2", "", ARRIVES_AS, "cuGraphNodeSetParams"},
    {"cuGraphNodeGetParams", "nodeParams", REQUIRED},
    {"cuGraphAddNode*", "", MAY_POST},
    {"cuGraphAddNode* cuGraphNodeGetParams", "*.phGraph_out", WRITTEN},
    {"cuGraphAddNode* cuGraphNodeGetParams", "*.conditional.size", WITHIN, VALUES(1, 4)},
    {"cuGraphAddNode* cuGraphNodeGetParams", "*.phGraph_out.*", NEW},
    {"cuGraph*NodeSetParams*", "*.phGraph_out", ABSENT},
    {"cuGraphInstantiateWithParams", "*.flags", ONE_OF, VALUES(0, 1, 2, 7, 12, 15)},
    {"cuGraphInstantiateWithParams", "*.hUploadStream", ONLY_WHEN, "flags", VALUES(2, 7, 15)},
    /* vgpu asks for these outputs, even if the program does not. */
    {"cuGraphInstantiate old:cuGraphExecUpdate", "phErrorNode? *_out?", UNCHECKED},
    {"cuStreamGetCaptureInfo", "graph_out? numDependencies_out?", UNCHECKED},
    {"cuGraphInstantiate*", "*_out", WRITTEN},
    {"cuGraphInstantiate* cuGraphExecUpdate", "*_out resultInfo* phErrorNode", SURVIVES},
    {"cuGraphInstantiate", "", ARRIVES_AS, "cuGraphInstantiateWithParams"},
    {"cuGraphInstantiate", "instantiateParams?", CONSTANT, VALUES(1)},
    {"cuGraphInstantiate", "instantiateParams.hErrNode_out", FROM, "phErrorNode"},
    {"old:cuGraphExecUpdate", "resultInfo?", CONSTANT, VALUES(1)},
    {"old:cuGraphExecUpdate", "resultInfo.result", FROM, "updateResult_out"},
    {"old:cuGraphExecUpdate", "resultInfo.errorNode", FROM, "hErrorNode_out"},
};

const size_t RULE_COUNT = sizeof RULES / sizeof *RULES;
