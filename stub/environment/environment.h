/* What frameworks need of their environment to work on vgpu. This is the one place in the client
 * that knows any of them by name. `vgpu run` applies the table, and in containers preload.c does.
 * docs/client.md lists the rows, and a test holds it to them. It needs only glibc. */
#ifndef VGPU_ENVIRONMENT_H
#define VGPU_ENVIRONMENT_H

#include <stdbool.h>

#define VGPU_TOPOLOGY_FILE "nccl-topology.xml"

enum vgpu_variable_kind {
    VGPU_VARIABLE_TEXT,
    VGPU_VARIABLE_FOLDER,     /* the path of the libraries' folder; it has no value */
    VGPU_VARIABLE_FILE,       /* the path of a file there, which CMakeLists.txt must list */
    VGPU_VARIABLE_ADDED_FILE, /* the same, at the end of a list that has : between its entries */
    VGPU_VARIABLE_TOPOLOGY,   /* the path of the host's topology, which a sidecar keeps in this file
                               */
};

struct vgpu_variable {
    const char *name;
    const char *value;
    enum vgpu_variable_kind kind;
    bool replaces; /* a value that is already set, since no other is safe */
};

/* Ends with a row that has no name. */
extern const struct vgpu_variable VGPU_ENVIRONMENT[];

/* The name of the file that the row needs beside the libraries, or null. */
const char *vgpu_variable_file(const struct vgpu_variable *variable);

/* Sets each variable that the process lacks, or whose row replaces it; a second call changes
 * nothing. `folder` has the libraries. `find_topology` gives a path or null, and is called only if
 * that is needed; without it, the folder's file is taken if it exists. Call it while the process
 * has one thread. False if memory ran out. */
bool vgpu_environment_apply(const char *folder, const char *(*find_topology)(void));

#endif
