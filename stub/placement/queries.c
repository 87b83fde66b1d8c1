#include "stub/placement/queries.h"

#include <stdlib.h>

#include "stub/client/queue.h"

static void destroy(struct host_query *query)
{
    if (query)
        host_connection_fini(&query->connection);
    free(query);
}

vgpu_status queries_add(struct queries *queries, const struct host *host, Vgpu__HoldRequest *hold)
{
    struct host_query *query = malloc(sizeof *query);
    if (!query)
        return VGPU_NO_MEMORY;
    query->hello = host_query_hello();
    query->hello.hold = hold;
    host_query_begin(query, queries->context, host);
    queries->hosts[queries->count] = host;
    queries->each[queries->count++] = query;
    return VGPU_OK;
}

static bool take_one_that_is_over(struct queries *queries, struct answer *answer)
{
    for (size_t i = 0; i < queries->count; i++) {
        struct host_query *query = queries->each[i];
        if (!query->is_over)
            continue;
        *answer = (struct answer){queries->hosts[i], &query->connection, .error = &query->error,
                                  .status = query->status};
        if (query->status == VGPU_OK)
            answer->capacity = (const Vgpu__Capacity *)query->connection.answer;
        queries->taken = query;
        queries->count--;
        queries->each[i] = queries->each[queries->count];
        queries->hosts[i] = queries->hosts[queries->count];
        return true;
    }
    return false;
}

static int64_t deadline_of(const struct queries *queries, const struct host_query *query)
{
    return VGPU_MIN(queries->deadline, query->started + HOST_TIMEOUT);
}

/* VGPU_TIMEOUT if no host had anything to say. */
static vgpu_status step_all(struct queries *queries, int64_t until)
{
    struct pollfd watched[QUERY_MAX];
    size_t count = queries->count;
    for (size_t i = 0; i < count; i++) {
        const struct host_query *query = queries->each[i];
        watched[i] = (struct pollfd){query->connection.control.fd, query->events, 0};
        until = VGPU_MIN(until, deadline_of(queries, query));
    }
    vgpu_status status = queries->heeds_signals ? vgpu_wait_poll(watched, count, until)
                                                : vgpu_poll(watched, count, until);
    for (size_t i = 0; i < count; i++) {
        struct host_query *query = queries->each[i];
        if (watched[i].revents)
            host_query_step(query, queries->settings);
        if (!query->is_over && vgpu_now() >= deadline_of(queries, query))
            host_query_give_up(query, queries->settings);
    }
    return status;
}

vgpu_status queries_take(struct queries *queries, int64_t until, struct answer *answer)
{
    destroy(queries->taken);
    queries->taken = NULL;
    /* A host that has spoken is not late, even if this process has been too busy to listen. */
    for (vgpu_status status = VGPU_OK; !take_one_that_is_over(queries, answer);) {
        if (!queries->count || (status != VGPU_OK && vgpu_now() >= until))
            return VGPU_TIMEOUT;
        status = step_all(queries, until);
        if (status == VGPU_DENIED)
            return status;
    }
    return VGPU_OK;
}

void queries_drop(struct queries *queries)
{
    destroy(queries->taken);
    queries->taken = NULL;
    while (queries->count)
        destroy(queries->each[--queries->count]);
}
