/* libvgpu-trampoline.so, which a container's /etc/ld.so.preload names. It goes by the name
 * libcuda.so.1, and so wins over any that the image has. A preloaded library that lacks a
 * dependency stops every program, so this one has none. The first call loads the stub from the same
 * folder, and from then on each function is one jump. */
#include <cuda.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <unistd.h>

#include "stub/environment/own_folder.h"

/* Before glibc 2.34 the first three are in libdl, which the program may not have loaded. libc then
 * has the other two, with which to load that. */
#pragma weak dlopen
#pragma weak dlsym
#pragma weak dlerror
__attribute__((weak)) void *__libc_dlopen_mode(const char *name, int mode);
__attribute__((weak)) void *__libc_dlsym(void *library, const char *name);

struct slot {
    void *_Atomic target; /* where the function jumps */
    const char *name;
};

/* A function passes its slot in a register that carries no argument. `bind_and_jump` keeps those
 * that do, and of which CUDA's functions have at most two for floats. */
#if defined(__x86_64__)
#define JUMP(slot) "endbr64\n lea " slot "(%rip), %r11\n jmp *(%r11)\n"
__asm__(".text\n bind_and_jump:\n .cfi_startproc\n endbr64\n"
        "sub $88, %rsp\n .cfi_adjust_cfa_offset 88\n"
        "mov %rdi, (%rsp)\n mov %rsi, 8(%rsp)\n mov %rdx, 16(%rsp)\n mov %rcx, 24(%rsp)\n"
        "mov %r8, 32(%rsp)\n mov %r9, 40(%rsp)\n movups %xmm0, 48(%rsp)\n movups %xmm1, 64(%rsp)\n"
        "mov %r11, %rdi\n call bind_slot\n"
        "mov (%rsp), %rdi\n mov 8(%rsp), %rsi\n mov 16(%rsp), %rdx\n mov 24(%rsp), %rcx\n"
        "mov 32(%rsp), %r8\n mov 40(%rsp), %r9\n movups 48(%rsp), %xmm0\n movups 64(%rsp), %xmm1\n"
        "add $88, %rsp\n .cfi_adjust_cfa_offset -88\n jmp *%rax\n .cfi_endproc\n");
#elif defined(__aarch64__)
#define JUMP(slot)                                                                                 \
    "bti c\n adrp x16, " slot "\n add x16, x16, :lo12:" slot "\n ldar x17, [x16]\n br x17\n"
__asm__(".text\n .balign 4\n bind_and_jump:\n .cfi_startproc\n bti c\n"
        "stp x29, x30, [sp, -112]!\n .cfi_adjust_cfa_offset 112\n .cfi_rel_offset x30, 8\n"
        "stp x0, x1, [sp, 16]\n stp x2, x3, [sp, 32]\n stp x4, x5, [sp, 48]\n"
        "stp x6, x7, [sp, 64]\n stp q0, q1, [sp, 80]\n"
        "mov x0, x16\n bl bind_slot\n mov x17, x0\n"
        "ldp x0, x1, [sp, 16]\n ldp x2, x3, [sp, 32]\n ldp x4, x5, [sp, 48]\n"
        "ldp x6, x7, [sp, 64]\n ldp q0, q1, [sp, 80]\n"
        "ldp x29, x30, [sp], 112\n .cfi_adjust_cfa_offset -112\n br x17\n .cfi_endproc\n");
#else
#error "vgpu runs on x86-64 and arm64"
#endif

__attribute__((visibility("hidden"))) void bind_and_jump(void);

#define FUNCTION(name)                                                                             \
    __attribute__((used)) static struct slot slot_##name = {(void *)bind_and_jump, #name};         \
    __asm__(".pushsection .text\n .balign 16\n .globl " #name "\n .type " #name                    \
            ", %function\n" #name ":\n" JUMP("slot_" #name) ".popsection\n");
#include "proto/stub_exports.inc"

struct loader {
    void *(*open)(const char *name, int mode);
    void *(*find)(void *library, const char *name);
    char *(*error)(void);
};

static bool find_loader(struct loader *loader)
{
    *loader = (struct loader){dlopen, dlsym, dlerror};
    void *libdl = !dlopen && __libc_dlopen_mode ? __libc_dlopen_mode("libdl.so.2", RTLD_NOW) : NULL;
    if (libdl)
        *loader = (struct loader){__libc_dlsym(libdl, "dlopen"), __libc_dlsym(libdl, "dlsym"),
                                  __libc_dlsym(libdl, "dlerror")};
    return loader->open && loader->find && loader->error;
}

/* Null, with a cause, on failure. Threads that race here get the same library. */
static void *find_in_stub(const char *name, const char **cause)
{
    struct loader loader;
    char folder[PATH_MAX];
    *cause = "there is no libdl.so.2";
    if (!find_loader(&loader))
        return NULL;
    char path[sizeof folder + sizeof "/libcuda.so.1"];
    snprintf(path, sizeof path, "%s/libcuda.so.1", vgpu_own_folder(folder) ? folder : "");
    void *stub = loader.open(path, RTLD_NOW | RTLD_LOCAL);
    void *found = stub ? loader.find(stub, name) : NULL;
    *cause = found ? NULL : loader.error();
    return found;
}

static CUresult fail(void)
{
    return CUDA_ERROR_SHARED_OBJECT_INIT_FAILED;
}

__attribute__((used)) static void *bind_slot(struct slot *slot)
{
    static atomic_bool has_failed;
    int before = errno;
    const char *cause = NULL;
    void *target = has_failed ? NULL : find_in_stub(slot->name, &cause);
    if (cause) {
        has_failed = true;
        dprintf(
            STDERR_FILENO,
            "vgpu: error: cannot load the stub: %s; CUDA programs need an image with glibc 2.28 "
            "or later, and its libdl and libpthread\n",
            cause);
    }
    errno = before;
    target = target ? target : (void *)fail;
    slot->target = target;
    return target;
}
