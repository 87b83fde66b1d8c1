/* CSV as in RFC 4180, which a spreadsheet can open without running anything in it. */
#ifndef VGPU_HOST_CLI_CSV_H
#define VGPU_HOST_CLI_CSV_H

#include <jansson.h>

/* `columns` has the keys of each row, in order, with commas and perhaps spaces between. */
void csv_print(const char *columns, const json_t *rows);

#endif
