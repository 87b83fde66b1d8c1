/* What frameworks need of their environment to work on vgpu. This is the one place in the client
 * that knows any of them by name. `vgpu run` applies the table, and in containers preload.c does.
 * docs/client.md lists the rows, and a test holds it to them. It needs only glibc. */
#ifndef VGPU_ENVIRONMENT_H
#define VGPU_ENVIRONMENT_H

#include <stdbool.h>

enum vgpu_variable_kind {
    VGPU_VARIABLE_TEXT,
    VGPU_VARIABLE_FOLDER,     /* the path of the libraries' folder; it has no value */
    VGPU_VARIABLE_FILE,       /* the path of a file there, which CMakeLists.txt must list */
    VGPU_VARIABLE_ADDED_FILE, /* the same, at the end of a list that has : between its entries */
};

struct vgpu_variable {
    const char *name;
    enum vgpu_variable_kind kind;
    const char *value;
};

/* Ends with a row that has no name. */
extern const struct vgpu_variable VGPU_ENVIRONMENT[];

/* The name of the file that the row needs beside the libraries, or null. */
const char *vgpu_variable_file(const struct vgpu_variable *variable);

/* Sets each variable that the process lacks; a second call changes nothing. `folder` has the
 * libraries. Call it while the process has one thread. False if memory ran out. */
bool vgpu_environment_apply(const char *folder);

#endif
