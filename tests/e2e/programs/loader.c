/* Opens each library that its arguments name, and starts CUDA through the last. All of them, and
 * any that was preloaded, must be the same code. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static int fail(const char *why)
{
    printf("FAILED: %s\n", why);
    return EXIT_FAILURE;
}

int main(int count, char **names)
{
    __typeof__(cuInit) *init = dlsym(RTLD_DEFAULT, "cuInit");
    for (int i = 1; i < count; i++) {
        void *library = dlopen(names[i], RTLD_NOW);
        if (!library)
            return fail(dlerror());
        __typeof__(cuInit) *found = dlsym(library, "cuInit");
        if (init && found != init)
            return fail("two names led to two copies");
        init = found;
    }
    if (!init || init(0) != CUDA_SUCCESS)
        return fail("CUDA did not start");
    puts("PASSED");
    return EXIT_SUCCESS;
}
