/* Opens each library that its arguments name, and starts CUDA through the last. All of them, and
 * any that was preloaded, must lead to the same code. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static int fail(const char *why)
{
    printf("FAILED: %s\n", why);
    return EXIT_FAILURE;
}

/* The driver's own address for it, since a trampoline may stand in front. Null if there is none. */
static void *find_init(void *library)
{
    __typeof__(cuGetProcAddress_v2) *find = dlsym(library, "cuGetProcAddress_v2");
    void *found = NULL;
    if (find)
        find("cuInit", &found, 12000, CU_GET_PROC_ADDRESS_DEFAULT, NULL);
    return found;
}

int main(int count, char **names)
{
    __typeof__(cuInit) *init = find_init(RTLD_DEFAULT);
    for (int i = 1; i < count; i++) {
        void *library = dlopen(names[i], RTLD_NOW);
        if (!library)
            return fail(dlerror());
        __typeof__(cuInit) *found = find_init(library);
        if (init && found != init)
            return fail("two names led to two copies");
        init = found;
    }
    if (!init || init(0) != CUDA_SUCCESS)
        return fail("CUDA did not start");
    puts("PASSED");
    return EXIT_SUCCESS;
}
