/* Files in memory that the processes of a command share. A process finds one among its own
 * descriptors, or else its nearest ancestor's, so a launcher may close them. No variable is needed,
 * which a library could not set, and nothing is left to remove. Any thread may call these. */
#ifndef VGPU_STUB_PLACEMENT_COMMAND_FILE_H
#define VGPU_STUB_PLACEMENT_COMMAND_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define TOPOLOGY_FILE_NAME "vgpu-topology"

/* The descriptor must stay open for as long as the file is to last. -1 on failure. */
int command_file_create(const char *name, bool survives_exec);

/* Opens it anew, with an offset and locks of its own. -1 if there is none. */
int command_file_open(const char *name);

/* Makes that process's file this one's too, until it execs. False if it has none. */
bool command_file_adopt(const char *name, pid_t pid);

/* For a name that depends on these texts. */
uint64_t command_file_hash(const char *const *texts, size_t count);

/* Closes this process's descriptors of it, so that a new command can make its own. */
void command_file_forget(const char *name);

/* Whether a path such as /proc/PID/fd/N leads to a file of that name. */
bool command_file_is_at(const char *name, const char *path);

#endif
