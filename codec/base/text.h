/* Text that people typed or peers sent. Everything here is pure. */
#ifndef VGPU_BASE_TEXT_H
#define VGPU_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Takes decimal digits and nothing else, for a number from `least` to `most`. */
bool vgpu_text_number(const char *text, unsigned least, unsigned most, unsigned *number);

/* Takes a whole number of seconds from 1 to a day's worth: `90`, `90s`, `5 min` or `1h`. */
bool vgpu_text_seconds(const char *text, unsigned *seconds);

/* Takes `0`, or a whole number with a unit: `512MiB`, `2 GiB`, `10GB`. */
bool vgpu_text_bytes(const char *text, uint64_t *bytes);

/* Takes `0`, `no`, `false` or `off`, or their opposites. */
bool vgpu_text_switch(const char *text, bool *is_on);

/* Copies as much of `text` as fits, with control characters and bytes that are not UTF-8 written
 * as \xNN, so that the copy is safe in JSON and on a terminal. */
void vgpu_text_clean(char *out, size_t capacity, const char *text);

/* Adds an item to a list that is separated by commas, as far as it fits. */
void vgpu_text_list(char *list, size_t capacity, const char *item);

#endif
