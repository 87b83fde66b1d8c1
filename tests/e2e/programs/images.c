/* Loads a module of a given size whose variable holds a given number, and reads that back.
 *
 *   images KIB NUMBER...
 */
#include <cuda.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool load_and_read(size_t size, unsigned number)
{
    char *ptx = calloc(size, 1);
    if (!ptx)
        return false;
    size_t used = (size_t)snprintf(ptx, size,
                                   ".version 8.0\n.target sm_75\n.address_size 64\n"
                                   ".visible .global .u32 number = %u;\n",
                                   number);
    memset(ptx + used, '\n', size - used - 1);
    CUmodule module;
    CUdeviceptr address;
    size_t bytes;
    unsigned found = 0;
    int failed = cuModuleLoadData(&module, ptx) ||
                 cuModuleGetGlobal(&address, &bytes, module, "number") ||
                 cuMemcpyDtoH(&found, address, sizeof found);
    free(ptx);
    return !failed && found == number;
}

int main(int argc, char **argv)
{
    CUcontext context;
    bool is_right = argc >= 3 && !cuInit(0) && !cuCtxCreate(&context, NULL, 0, 0);
    for (int i = 2; i < argc && is_right; i++)
        is_right =
            load_and_read(strtoul(argv[1], NULL, 10) << 10, (unsigned)strtoul(argv[i], NULL, 10));
    puts(is_right ? "PASSED" : "FAILED");
    return EXIT_SUCCESS;
}
