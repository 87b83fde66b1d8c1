/* Parses a command line by tables of flags, for both `vgpu` and `vgpu-host`. It uses getopt, so
 * only one thread may call it. */
#ifndef VGPU_BASE_ARGUMENTS_H
#define VGPU_BASE_ARGUMENTS_H

#include "codec/base/setting.h"

enum {
    VGPU_FLAG_MAX = 48,   /* that a command has */
    VGPU_GIVEN_MAX = 256, /* on one command line */
    VGPU_OPERAND_MAX = 2,
};

/* What a command takes. Members that don't apply are zero. */
struct vgpu_syntax {
    const struct vgpu_setting *flags;
    const struct vgpu_setting *settings;    /* those that have a flag are taken too */
    const char *one_of[2];                  /* flags, of which exactly one must be given */
    const char *operands[VGPU_OPERAND_MAX]; /* their names in the help */
    bool operands_are_optional;
    bool takes_command;  /* the first operand ends the flags, and starts a command to run */
    bool takes_prefixes; /* a flag may be shortened while it stays unique */
};

/* A command line that has been checked against its syntax. The strings are borrowed. */
struct vgpu_arguments {
    const char *operands[VGPU_OPERAND_MAX];
    char **command; /* ends with null */
    struct {
        const char *flag, *value;
    } given[VGPU_GIVEN_MAX];
    size_t count;
};

/* Lists the command's own flags and then its settings, and returns how many there are. */
size_t vgpu_syntax_list_flags(const struct vgpu_syntax *syntax,
                              const struct vgpu_setting *flags[VGPU_FLAG_MAX]);

/* `words` start with the last word of the command's name, and end with null. */
VGPU_MUST_CHECK vgpu_status vgpu_arguments_parse(struct vgpu_arguments *arguments,
                                                 const struct vgpu_syntax *syntax, char **words,
                                                 struct vgpu_error *error);

/* The flag's last value, "" if it takes none, or null if it was not given. */
const char *vgpu_arguments_get(const struct vgpu_arguments *arguments, const char *flag);

/* Loads the flags that are rows of the loader's table. */
VGPU_MUST_CHECK vgpu_status vgpu_arguments_load(const struct vgpu_arguments *arguments,
                                                const struct vgpu_setting_loader *loader,
                                                struct vgpu_error *error);

#endif
