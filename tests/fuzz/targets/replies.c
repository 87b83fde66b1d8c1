/* The stub, running tests/compat/tour.c against a host that says what a conversation's worker said.
 * Each waited call gets the notifications up to the next reply of its method, and then that reply.
 */
#include <pthread.h>

#include "stub/client/connect.h"
#include "tests/fuzz/apart.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/played.h"

int tour(void);

static struct {
    struct played played;
    struct conversation rest;
    size_t call_left; /* of the frame that the stub is sending */
    uint32_t number;

    pthread_mutex_t lock;
    pthread_cond_t answered;
    FILE *answers;
    char *bytes;
    size_t size, read;
} host = {.lock = PTHREAD_MUTEX_INITIALIZER, .answered = PTHREAD_COND_INITIALIZER};

static void say(struct record record)
{
    record.frame.number = ++host.number;
    record.frame.acknowledged = 0;
    uint8_t header[VGPU_FRAME_HEADER_BYTES];
    vgpu_frame_encode(&record.frame, header);
    fwrite(header, sizeof header, 1, host.answers);
    fwrite(record.message, 1, record.frame.message_size + record.frame.bulk_size, host.answers);
}

static bool is_reply(const struct record *record)
{
    return record->speaker == WORKER_TO_CLIENT && record->frame.flags == VGPU_FRAME_REPLY;
}

/* With no such reply left, it is an empty one, which means success. */
static void answer(const struct vgpu_frame *call)
{
    struct record record, reply = {.frame = {.method = call->method, .flags = VGPU_FRAME_REPLY},
                                   .message = (const uint8_t *)""};
    const uint8_t *end = host.rest.at;
    for (struct conversation rest = host.rest; conversation_next(&rest, &record);) {
        if (is_reply(&record) && record.frame.method == call->method) {
            reply = record;
            end = rest.at;
            break;
        }
    }
    while (host.rest.at < end && conversation_next(&host.rest, &record)) {
        if (record.speaker == WORKER_TO_CLIENT && !is_reply(&record))
            say(record);
    }
    reply.frame.lane = call->lane;
    say(reply);
}

/* A channel sends each header by itself. */
static vgpu_status take_call(struct played *played, const void *bytes, size_t size)
{
    (void)played;
    if (host.call_left) {
        host.call_left -= size;
        return VGPU_OK;
    }
    struct vgpu_frame call;
    HOLDS(size == VGPU_FRAME_HEADER_BYTES && vgpu_frame_decode(bytes, &call) == VGPU_OK);
    host.call_left = call.message_size + call.bulk_size;
    pthread_mutex_lock(&host.lock);
    if (call.flags & VGPU_FRAME_WAITED)
        answer(&call);
    fflush(host.answers);
    pthread_cond_signal(&host.answered);
    pthread_mutex_unlock(&host.lock);
    return VGPU_OK;
}

static vgpu_status give_answer(struct played *played, void *bytes, size_t capacity, size_t *size)
{
    (void)played;
    pthread_mutex_lock(&host.lock);
    while (host.read == host.size)
        pthread_cond_wait(&host.answered, &host.lock);
    struct input unread = {(const uint8_t *)host.bytes + host.read, host.size - host.read};
    *size = input_take(&unread, bytes, capacity);
    host.read += *size;
    pthread_mutex_unlock(&host.lock);
    return VGPU_OK;
}

/* The linker puts these in place of the stub's own, so it opens no socket. */
vgpu_status __wrap_vgpu_connection_init(struct vgpu_connection *connection,
                                        const struct vgpu_connect_request *request,
                                        struct vgpu_error *error);
vgpu_status __wrap_vgpu_connection_init(struct vgpu_connection *connection,
                                        const struct vgpu_connect_request *request,
                                        struct vgpu_error *error)
{
    (void)error;
    host.played = (struct played){.send = take_call, .receive = give_answer};
    *connection = (struct vgpu_connection){
        .transport = played_init(&host.played), .window = request->windows[0], .version = 1};
    return VGPU_OK;
}

enum vgpu_fate __wrap_vgpu_connection_fate(struct vgpu_connection *connection,
                                           struct vgpu_error *why);
enum vgpu_fate __wrap_vgpu_connection_fate(struct vgpu_connection *connection,
                                           struct vgpu_error *why)
{
    (void)connection, (void)why;
    return VGPU_FATE_UNKNOWN;
}

static void run_tour(struct conversation conversation)
{
    host.rest = conversation;
    host.answers = open_memstream(&host.bytes, &host.size);
    tour();
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    run_apart(run_tour, (struct conversation){bytes, bytes + size});
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed)
{
    return mutate_conversation(WORKER_TO_CLIENT, bytes, size, capacity, seed);
}
