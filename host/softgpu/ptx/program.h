/* A PTX module, apart from any context. Loading reads its variables and the headers of its
 * functions; a body is decoded when a kernel that reaches it is first linked.
 *
 * The caller serializes ptx_program_check and ptx_link. What they have returned never changes, so
 * any thread may run a linked kernel meanwhile. */
#ifndef VGPU_SOFTGPU_PTX_PROGRAM_H
#define VGPU_SOFTGPU_PTX_PROGRAM_H

#include <stdatomic.h>

#include "host/softgpu/ptx/declaration.h"
#include "host/softgpu/ptx/symbols.h"

/* Part of an initial value that is an address, and so differs between contexts. */
struct ptx_relocation {
    uint64_t offset, addend;
    uint32_t variable;
    uint8_t shift, size; /* `size` bytes of the address, from bit `shift` */
};

struct ptx_variable {
    enum ptx_space space; /* global or const */
    uint64_t size;
    bool defined, managed;
    enum ptx_reference reference;
    uint8_t *initial; /* the first `initial_size` bytes; the rest are zero */
    uint64_t initial_size;
    struct ptx_relocation *relocations;
    uint32_t relocation_count;
};

struct ptx_param {
    uint32_t offset, size;
};

/* What linking learns about a kernel. */
struct ptx_kernel {
    uint32_t *shared_offsets; /* by the id of a shared variable */
    uint32_t static_shared;   /* includes the padding before dynamic shared memory */
    uint32_t local_bytes;
    bool waits_for_cluster; /* the engine can do that only where a cluster is one block */
};

struct ptx_function {
    char *name;
    bool is_kernel;
    struct ptx_declaration *formals; /* the results, then the parameters */
    uint32_t formal_count, result_count;
    struct ptx_param *params; /* a kernel's */
    uint32_t param_bytes;
    uint32_t max_threads, required_block[3], max_registers; /* 0 where nothing is said */
    uint32_t required_cluster[3], max_cluster_blocks;       /* likewise */
    uint32_t machine_registers, machine_stack;              /* what a cubin says; else 0 */
    bool needs_cluster;
    bool is_skipped; /* a dry run checks its launches, and runs nothing */

    struct ptx_text body; /* empty if only declared */
    uint32_t line;
    struct ptx_code *code;
    CUresult decode_result; /* with `decode_error`, why there is no code */
    struct vgpu_error *decode_error;
    struct ptx_kernel *kernel;
};

struct ptx_program {
    atomic_uint references;
    char *text;
    uint32_t target;    /* 75 for sm_75 */
    uint64_t code_base; /* plus an index, a function's address */
    struct ptx_symbols symbols;
    struct ptx_function *functions;
    struct ptx_variable *variables;
    uint32_t function_count, variable_count, kernel_count, shared_count;
    uint64_t const_bytes;
};

/* Takes over `text`, which came from malloc, even when it fails. `arch` is the device's, as 75. */
CUresult ptx_program_create(char *text, size_t size, unsigned arch, struct vgpu_error *error,
                            struct ptx_program **program);
struct ptx_program *ptx_program_hold(struct ptx_program *program);
void ptx_program_drop(struct ptx_program *program);

/* Decodes every body now, and fails if one is invalid. One that is merely unsupported passes. */
CUresult ptx_program_check(struct ptx_program *program, struct vgpu_error *error);

/* These give an index, and false if there is no such name. */
bool ptx_find_kernel(const struct ptx_program *program, const char *name, uint32_t *index);
bool ptx_find_variable(const struct ptx_program *program, const char *name,
                       enum ptx_reference reference, uint32_t *index);

/* Decodes all that a kernel can reach, lays out its shared memory, and sets its `kernel`. */
CUresult ptx_link(struct ptx_program *program, uint32_t index, struct vgpu_error *error);

#endif
