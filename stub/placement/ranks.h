/* Lets the ranks of one job on this machine share a command's file (command_file.h), though their
 * launcher has none. Its variables say which job a process is in. A shared parent or process group
 * would not, since the programs of a sweep have those too.
 *
 * Each rank that has the file listens on an abstract socket named for the job, only so that others
 * learn its process from the kernel. So nothing is left to remove, and a job that reuses an ended
 * one's name starts afresh. Any thread may call this. */
#ifndef VGPU_STUB_PLACEMENT_RANKS_H
#define VGPU_STUB_PLACEMENT_RANKS_H

#include <stdbool.h>

/* Gives this process its job's file of that name, which the first rank makes. False if it is no
 * rank, or that fails. */
bool ranks_share_file(const char *name);

#endif
