/* Every function that no other file defines. They read no argument, so one signature does for all;
 * hence no nvml.h here. */
int soft_nvml_unsupported(void);

#define VGPU_NVML_SYMBOL(name)                                                                     \
    int name(void);                                                                                \
    __attribute__((weak)) int name(void)                                                           \
    {                                                                                              \
        return soft_nvml_unsupported();                                                            \
    }
#include "proto/nvml_symbols.inc"
