/* Aligned columns, and amounts as people read them. */
#ifndef VGPU_HOST_CLI_TABLE_H
#define VGPU_HOST_CLI_TABLE_H

#include <jansson.h>

#include "codec/base/status.h"

/* Headings are separated by spaces. One that starts with `>` is for numbers, which stand at the
 * right. Text of unknown width belongs in the last column. */
struct table {
    json_t *headings, *cells;
};

struct table table_create(const char *headings);

/* Adds the next cell. */
VGPU_PRINTF(2, 3) void table_add(struct table *table, const char *format, ...);

/* Prints at most `rows` rows of `columns` characters, and frees the table. Zero is no limit. */
void table_print(struct table *table, size_t rows, size_t columns);

/* Results that can stand in an expression, as in `printf("%s", size_text(n).text)`. */
struct words {
    char text[64];
};

/* A JSON integer, as `1.5 GiB`; `-` for anything else. */
struct words size_text(const json_t *bytes);

/* A JSON integer, as `45s`, `3m20s`, `5h07m` or `12d04h`; `-` for anything else. */
struct words duration_text(const json_t *seconds);

/* A JSON real, as `0.25s`; `-` for anything else. */
struct words seconds_text(const json_t *seconds);

/* A session's, as `parked`, `waiting (2)` with its place, or `active (NVML)`. */
struct words state_text(const json_t *session);

/* `1.5 GiB / 8 GiB`, or with no limit just the first. */
struct words usage_text(const json_t *used, const json_t *limit);

/* A dash for null. */
void table_add_number(struct table *table, const json_t *number);

#endif
