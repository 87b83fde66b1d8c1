/* The device itself, what the driver needs of its process, and checkpoints. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "tests/gpu_check/driver_questions/question.h"

QUESTION(device, identity, "What is it?")
{
    char name[96];
    size_t bytes;
    NEED(cuDeviceGetName(name, sizeof name, 0));
    NEED(cuDeviceTotalMem(&bytes, 0));
    say("%s; %zu MiB", name, bytes / MIB);
}

QUESTION(device, attributes, "What is each attribute, by its number in cuda.h?")
{
    for (CUdevice_attribute which = 1; which < CU_DEVICE_ATTRIBUTE_MAX; which++) {
        int value;
        CUresult result = cuDeviceGetAttribute(&value, which, 0);
        if (result == CUDA_SUCCESS)
            say("%d: %d", which, value);
        else
            say("%d: %s", which, name_of(result));
    }
}

QUESTION(device, errors, "What are these errors' texts and codes?")
{
    const char *text;
    NEED(cuGetErrorString(CUDA_SUCCESS, &text));
    say("%s", text);
    NEED(cuGetErrorString(CUDA_ERROR_INVALID_DEVICE, &text));
    say("%s", text);
    TELL("a peer attribute into null",
         cuDeviceGetP2PAttribute(NULL, CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED, 0, 0));
}

static void need_of_linux(long result, const char *call)
{
    need(result < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS, call);
}

static void say_if_it_starts(void)
{
    CUresult result = cuInit(0);
    TELL("cuInit", result);
    if (result == CUDA_SUCCESS)
        TELL("a context", cuDevicePrimaryCtxRetain(&context, 0));
}

QUESTION_WITH(BARE, start, without_memfd, "Does the driver start if memfd_create is refused?")
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_memfd_create, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {COUNT_OF(filter), filter};
    need_of_linux(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
    need_of_linux(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), "seccomp");
    say_if_it_starts();
}

QUESTION_WITH(BARE, start, without_proc, "Does it start if it can write only in /dev?")
{
    struct landlock_ruleset_attr handled = {.handled_access_fs = LANDLOCK_ACCESS_FS_WRITE_FILE};
    struct landlock_path_beneath_attr devices = {LANDLOCK_ACCESS_FS_WRITE_FILE,
                                                 open("/dev", O_PATH)};
    long rules = syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    need_of_linux(rules, "Landlock");
    need_of_linux(syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &devices, 0),
                  "Landlock");
    need_of_linux(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
    need_of_linux(syscall(SYS_landlock_restrict_self, rules, 0), "Landlock");
    say_if_it_starts();
}

QUESTION_WITH(BARE, start, with_shadow_gap, "Does it start if AddressSanitizer's gap is taken?")
{
    void *gap = mmap((void *)0x8fff7000, UINT64_C(0x20000000000), PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
    need_of_linux(gap == MAP_FAILED ? -1 : 0, "mmap");
    say_if_it_starts();
}

QUESTION_WITH(BARE, start, holes, "Can Linux punch a hole in a memfd here?")
{
    int file = memfd_create("holes", 0);
    need_of_linux(ftruncate(file, 8192), "ftruncate");
    say("%s", yes_or_no(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096) == 0));
}

QUESTION_WITH(BARE, start, ipc_across_namespaces,
              "Does an IPC handle open in another network namespace?")
{
    int ends[2];
    CUipcMemHandle handle;
    need_of_linux(pipe(ends), "pipe");
    pid_t child = fork();
    need_of_linux(child, "fork");
    if (child == 0) {
        close(ends[1]);
        need_of_linux(read(ends[0], &handle, sizeof handle) == sizeof handle ? 0 : -1, "read");
        need_of_linux(unshare(CLONE_NEWNET), "unshare");
        start();
        say("%s", name_of(cuIpcOpenMemHandle(&(CUdeviceptr){0}, handle,
                                             CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)));
        _exit(EXIT_SUCCESS);
    }
    start();
    NEED(cuIpcGetMemHandle(&handle, device_memory(2 * MIB)));
    need_of_linux(write(ends[1], &handle, sizeof handle), "write");
    waitpid(child, NULL, 0);
}

/* Drivers before 570 do not export these. */
static CUresult checkpoint_step(const char *name)
{
    uint64_t arguments[16] = {0};
    CUresult (*step)(int, void *) = dlsym(RTLD_DEFAULT, name);
    return step ? step(getpid(), arguments) : CUDA_ERROR_NOT_FOUND;
}

/* The times go to standard error, which is kept but not compared. */
static bool checkpoint_and_restore(void)
{
    static const char *const STEPS[] = {"cuCheckpointProcessLock", "cuCheckpointProcessCheckpoint",
                                        "cuCheckpointProcessRestore", "cuCheckpointProcessUnlock"};
    uint32_t word = 0;
    CUdeviceptr memory = device_memory(64 * MIB);
    NEED(launch(put, NULL, (void *)memory, 7));
    for (size_t i = 0; i < COUNT_OF(STEPS); i++) {
        int64_t before = vgpu_now();
        CUresult result = checkpoint_step(STEPS[i]);
        fprintf(stderr, "%s took %ld ms\n", STEPS[i], (long)((vgpu_now() - before) / 1000000));
        if (result != CUDA_SUCCESS) {
            /* While it is locked, even naming the error may block. */
            if (i > 1 || (i == 1 && checkpoint_step("cuCheckpointProcessUnlock") != CUDA_SUCCESS))
                say("%s: error %d, and it stays locked", STEPS[i], (int)result);
            else
                TELL(STEPS[i], result);
            return false;
        }
    }
    NEED(cuMemcpyDtoH(&word, memory, 4));
    say("restored; memory is kept: %s", yes_or_no(word == 7));
    TELL("a launch", launch(put, NULL, (void *)memory, 8));
    TELL("its end", cuCtxSynchronize());
    return true;
}

QUESTION(checkpoints, plain, "Can a process checkpoint and restore itself?")
{
    pinned(MIB);
    checkpoint_and_restore();
}

QUESTION(checkpoints, managed, "And with managed memory?")
{
    NEED(cuMemAllocManaged(&(CUdeviceptr){0}, MIB, CU_MEM_ATTACH_GLOBAL));
    checkpoint_and_restore();
}

QUESTION(checkpoints, exported, "And with memory that it has exported?")
{
    CUmemAllocationHandleType type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    NEED(cuMemExportToShareableHandle(&(int){0}, new_physical(2 * MIB, type), type, 0));
    checkpoint_and_restore();
}

QUESTION(checkpoints, export_after, "Can memory from cuMemCreate be exported after a restore?")
{
    CUmemAllocationHandleType type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CUmemGenericAllocationHandle older = new_physical(2 * MIB, type);
    if (!checkpoint_and_restore())
        return;
    TELL("memory from before", cuMemExportToShareableHandle(&(int){0}, older, type, 0));
    TELL("new memory",
         cuMemExportToShareableHandle(&(int){0}, new_physical(2 * MIB, type), type, 0));
}

QUESTION(checkpoints, lock_twice, "Can it lock, unlock, synchronize, and then lock and checkpoint?")
{
    NEED(launch(put, NULL, (void *)device_memory(MIB), 7));
    NEED(checkpoint_step("cuCheckpointProcessLock"));
    NEED(checkpoint_step("cuCheckpointProcessUnlock"));
    TELL("the synchronize", cuCtxSynchronize());
    checkpoint_and_restore();
}
