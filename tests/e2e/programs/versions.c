/* Takes the steps that its arguments name, and prints what each gives. A number looks a function up
 * for that version of CUDA. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int nvml_version(void)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    int (*ask)(int *) = library ? dlsym(library, "nvmlSystemGetCudaDriverVersion_v2") : NULL;
    int version;
    return ask && ask(&version) == 0 ? version : -1;
}

/* The child takes the remaining steps. */
static int go_on_in_child(void)
{
    int status;
    pid_t child = fork();
    if (child > 0)
        _exit(waitpid(child, &status, 0) == child && status == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
    return child;
}

static int take(const char *step)
{
    int version;
    void *entry;
    if (strcmp(step, "version") == 0)
        return cuDriverGetVersion(&version) == CUDA_SUCCESS ? version : -1;
    if (strcmp(step, "init") == 0)
        return (int)cuInit(0);
    if (strcmp(step, "nvml") == 0)
        return nvml_version();
    if (strcmp(step, "fork") == 0)
        return go_on_in_child();
    return (int)cuGetProcAddress("cuInit", &entry, (int)strtol(step, NULL, 10), 0, NULL);
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IONBF, 0);
    for (int i = 1; i < argc; i++)
        printf("%d ", take(argv[i]));
    return EXIT_SUCCESS;
}
