/* Text that people typed or peers sent. Everything here is pure. */
#ifndef VGPU_BASE_TEXT_H
#define VGPU_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Takes decimal digits and nothing else, for a number from `least` to `most`. */
bool vgpu_text_number(const char *text, unsigned least, unsigned most, unsigned *number);

/* Takes whole seconds, from one to `most` of them, or to a day: `90`, `90s`, `5 min`, `1.5h` or
 * `1h30m`. */
bool vgpu_text_duration(const char *text, unsigned most, unsigned *seconds);
bool vgpu_text_seconds(const char *text, unsigned *seconds);

/* Takes `0`, or a number with a unit. As in Kubernetes, `2Gi` and `2 GiB` count in powers of 1024,
 * and `2G` and `1.5GB` in powers of 1000. */
bool vgpu_text_bytes(const char *text, uint64_t *bytes);

/* A number of bytes, or a percentage of some total. */
struct vgpu_amount {
    uint64_t bytes; /* UINT64_MAX for no limit */
    unsigned percent;
};

/* Takes a size above zero, a whole percentage from `1%` to `100%`, or `none`. */
bool vgpu_text_amount(const char *text, struct vgpu_amount *amount);

static inline uint64_t vgpu_amount_of(struct vgpu_amount amount, uint64_t whole)
{
    return amount.percent ? whole / 100 * amount.percent + whole % 100 * amount.percent / 100
                          : amount.bytes;
}

enum {
    VGPU_SIZE_TEXT_BYTES = 24
};

/* Such as `512 MiB` or `1.4 GiB`. */
void vgpu_text_size(uint64_t bytes, char text[VGPU_SIZE_TEXT_BYTES]);

/* Takes `0`, `no`, `false` or `off`, or their opposites. */
bool vgpu_text_switch(const char *text, bool *is_on);

/* Copies as much of `text` as fits, with control characters and bytes that are not UTF-8 written
 * as \xNN, so that the copy is safe in JSON and on a terminal. */
void vgpu_text_clean(char *out, size_t capacity, const char *text);

/* Whether it starts or holds a PEM block, perhaps in base64 once more, or a key's bare base64. */
bool vgpu_text_holds_key(const char *text);

/* Replaces such keys with a note. Messages quote their input, and users paste keys where paths
 * belong. */
void vgpu_text_hide_keys(char *text);

/* Adds an item to a list that is separated by commas, as far as it fits. */
void vgpu_text_list(char *list, size_t capacity, const char *item);

#endif
