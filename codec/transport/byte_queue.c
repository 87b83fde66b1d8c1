#include "codec/transport/byte_queue.h"

#include <stdbool.h>

enum {
    /* With no more than this wanted at each end, the two can't both wait. */
    WANTED_MAX = VGPU_BYTE_QUEUE_BYTES / 2
};

void vgpu_byte_queue_init(struct vgpu_byte_queue *queue)
{
    pthread_mutex_init(&queue->lock, NULL);
    pthread_cond_init(&queue->changed, NULL);
    queue->written = queue->read = 0;
    queue->size = queue->room_wanted = queue->bytes_wanted = 0;
    queue->failure = VGPU_OK;
}

void vgpu_byte_queue_fini(struct vgpu_byte_queue *queue)
{
    pthread_cond_destroy(&queue->changed);
    pthread_mutex_destroy(&queue->lock);
}

static size_t room(const struct vgpu_byte_queue *queue)
{
    return VGPU_BYTE_QUEUE_BYTES - queue->size;
}

static struct vgpu_byte_run run_at(struct vgpu_byte_queue *queue, uint64_t position, size_t most)
{
    size_t offset = position % VGPU_BYTE_QUEUE_BYTES;
    return (struct vgpu_byte_run){queue->bytes + offset,
                                  VGPU_MIN(most, VGPU_BYTE_QUEUE_BYTES - offset)};
}

vgpu_status vgpu_byte_queue_reserve(struct vgpu_byte_queue *queue, size_t size,
                                    struct vgpu_byte_run *run)
{
    pthread_mutex_lock(&queue->lock);
    queue->room_wanted = VGPU_MIN(size, WANTED_MAX);
    while (queue->failure == VGPU_OK && room(queue) < queue->room_wanted)
        pthread_cond_wait(&queue->changed, &queue->lock);
    *run = run_at(queue, queue->written, queue->room_wanted);
    queue->room_wanted = 0;
    vgpu_status status = queue->failure;
    pthread_mutex_unlock(&queue->lock);
    return status;
}

void vgpu_byte_queue_add(struct vgpu_byte_queue *queue, size_t size)
{
    pthread_mutex_lock(&queue->lock);
    queue->written += size;
    queue->size += size;
    bool wakes = queue->bytes_wanted && queue->size >= queue->bytes_wanted;
    pthread_mutex_unlock(&queue->lock);
    if (wakes)
        pthread_cond_broadcast(&queue->changed);
}

vgpu_status vgpu_byte_queue_peek(struct vgpu_byte_queue *queue, size_t least, size_t most,
                                 struct vgpu_byte_run *run)
{
    pthread_mutex_lock(&queue->lock);
    queue->bytes_wanted = VGPU_MIN(least, WANTED_MAX);
    while (queue->failure == VGPU_OK && queue->size < queue->bytes_wanted)
        pthread_cond_wait(&queue->changed, &queue->lock);
    size_t size = queue->size;
    *run = run_at(queue, queue->read, VGPU_MIN(size, most));
    queue->bytes_wanted = 0;
    vgpu_status status = queue->failure;
    pthread_mutex_unlock(&queue->lock);
    return status;
}

void vgpu_byte_queue_drop(struct vgpu_byte_queue *queue, size_t size)
{
    pthread_mutex_lock(&queue->lock);
    queue->read += size;
    queue->size -= size;
    bool wakes = queue->room_wanted && room(queue) >= queue->room_wanted;
    pthread_mutex_unlock(&queue->lock);
    if (wakes)
        pthread_cond_broadcast(&queue->changed);
}

void vgpu_byte_queue_fail(struct vgpu_byte_queue *queue, vgpu_status why)
{
    pthread_mutex_lock(&queue->lock);
    if (queue->failure == VGPU_OK)
        queue->failure = why;
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
}
