/* A cubin is an ELF file. Each kernel has a symbol, and sections that are named after it:
 * .nv.shared.NAME, whose size is its shared memory, and .nv.info.NAME, a list of attributes. NVIDIA
 * documents none of this; the tests hold it against what nvcc writes. The outline is written as
 * PTX, so that the rest of the device treats it as any other program. What PTX can't say is put
 * into that program afterwards. */
#include "host/softgpu/image/outline.h"

#include <elf.h>
#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    OTHER_MANAGED = 0x04, /* in a symbol's st_other */
    OTHER_ENTRY = 0x10,
    STT_DEVICE_OBJECT = 13,
    FORMAT_SIZED = 4, /* of an attribute; the others have no bytes after their head */
    MAX_THREADS = 0x05,
    REQUIRED_THREADS = 0x10,
    STACK = 0x12,
    PARAMETER = 0x17,
    REGISTERS = 0x2f,
    REQUIRED_CLUSTER = 0x3d,
    NEEDS_CLUSTER = 0x3e,
    MAX_CLUSTER_BLOCKS = 0x3f,
    LARGE_PARAMETER = 0x45,
    ONE_ARCH_ONLY = 0x09, /* in .nv.compat, for a target such as sm_100a */
    REGISTERS_MAX = 255,
    RESERVED_SHARED = 1024, /* counted in the section from 9.0 on */
    PARAMETER_MAX = PTX_MAX_PARAM_BYTES,
};

/* The sections that belong to one .text section, or zeros. */
struct companions {
    uint32_t info, shared;
};

struct cubin {
    const unsigned char *bytes;
    size_t size;
    Elf64_Ehdr header;
    Elf64_Shdr names, symbols, info, compat;
    struct companions *companions;
    struct ptx_param *parameters;
    unsigned arch;
    bool is_damaged;
};

static bool holds(struct cubin *cubin, uint64_t offset, uint64_t size)
{
    cubin->is_damaged |= offset > cubin->size || size > cubin->size - offset;
    return !cubin->is_damaged;
}

/* What can't be read is zeros. */
static void read_at(struct cubin *cubin, uint64_t offset, void *out, size_t size)
{
    if (holds(cubin, offset, size))
        memcpy(out, cubin->bytes + offset, size);
    else
        memset(out, 0, size);
}

static Elf64_Shdr section_at(struct cubin *cubin, uint32_t index)
{
    Elf64_Shdr section = {0};
    if (index && index < cubin->header.e_shnum)
        read_at(cubin, cubin->header.e_shoff + (uint64_t)index * sizeof section, &section,
                sizeof section);
    return section;
}

static const char *string_at(struct cubin *cubin, const Elf64_Shdr *table, uint32_t offset)
{
    if (!holds(cubin, table->sh_offset, table->sh_size) || offset >= table->sh_size)
        return "";
    const char *text = (const char *)cubin->bytes + table->sh_offset + offset;
    return memchr(text, '\0', table->sh_size - offset) ? text : "";
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool is_identifier(const char *name)
{
    return *name && name[strspn(name, "_$")] && (*name < '0' || *name > '9') &&
           !name[strspn(name, "_$0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ")];
}

struct kernel {
    uint32_t parameter_count;
    uint32_t most[3], required[3];
    uint32_t cluster[3], max_cluster_blocks;
    bool needs_cluster;
};

static void read_parameter(struct cubin *cubin, uint64_t at, bool is_large, struct kernel *kernel)
{
    struct {
        uint32_t index;
        uint16_t ordinal, offset;
        uint32_t packed;
    } record;
    read_at(cubin, at, &record, sizeof record);
    cubin->is_damaged |= record.ordinal >= PARAMETER_MAX;
    if (cubin->is_damaged)
        return;
    for (; kernel->parameter_count <= record.ordinal; kernel->parameter_count++)
        cubin->parameters[kernel->parameter_count] = (struct ptx_param){0};
    cubin->parameters[record.ordinal] =
        (struct ptx_param){record.offset, is_large ? record.packed & 0xffff : record.packed >> 18};
}

struct attribute {
    uint8_t kind;
    uint16_t value; /* for one that has no bytes */
    uint64_t at;    /* its bytes */
};

/* `cursor` starts at 0. */
static bool next_attribute(struct cubin *cubin, const Elf64_Shdr *section, uint64_t *cursor,
                           struct attribute *attribute)
{
    struct {
        uint8_t format, kind;
        uint16_t size;
    } head;
    if (*cursor >= section->sh_size || !holds(cubin, section->sh_offset, section->sh_size))
        return false;
    read_at(cubin, section->sh_offset + *cursor, &head, sizeof head);
    *cursor += sizeof head;
    *attribute = (struct attribute){head.kind, head.size, section->sh_offset + *cursor};
    *cursor += head.format == FORMAT_SIZED ? head.size : 0;
    return true;
}

static struct companions companions_of(const struct cubin *cubin, uint32_t text)
{
    return text < cubin->header.e_shnum ? cubin->companions[text] : (struct companions){0};
}

/* Its parameters are left in the cubin's. */
static struct kernel read_kernel(struct cubin *cubin, uint32_t text)
{
    struct kernel kernel = {0};
    struct attribute found;
    Elf64_Shdr info = section_at(cubin, companions_of(cubin, text).info);
    for (uint64_t cursor = 0; next_attribute(cubin, &info, &cursor, &found);) {
        if (found.kind == PARAMETER || found.kind == LARGE_PARAMETER)
            read_parameter(cubin, found.at, found.kind == LARGE_PARAMETER, &kernel);
        else if (found.kind == MAX_THREADS || found.kind == REQUIRED_THREADS)
            read_at(cubin, found.at, found.kind == MAX_THREADS ? kernel.most : kernel.required,
                    sizeof kernel.most);
        else if (found.kind == REQUIRED_CLUSTER)
            read_at(cubin, found.at, kernel.cluster, sizeof kernel.cluster);
        else if (found.kind == MAX_CLUSTER_BLOCKS)
            read_at(cubin, found.at, &kernel.max_cluster_blocks, sizeof kernel.max_cluster_blocks);
        kernel.needs_cluster |= found.kind == NEEDS_CLUSTER;
    }
    return kernel;
}

static void write_kernel(struct cubin *cubin, const char *name, uint32_t text, FILE *out)
{
    struct companions own = companions_of(cubin, text);
    struct kernel kernel = read_kernel(cubin, text);
    fprintf(out, ".entry %s(", name);
    for (uint32_t i = 0, end = 0; i < kernel.parameter_count; i++) {
        struct ptx_param parameter = cubin->parameters[i];
        fprintf(out, "%s.param .b8 p%u[%u]", i ? ", " : "", i, parameter.size);
        cubin->is_damaged |= !parameter.size || parameter.offset < end;
        end = parameter.offset + parameter.size;
        cubin->is_damaged |= end > PTX_MAX_PARAM_BYTES;
    }
    const uint32_t *bound = kernel.required[0] ? kernel.required : kernel.most;
    fputs(")", out);
    if (bound[0])
        fprintf(out, " .%s %u, %u, %u", kernel.required[0] ? "reqntid" : "maxntid", bound[0],
                bound[1], bound[2]);
    if (kernel.cluster[0])
        fprintf(out, " .reqnctapercluster %u, %u, %u", kernel.cluster[0], kernel.cluster[1],
                kernel.cluster[2]);
    if (kernel.max_cluster_blocks)
        fprintf(out, " .maxclusterrank %u", kernel.max_cluster_blocks);
    if (kernel.needs_cluster)
        fputs(" .explicitcluster", out);
    uint64_t shared = section_at(cubin, own.shared).sh_size;
    if (cubin->arch >= 90 && shared >= RESERVED_SHARED)
        shared -= RESERVED_SHARED;
    if (shared)
        fprintf(out, " { .shared .b8 s[%" PRIu64 "]; .reg .b32 r; mov.u32 r, s; ret; }\n", shared);
    else
        fputs(" { ret; }\n", out);
}

static void write_variable(struct cubin *cubin, const char *name, const Elf64_Sym *symbol,
                           FILE *out)
{
    Elf64_Shdr home = section_at(cubin, symbol->st_shndx);
    const char *place = string_at(cubin, &cubin->names, home.sh_name);
    bool is_constant = strcmp(place, ".nv.constant3") == 0;
    if (!symbol->st_size || (!is_constant && !starts_with(place, ".nv.global")))
        return;
    fprintf(out, "%s .b8 %s[%" PRIu64 "]",
            is_constant                        ? ".const"
            : symbol->st_other & OTHER_MANAGED ? ".global .attribute(.managed)"
                                               : ".global",
            name, symbol->st_size);
    uint64_t at = home.sh_offset + symbol->st_value;
    bool has_bytes =
        (is_constant || strcmp(place, ".nv.global.init") == 0) && holds(cubin, at, symbol->st_size);
    for (uint64_t i = 0; has_bytes && i < symbol->st_size; i++)
        fprintf(out, i ? ",%u" : " = {%u", cubin->bytes[at + i]);
    fputs(has_bytes ? "};\n" : ";\n", out);
}

/* Gives its name, which is empty if PTX could not declare it. */
static const char *symbol_at(struct cubin *cubin, uint64_t index, Elf64_Sym *symbol)
{
    Elf64_Shdr names = section_at(cubin, cubin->symbols.sh_link);
    read_at(cubin, cubin->symbols.sh_offset + index * sizeof *symbol, symbol, sizeof *symbol);
    const char *name = string_at(cubin, &names, symbol->st_name);
    return is_identifier(name) && symbol->st_shndx != SHN_UNDEF ? name : "";
}

static bool has_symbol(const struct cubin *cubin, uint64_t index)
{
    return index < cubin->symbols.sh_size / sizeof(Elf64_Sym) && !cubin->is_damaged;
}

static bool is_kernel(const Elf64_Sym *symbol)
{
    return ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_other & OTHER_ENTRY;
}

static void find_sections(struct cubin *cubin)
{
    cubin->names = section_at(cubin, cubin->header.e_shstrndx);
    for (uint32_t i = 1; i < cubin->header.e_shnum; i++) {
        Elf64_Shdr section = section_at(cubin, i);
        const char *name = string_at(cubin, &cubin->names, section.sh_name);
        if (section.sh_type == SHT_SYMTAB)
            cubin->symbols = section;
        else if (strcmp(name, ".nv.info") == 0)
            cubin->info = section;
        else if (strcmp(name, ".nv.compat") == 0)
            cubin->compat = section;
        else if (section.sh_info < cubin->header.e_shnum && starts_with(name, ".nv.info."))
            cubin->companions[section.sh_info].info = i;
        else if (section.sh_info < cubin->header.e_shnum && starts_with(name, ".nv.shared."))
            cubin->companions[section.sh_info].shared = i;
    }
}

static int by_name(const void *left, const void *right)
{
    return strcmp(left, right);
}

static void keep_name(void *name)
{
    (void)name;
}

/* Linked parts may each have a private symbol of one name. Only the first can be looked up. */
static bool is_new(void **seen, const char *name)
{
    return *name && !tfind(name, seen, by_name) && tsearch(name, seen, by_name);
}

static void write_program(struct cubin *cubin, FILE *out)
{
    void *seen = NULL;
    fprintf(out, ".version 9.0\n.target sm_%u\n.address_size 64\n", cubin->arch);
    for (uint64_t i = 0; has_symbol(cubin, i); i++) {
        Elf64_Sym symbol;
        const char *name = symbol_at(cubin, i, &symbol);
        unsigned type = ELF64_ST_TYPE(symbol.st_info);
        if (is_kernel(&symbol) && is_new(&seen, name))
            write_kernel(cubin, name, symbol.st_shndx, out);
        else if ((type == STT_OBJECT || type == STT_DEVICE_OBJECT) && is_new(&seen, name))
            write_variable(cubin, name, &symbol, out);
    }
    tdestroy(seen, keep_name);
}

/* Null if that symbol is no kernel of the program. */
static struct ptx_function *kernel_at(struct cubin *cubin, uint64_t index,
                                      struct ptx_program *program, Elf64_Sym *symbol)
{
    uint32_t found;
    if (!has_symbol(cubin, index))
        return NULL;
    const char *name = symbol_at(cubin, index, symbol);
    return is_kernel(symbol) && ptx_find_kernel(program, name, &found) ? &program->functions[found]
                                                                       : NULL;
}

/* A parameter is aligned within the constant bank, where the first does not start at 0. So on
 * sm_90, one that is aligned to 64 bytes lies at 48. */
static void place_parameters(struct cubin *cubin, struct ptx_program *program)
{
    for (uint64_t i = 0; has_symbol(cubin, i); i++) {
        Elf64_Sym symbol;
        struct ptx_function *function = kernel_at(cubin, i, program, &symbol);
        if (!function)
            continue;
        function->is_skipped = true;
        read_kernel(cubin, symbol.st_shndx);
        for (uint32_t p = 0; p < function->formal_count; p++) {
            function->params[p] = cubin->parameters[p];
            function->param_bytes = function->params[p].offset + function->params[p].size;
        }
    }
}

static void read_resources(struct cubin *cubin, struct ptx_program *program)
{
    struct attribute found;
    for (uint64_t cursor = 0; next_attribute(cubin, &cubin->info, &cursor, &found);) {
        struct {
            uint32_t symbol, amount;
        } use;
        Elf64_Sym symbol;
        if (found.kind != REGISTERS && found.kind != STACK)
            continue;
        read_at(cubin, found.at, &use, sizeof use);
        struct ptx_function *function = kernel_at(cubin, use.symbol, program, &symbol);
        if (function && found.kind == REGISTERS && use.amount <= REGISTERS_MAX)
            function->machine_registers = use.amount;
        else if (function && found.kind == STACK && use.amount <= PTX_MAX_STACK_BYTES)
            function->machine_stack = use.amount;
    }
}

static bool runs_on(struct cubin *cubin, unsigned arch)
{
    struct attribute found;
    for (uint64_t cursor = 0; next_attribute(cubin, &cubin->compat, &cursor, &found);)
        if (found.kind == ONE_ARCH_ONLY && found.value & 0xff)
            return cubin->arch == arch;
    return cubin->arch <= arch && cubin->arch / 10 == arch / 10;
}

static CUresult outline(struct cubin *cubin, unsigned arch, struct vgpu_error *error,
                        struct ptx_program **program)
{
    find_sections(cubin);
    if (!runs_on(cubin, arch) && !cubin->is_damaged)
        return vgpu_fail(error, CUDA_ERROR_NO_BINARY_FOR_GPU,
                         "the cubin is for compute capability %u.%u; set VGPU_SOFT_MODEL or "
                         "VGPU_SOFT_ARCH to match",
                         cubin->arch / 10, cubin->arch % 10);
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (out)
        write_program(cubin, out);
    bool is_written = out && fclose(out) == 0;
    if (!is_written || cubin->is_damaged) {
        free(text);
        return is_written ? vgpu_fail(error, CUDA_ERROR_INVALID_IMAGE,
                                      "the cubin is damaged; build it again")
                          : vgpu_fail(error, CUDA_ERROR_OUT_OF_MEMORY, "out of host memory");
    }
    CUresult result = ptx_program_create(text, size, arch, error, program);
    if (result == CUDA_SUCCESS) {
        place_parameters(cubin, *program);
        read_resources(cubin, *program);
    }
    return result;
}

/* It moved up a byte with the eighth version of the format. */
static unsigned arch_of(const Elf64_Ehdr *header)
{
    return (header->e_flags >> (header->e_ident[EI_ABIVERSION] >= 8 ? 8 : 0)) & 0xff;
}

CUresult soft_outline_create(const void *bytes, size_t size, unsigned arch,
                             struct vgpu_error *error, struct ptx_program **program)
{
    struct cubin cubin = {.bytes = bytes, .size = size};
    read_at(&cubin, 0, &cubin.header, sizeof cubin.header);
    cubin.arch = arch_of(&cubin.header);
    cubin.is_damaged |= cubin.header.e_machine != EM_CUDA;
    cubin.companions = calloc(cubin.header.e_shnum + 1U, sizeof *cubin.companions);
    cubin.parameters = calloc(PARAMETER_MAX, sizeof *cubin.parameters);
    CUresult result = cubin.companions && cubin.parameters
                          ? outline(&cubin, arch, error, program)
                          : vgpu_fail(error, CUDA_ERROR_OUT_OF_MEMORY, "out of host memory");
    free(cubin.companions);
    free(cubin.parameters);
    return result;
}
