#include "host/softgpu/driver/output.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/softgpu/driver/call.h"

struct message {
    struct message *next;
    bool is_error;
    size_t size;
    char text[];
};

static struct {
    pthread_mutex_t lock;
    struct message *first, *last;
    size_t bytes;
    atomic_bool pending;
} held = {.lock = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local bool flush_wanted;

static void drop_first(void)
{
    struct message *message = held.first;
    held.first = message->next;
    held.bytes -= message->size;
    free(message);
}

void soft_output_add(bool is_error, const char *text, size_t size, size_t limit)
{
    struct message *message = size ? malloc(sizeof *message + size) : NULL;
    if (!message)
        return;
    *message = (struct message){.is_error = is_error, .size = size};
    memcpy(message->text, text, size);
    pthread_mutex_lock(&held.lock);
    while (held.first && held.bytes + size > limit)
        drop_first();
    *(held.first ? &held.last->next : &held.first) = message;
    held.last = message;
    held.bytes += size;
    held.pending = true;
    pthread_mutex_unlock(&held.lock);
}

/* Writes under the lock, so that no thread's synchronize returns before the text is out. */
void soft_output_flush(void)
{
    if (!held.pending)
        return;
    pthread_mutex_lock(&held.lock);
    for (; held.first; drop_first())
        fwrite(held.first->text, 1, held.first->size, held.first->is_error ? stderr : stdout);
    fflush(stdout);
    fflush(stderr);
    held.pending = false;
    pthread_mutex_unlock(&held.lock);
}

void soft_output_flush_on_leave(void)
{
    flush_wanted = true;
}

/* After a fault, a synchronize fails before it gets to ask. */
void soft_output_leave(void)
{
    if (flush_wanted || soft_sticky_fault() != CUDA_SUCCESS)
        soft_output_flush();
    flush_wanted = false;
}
