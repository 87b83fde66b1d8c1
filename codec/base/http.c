#include "codec/base/http.h"

#include <errno.h>
#include <event2/http.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct vgpu_http_call {
    TAILQ_ENTRY(vgpu_http_call) place;
    struct vgpu_http *http;
    int fd;
    struct event *readable, *writable, *timer;
    struct evbuffer *reply;
    bool is_answered;
    size_t size;
    char request[VGPU_HTTP_REQUEST_MAX + 1];
};

static const char *const STATUS_LINES[] = {
    [VGPU_HTTP_OK] = "200 OK",
    [VGPU_HTTP_BAD_REQUEST] = "400 Bad Request",
    [VGPU_HTTP_NOT_FOUND] = "404 Not Found",
    [VGPU_HTTP_TOO_LARGE] = "431 Request Header Fields Too Large",
    [VGPU_HTTP_NOT_IMPLEMENTED] = "501 Not Implemented",
    [VGPU_HTTP_UNAVAILABLE] = "503 Service Unavailable",
};

static void destroy(struct vgpu_http_call *call)
{
    TAILQ_REMOVE(&call->http->calls, call, place);
    call->http->call_count--;
    struct event *events[] = {call->readable, call->writable, call->timer};
    for (size_t i = 0; i < sizeof events / sizeof *events; i++) {
        if (events[i])
            event_free(events[i]);
    }
    if (call->reply)
        evbuffer_free(call->reply);
    close(call->fd);
    free(call);
}

static enum vgpu_http_status route(struct vgpu_http_call *call, struct evbuffer *body,
                                   const char **type, const char **version)
{
    char *rest = call->request + strspn(call->request, "\r\n");
    rest[strcspn(rest, "\r\n")] = '\0';
    const char *method = strsep(&rest, " "), *target = strsep(&rest, " ");
    if (!rest || (strcmp(rest, "HTTP/1.0") != 0 && strcmp(rest, "HTTP/1.1") != 0))
        return VGPU_HTTP_BAD_REQUEST;
    *version = rest;
    if (strcmp(method, "GET") != 0)
        return VGPU_HTTP_NOT_IMPLEMENTED;
    struct evhttp_uri *uri = evhttp_uri_parse_with_flags(target, EVHTTP_URI_NONCONFORMANT);
    if (!uri)
        return VGPU_HTTP_BAD_REQUEST;
    enum vgpu_http_status status =
        call->http->answer(call->http->argument, evhttp_uri_get_path(uri), body, type);
    evhttp_uri_free(uri);
    return status;
}

static bool respond(struct vgpu_http_call *call, bool is_whole)
{
    struct evbuffer *body = evbuffer_new();
    if (!body)
        return false;
    const char *type = "text/plain", *version = "HTTP/1.1";
    enum vgpu_http_status status =
        is_whole ? route(call, body, &type, &version) : VGPU_HTTP_TOO_LARGE;
    call->is_answered =
        evbuffer_add_printf(call->reply,
                            "%s %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\n"
                            "Connection: close\r\n\r\n",
                            version, STATUS_LINES[status], type, evbuffer_get_length(body)) >= 0 &&
        evbuffer_add_buffer(call->reply, body) == 0 && event_add(call->writable, NULL) == 0 &&
        event_del(call->readable) == 0;
    evbuffer_free(body);
    return call->is_answered;
}

static void on_readable(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct vgpu_http_call *call = argument;
    size_t held = call->is_answered ? 0 : call->size;
    ssize_t got = recv(fd, call->request + held, VGPU_HTTP_REQUEST_MAX - held, MSG_DONTWAIT);
    if (got <= 0 && (got == 0 || errno != EAGAIN))
        destroy(call);
    if (got <= 0 || call->is_answered)
        return;
    call->size += (size_t)got;
    bool is_whole = strstr(call->request, "\n\r\n") || strstr(call->request, "\n\n");
    if ((is_whole || call->size == VGPU_HTTP_REQUEST_MAX) && !respond(call, is_whole))
        destroy(call);
}

/* Closing with input unread would reset the connection and could cost the peer the reply, so the
 * peer is left to close first. */
static void on_writable(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct vgpu_http_call *call = argument;
    bool is_open = evbuffer_write(call->reply, fd) >= 0 || errno == EAGAIN;
    bool is_done = !evbuffer_get_length(call->reply);
    if (is_done)
        shutdown(fd, SHUT_WR);
    if (!is_open || event_add(is_done ? call->readable : call->writable, NULL) != 0)
        destroy(call);
}

static void on_timer(evutil_socket_t fd, short what, void *call)
{
    (void)fd, (void)what;
    destroy(call);
}

void vgpu_http_accept(struct vgpu_http *http, int fd)
{
    /* Refusing the newest instead would let silent connections shut health checks out. */
    if (http->call_count == VGPU_HTTP_CONNECTION_MAX)
        destroy(TAILQ_FIRST(&http->calls));
    struct vgpu_http_call *call = calloc(1, sizeof *call);
    if (!call) {
        close(fd);
        return;
    }
    call->http = http;
    call->fd = fd;
    TAILQ_INSERT_TAIL(&http->calls, call, place);
    http->call_count++;
    call->reply = evbuffer_new();
    call->readable = event_new(http->events, fd, EV_READ | EV_PERSIST, on_readable, call);
    call->writable = event_new(http->events, fd, EV_WRITE, on_writable, call);
    call->timer = evtimer_new(http->events, on_timer, call);
    if (!call->reply || !call->readable || !call->writable || !call->timer ||
        event_add(call->readable, NULL) != 0 ||
        event_add(call->timer, &(struct timeval){.tv_sec = http->seconds}) != 0)
        destroy(call);
}

void vgpu_http_init(struct vgpu_http *http, struct event_base *events, unsigned seconds,
                    vgpu_http_answer *answer, void *argument)
{
    *http = (struct vgpu_http){
        .events = events, .seconds = seconds, .answer = answer, .argument = argument};
    TAILQ_INIT(&http->calls);
}

void vgpu_http_fini(struct vgpu_http *http)
{
    for (struct vgpu_http_call *call = TAILQ_FIRST(&http->calls), *next; call; call = next) {
        next = TAILQ_NEXT(call, place);
        destroy(call);
    }
}
