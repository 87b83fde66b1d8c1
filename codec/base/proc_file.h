/* Reads the kernel's small text files, in /proc and /sys. Any thread may call it. */
#ifndef VGPU_BASE_PROC_FILE_H
#define VGPU_BASE_PROC_FILE_H

#include <stdio.h>

/* As much as fits. The text is empty if the file can't be read. */
static inline void vgpu_read_start(const char *path, char *text, size_t capacity)
{
    FILE *file = fopen(path, "re");
    text[file ? fread(text, 1, capacity - 1, file) : 0] = '\0';
    if (file)
        fclose(file);
}

#endif
