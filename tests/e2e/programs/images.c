/* Loads a module of a given size whose variable holds a given number, and reads that back.
 *
 *   images KIB NUMBER
 */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
    if (argc != 3)
        return EXIT_FAILURE;
    size_t size = strtoul(argv[1], NULL, 10) << 10, bytes;
    unsigned number = (unsigned)strtoul(argv[2], NULL, 10), found = 0;
    char *ptx = calloc(size, 1);
    if (!ptx)
        return EXIT_FAILURE;
    size_t used = (size_t)snprintf(ptx, size,
                                   ".version 8.0\n.target sm_75\n.address_size 64\n"
                                   ".visible .global .u32 number = %u;\n",
                                   number);
    memset(ptx + used, '\n', size - used - 1);
    CUcontext context;
    CUmodule module;
    CUdeviceptr address;
    int failed = cuInit(0) || cuCtxCreate(&context, NULL, 0, 0) || cuModuleLoadData(&module, ptx) ||
                 cuModuleGetGlobal(&address, &bytes, module, "number") ||
                 cuMemcpyDtoH(&found, address, sizeof found);
    free(ptx);
    puts(!failed && found == number ? "PASSED" : "FAILED");
    return EXIT_SUCCESS;
}
