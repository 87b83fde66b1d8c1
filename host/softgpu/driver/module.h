/* Modules, which are programs in one context, and libraries, which make a module in each context
 * that uses them. Callers hold the driver's lock, except to drop a module. */
#ifndef VGPU_SOFTGPU_DRIVER_MODULE_H
#define VGPU_SOFTGPU_DRIVER_MODULE_H

#include "host/softgpu/driver/context.h"
#include "host/softgpu/driver/settings.h"

/* The function attributes that a program has set. */
struct soft_tuning {
    uint32_t set; /* a bit for each attribute */
    int values[CU_FUNC_ATTRIBUTE_MAX];
};

struct soft_function {
    CUfunction handle;
    struct soft_module *module;
    uint32_t index; /* in the program */
    struct soft_tuning tuning;
    bool is_loaded;
    struct soft_legacy_launch *legacy; /* from malloc, once a legacy call has needed it */
};

/* Queued launches hold references, so its variables outlive its unloading. */
struct soft_module {
    atomic_uint references;
    CUmodule handle;
    struct soft_owner owner;
    struct ptx_program *program;
    struct soft_library *library;
    struct soft_module *next_in_library;
    struct soft_module *common;       /* its library's, or null */
    uint64_t *addresses, *region_ids; /* of the program's variables */
    struct soft_function **functions; /* by index, each made when first asked for */
};

struct soft_kernel {
    CUkernel handle;
    struct soft_library *library;
    uint32_t index;
    struct soft_tuning tunings[SOFT_DEVICES_MAX];
};

struct soft_library {
    CUlibrary handle;
    struct ptx_program *program;
    struct soft_module *modules;
    struct soft_module *common;   /* in no context; holds the managed variables, which all share */
    struct soft_kernel **kernels; /* as a module's functions */
};

/* With no context, it gets only the managed variables. With `common`, it uses that one's. */
CUresult soft_module_create(const struct soft_context *context, struct ptx_program *program,
                            struct soft_module *common, struct soft_module **module);
void soft_module_unload(struct soft_module *module);
void soft_module_drop(struct soft_module *module);
void soft_modules_forget(uint64_t context_id);

CUresult soft_module_function(struct soft_module *module, uint32_t index,
                              struct soft_function **function);
CUresult soft_module_global(const struct soft_module *module, const char *name,
                            CUdeviceptr *pointer, size_t *size);

/* The kernel's function in `context`. */
CUresult soft_kernel_function(const struct soft_kernel *kernel, const struct soft_context *context,
                              struct soft_function **function);

static inline bool soft_is_kernel(const struct ptx_program *program, uint32_t index)
{
    return program->functions[index].is_kernel && program->functions[index].body.size;
}

#endif
