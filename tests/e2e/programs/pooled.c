/* Takes the steps that its arguments name. `cuda` and `nvml` print the name of device 0, `pause`
 * waits for a line, and `child` runs the remaining steps in a new process that has no descriptors.
 */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int show_cuda(void)
{
    char name[96];
    return cuInit(0) || cuDeviceGetName(name, sizeof name, 0) || puts(name) < 0;
}

static int show_nvml(void)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW), *device;
    if (!library)
        return EXIT_FAILURE;
    int (*init)(void) = dlsym(library, "nvmlInit_v2");
    int (*find)(unsigned, void **) = dlsym(library, "nvmlDeviceGetHandleByIndex_v2");
    int (*describe)(void *, char *, unsigned) = dlsym(library, "nvmlDeviceGetName");
    char name[96];
    return init() || find(0, &device) || describe(device, name, sizeof name) || puts(name) < 0;
}

static int run_child(char **words)
{
    int status;
    pid_t child = fork();
    if (child == 0) {
        closefrom(3);
        execv("/proc/self/exe", words);
        _exit(EXIT_FAILURE);
    }
    return waitpid(child, &status, 0) != child || status != 0;
}

int main(int count, char **words)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 1; i < count; i++) {
        if (strcmp(words[i], "child") == 0)
            return run_child(words + i);
        if (strcmp(words[i], "pause") == 0) {
            puts("paused");
            getchar();
        } else if (strcmp(words[i], "cuda") == 0 ? show_cuda() : show_nvml()) {
            return EXIT_FAILURE;
        }
    }
    return EXIT_SUCCESS;
}
