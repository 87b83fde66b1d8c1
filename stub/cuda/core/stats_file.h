/* The file of VGPU_STATS, which all the processes of one command share. Each adds a line with its
 * own record as it exits, and drops those of earlier commands. */
#ifndef VGPU_STUB_CORE_STATS_FILE_H
#define VGPU_STUB_CORE_STATS_FILE_H

#include <stdbool.h>
#include <stdio.h>

/* Once, while the processes that started this one are still there. */
void vgpu_stats_file_start(void);

/* Writes a JSON object's members, with this between each two. */
typedef void vgpu_stats_printer(FILE *file, const char *gap);

/* False, with errno set, if it can't. */
bool vgpu_stats_file_write(const char *path, vgpu_stats_printer *print);

#endif
