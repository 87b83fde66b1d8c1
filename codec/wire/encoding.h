/* Protobuf's encoding, a value at a time, for the generated straight-line coders. This is pure. */
#ifndef VGPU_CODEC_WIRE_ENCODING_H
#define VGPU_CODEC_WIRE_ENCODING_H

#include "codec/wire/coder.h"

enum {
    VGPU_FIELD_BYTES_MAX = 12 /* a tag and a number */
};

/* Each writer is sure of its room, and returns the end of what it wrote. */

/* The bit of each byte that says that a number goes on. */
#define VGPU_MORE_BITS UINT64_C(0x8080808080808080)

/* Ids and addresses take seven bytes or more, so most of those are written and read at once. */
static inline uint8_t *vgpu_put_number(uint8_t *at, uint64_t value)
{
    if (value >> 42) {
        uint64_t word = (value & 0xfffffff) | (value & 0x1fffff0000000) << 4;
        word = (word & 0x00003fff00003fff) | (word & 0x0fffc0000fffc000) << 2;
        word = (word & 0x007f007f007f007f) | (word & 0x3f803f803f803f80) << 1;
        value >>= 49;
        word |= VGPU_MORE_BITS >> (value ? 8 : 16);
        memcpy(at, &word, sizeof word);
        at += 7;
        if (!value)
            return at;
    }
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)(value | 0x80);
    *at = (uint8_t)value;
    return at + 1;
}

static inline uint8_t *vgpu_put_field(uint8_t *at, unsigned tag, uint64_t value)
{
    return value ? vgpu_put_number(vgpu_put_number(at, tag), value) : at;
}

static inline uint8_t *vgpu_put_float(uint8_t *at, unsigned tag, float value)
{
    if (value == 0)
        return at;
    at = vgpu_put_number(at, tag);
    memcpy(at, &value, sizeof value);
    return at + sizeof value;
}

static inline uint8_t *vgpu_put_bytes(uint8_t *at, unsigned tag, ProtobufCBinaryData value)
{
    at = vgpu_put_field(at, tag, value.len);
    if (value.len)
        memcpy(at, value.data, value.len);
    return at + value.len;
}

/* A message's length is known only once it is written, so one byte is left for it. `open` gives
 * where the message starts, and `close` moves it if its length needs more. */
static inline uint8_t *vgpu_put_open(uint8_t *at, unsigned tag)
{
    return vgpu_put_number(at, tag) + 1;
}

static inline uint8_t *vgpu_put_close(uint8_t *start, uint8_t *end)
{
    uint8_t length[VGPU_FIELD_BYTES_MAX];
    size_t size = (size_t)(end - start),
           more = (size_t)(vgpu_put_number(length, size) - length) - 1;
    if (more)
        memmove(start + more, start, size);
    memcpy(start - 1, length, more + 1);
    return end + more;
}

/* A reader takes only fields that come in order, as writers put them. At anything else it stops
 * short of its end, or breaks, and protobuf-c is given the whole message. */
struct vgpu_reader {
    const uint8_t *at, *end;
    struct vgpu_arena *arena;
    bool is_broken;
};

static inline bool vgpu_get_done(const struct vgpu_reader *reader)
{
    return reader->at == reader->end && !reader->is_broken;
}

static inline void vgpu_get_break(struct vgpu_reader *reader)
{
    reader->at = reader->end;
    reader->is_broken = true;
}

static inline bool vgpu_get_tag(struct vgpu_reader *reader, unsigned tag)
{
    uint8_t wanted[VGPU_FIELD_BYTES_MAX];
    ptrdiff_t size = vgpu_put_number(wanted, tag) - wanted;
    bool is_next = reader->end - reader->at >= size && reader->at[0] == wanted[0] &&
                   (size == 1 || reader->at[1] == wanted[1]);
    reader->at += is_next ? size : 0;
    return is_next;
}

static inline uint64_t vgpu_get_long_number(struct vgpu_reader *reader)
{
    uint64_t value = 0;
    const uint8_t *at = reader->at, *end = reader->end;
    unsigned shift = 0;
    uint64_t word = 0;
    if (end - at >= (ptrdiff_t)sizeof word)
        memcpy(&word, at, sizeof word);
    if ((word & VGPU_MORE_BITS >> 16) == VGPU_MORE_BITS >> 16) {
        word = (word & 0x007f007f007f) | (word & 0x7f007f007f00) >> 1;
        word = (word & 0x3fff00003fff) | (word & 0x3fff0000) >> 2;
        value = (word & 0xfffffff) | (word & 0x3fff00000000) >> 4;
        at += 6;
        shift = 42;
    }
    for (; at < end && shift < 64; shift += 7) {
        uint8_t byte = *at++;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            reader->at = at;
            return value;
        }
    }
    vgpu_get_break(reader);
    return 0;
}

static inline __attribute__((always_inline)) uint64_t vgpu_get_number(struct vgpu_reader *reader)
{
    return reader->at < reader->end && *reader->at < 0x80 ? *reader->at++
                                                          : vgpu_get_long_number(reader);
}

/* The next `size` bytes, as a reader of their own. */
static inline struct vgpu_reader vgpu_get_part(struct vgpu_reader *reader, uint64_t size)
{
    if (size > (uint64_t)(reader->end - reader->at)) {
        vgpu_get_break(reader);
        return *reader;
    }
    reader->at += size;
    return (struct vgpu_reader){reader->at - size, reader->at, reader->arena, reader->is_broken};
}

static inline float vgpu_get_float(struct vgpu_reader *reader)
{
    float value = 0;
    struct vgpu_reader part = vgpu_get_part(reader, sizeof value);
    if (!part.is_broken)
        memcpy(&value, part.at, sizeof value);
    return value;
}

static inline void *vgpu_get_room(struct vgpu_reader *reader, size_t size)
{
    void *room = vgpu_arena_take(reader->arena, size);
    if (!room)
        vgpu_get_break(reader);
    return room;
}

/* A copy, since the channel's buffer does not last, and arguments must be aligned. */
static inline ProtobufCBinaryData vgpu_get_bytes(struct vgpu_reader *reader)
{
    struct vgpu_reader part = vgpu_get_part(reader, vgpu_get_number(reader));
    size_t size = (size_t)(part.end - part.at);
    uint8_t *copy = size ? vgpu_get_room(reader, size) : NULL;
    return (ProtobufCBinaryData){copy ? size : 0, copy ? memcpy(copy, part.at, size) : NULL};
}

/* How many times a repeated message comes next. */
static inline size_t vgpu_get_count(struct vgpu_reader ahead, unsigned tag)
{
    size_t count = 0;
    for (; vgpu_get_tag(&ahead, tag); count++)
        vgpu_get_part(&ahead, vgpu_get_number(&ahead));
    return count;
}

#endif
