#include "tests/marshalling/common/tape.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    ROOM_BYTES = 256 << 20,
    GUARD_BYTES = 16,
    GUARD_MAX = 4096,
};

static const char GUARD[GUARD_BYTES] = "not for writing";

struct tape *tape;
static const char *guards[GUARD_MAX];
static size_t guard_count;

void tape_open(void)
{
    const char *path = getenv(TAPE_VARIABLE);
    int file = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (file < 0 || ftruncate(file, sizeof *tape) != 0)
        give_up("set %s to a file that can be written", TAPE_VARIABLE);
    tape = mmap(NULL, sizeof *tape, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (tape == MAP_FAILED)
        give_up("cannot map %s", path);
    close(file);
}

void give_up(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    fflush(stdout);
    _exit(EXIT_FAILURE);
}

void *room_for(size_t size)
{
    static char *room;
    static size_t used;
    if (!room)
        room = mmap(NULL, ROOM_BYTES, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    used += -used % _Alignof(CUtensorMap);
    if (room == MAP_FAILED || size > ROOM_BYTES / 2 || used + size + GUARD_BYTES > ROOM_BYTES)
        give_up("there is no room for %zu bytes of arguments", size);
    char *bytes = room + used;
    used += size + GUARD_BYTES;
    guards[guard_count++ % GUARD_MAX] = memcpy(bytes + size, GUARD, GUARD_BYTES);
    return bytes;
}

bool guards_hold(void)
{
    bool hold = true;
    for (size_t i = 0; i < guard_count && i < GUARD_MAX; i++)
        hold &= memcmp(guards[i], GUARD, GUARD_BYTES) == 0;
    guard_count = 0;
    return hold;
}

struct fact *facts_add(struct facts *facts, const char *path, uint64_t value)
{
    if (facts->count == FACT_MAX || strlen(path) >= NAME_BYTES)
        give_up("there is no room for a fact about %s", path);
    struct fact *fact = &facts->at[facts->count++];
    *fact = (struct fact){.value = value, .size = sizeof value};
    memcpy(fact->path, path, strlen(path) + 1);
    return fact;
}

const struct fact *facts_find(const struct facts *facts, const char *path)
{
    for (size_t i = 0; i < facts->count; i++) {
        if (strcmp(facts->at[i].path, path) == 0)
            return &facts->at[i];
    }
    return NULL;
}

/* FNV-1a. */
uint64_t hash_of(const void *bytes, size_t size)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

int open_new_file(void)
{
    return memfd_create("shared", MFD_CLOEXEC);
}

uint64_t identity_of_file(int file)
{
    struct stat facts;
    return fstat(file, &facts) == 0 ? facts.st_ino : (uint64_t)getpid();
}
