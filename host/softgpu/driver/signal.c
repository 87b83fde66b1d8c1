#include "host/softgpu/driver/signal.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "host/softgpu/driver/memop.h"

struct counts {
    atomic_uint_least64_t recorded, happened;
};

struct soft_signal {
    atomic_uint references;
    int fd;
    struct counts *counts;
};

struct mark {
    struct soft_signal *signal;
    uint64_t number;
};

CUresult soft_signal_create(const struct soft_ticket *ticket, struct soft_signal **signal)
{
    struct soft_label label = {.size = sizeof(struct counts), .kind = SOFT_SHARES_EVENT};
    int fd =
        ticket ? soft_shared_open(*ticket, SOFT_SHARES_EVENT, &label) : soft_shared_create(&label);
    if (fd < 0)
        return ticket ? CUDA_ERROR_INVALID_HANDLE : CUDA_ERROR_OUT_OF_MEMORY;
    struct soft_signal *made = malloc(sizeof *made);
    void *counts =
        made ? mmap(NULL, sizeof(struct counts), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
             : MAP_FAILED;
    if (!made || counts == MAP_FAILED) {
        free(made);
        close(fd);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *made = (struct soft_signal){1, fd, counts};
    *signal = made;
    return CUDA_SUCCESS;
}

struct soft_signal *soft_signal_hold(struct soft_signal *signal)
{
    if (signal)
        signal->references++;
    return signal;
}

void soft_signal_drop(struct soft_signal *signal)
{
    if (!signal || --signal->references)
        return;
    munmap(signal->counts, sizeof *signal->counts);
    close(signal->fd);
    free(signal);
}

struct soft_ticket soft_signal_ticket(const struct soft_signal *signal)
{
    return soft_shared_ticket(signal->fd, SOFT_SHARES_EVENT);
}

/* Even a record that is cancelled happens, or other processes would wait for ever. */
static void finish_record(const void *data)
{
    const struct mark *mark = data;
    atomic_uint_least64_t *happened = &mark->signal->counts->happened;
    uint64_t seen = *happened;
    while (seen < mark->number && !atomic_compare_exchange_weak(happened, &seen, mark->number))
        continue;
    soft_signal_drop(mark->signal);
}

CUresult soft_signal_submit_record(struct soft_signal *signal, struct soft_stream *stream,
                                   bool after_all, struct soft_point *done)
{
    struct mark mark = {soft_signal_hold(signal), ++signal->counts->recorded};
    struct soft_work work = {.finish = finish_record,
                             .data = &mark,
                             .data_size = sizeof mark,
                             .manner = SOFT_INSTANT,
                             .eager = true};
    return (after_all ? soft_submit_after_all : soft_submit)(stream, &work, done);
}

static void run_wait(const void *data, const void *bytes, struct soft_runner *runner)
{
    (void)bytes;
    const struct mark *mark = data;
    for (unsigned turns = 0; mark->signal->counts->happened < mark->number && !runner->cancelled;)
        soft_poll_pause(&turns);
}

static void finish_wait(const void *data)
{
    soft_signal_drop(((const struct mark *)data)->signal);
}

CUresult soft_signal_submit_wait(struct soft_signal *signal, struct soft_stream *stream)
{
    struct mark mark = {soft_signal_hold(signal), signal->counts->recorded};
    struct soft_work work = {
        .run = run_wait, .finish = finish_wait, .data = &mark, .data_size = sizeof mark};
    return soft_submit(stream, &work, NULL);
}

bool soft_signal_has_happened(const struct soft_signal *signal)
{
    uint64_t number = signal->counts->recorded;
    return signal->counts->happened >= number;
}

void soft_signal_wait(const struct soft_signal *signal)
{
    uint64_t number = signal->counts->recorded;
    for (unsigned turns = 0;
         signal->counts->happened < number && soft_sticky_fault() == CUDA_SUCCESS;)
        soft_poll_pause(&turns);
}
