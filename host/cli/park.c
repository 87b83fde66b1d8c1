#include <poll.h>
#include <string.h>

#include "codec/base/text.h"
#include "host/cli/ask.h"
#include "host/cli/command.h"
#include "host/common/room.h"

enum {
    POLL_MILLISECONDS = 5
};

static const json_t *find_session(const json_t *sessions, const json_t *order)
{
    for (size_t i = 0; i < json_array_size(sessions); i++) {
        if (number_of(json_array_get(sessions, i), "id") == number_of(order, "id"))
            return json_array_get(sessions, i);
    }
    return NULL;
}

/* False while it is parking. One that makes calls may have woken again already. */
static bool take_outcome(json_t *order, const json_t *session)
{
    if (json_object_get(order, "parked"))
        return true;
    bool is_parked = number_of(session, "parks") > number_of(order, "parks");
    if (!is_parked && json_is_true(json_object_get(session, "parking")))
        return false;
    const char *why = json_string_value(json_object_get(session, "not_parked_because"));
    if (!why)
        why = session && strcmp(text_of(session, "state"), "ending") != 0
                  ? vgpu_obstacle_text(VGPU_OBSTACLE_BUSY)
                  : "it has ended";
    json_object_set_new(order, "parked", json_boolean(is_parked));
    json_object_set_new(order, "because", is_parked ? json_null() : json_string(why));
    return true;
}

static vgpu_status await_outcomes(const char *folder, json_t *orders, struct vgpu_error *error)
{
    for (bool is_done = false; !is_done; poll(NULL, 0, is_done ? 0 : POLL_MILLISECONDS)) {
        json_t *sessions = NULL, *order;
        size_t i;
        VGPU_TRY(ask_host(folder, "sessions", &sessions, error));
        is_done = true;
        json_array_foreach (orders, i, order)
            is_done &= take_outcome(order, find_session(sessions, order));
        json_decref(sessions);
    }
    return VGPU_OK;
}

static vgpu_status report(json_t *orders, bool is_json, struct vgpu_error *error)
{
    size_t i, left = 0;
    json_t *order;
    json_array_foreach (orders, i, order) {
        bool is_parked = json_is_true(json_object_get(order, "parked"));
        json_object_del(order, "parks");
        left += !is_parked;
        if (!is_json && is_parked)
            printf("Parked session %lld.\n", number_of(order, "id"));
        else if (!is_json)
            printf("Left session %lld, since %s.\n", number_of(order, "id"),
                   text_of(order, "because"));
    }
    if (is_json)
        print_json(orders);
    fflush(stdout);
    if (!left)
        return VGPU_OK;
    return vgpu_fail(error, VGPU_DENIED, "%zu of %zu sessions could not be parked", left,
                     json_array_size(orders));
}

static vgpu_status run(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    const char *id = arguments->operands[0], *tenant = vgpu_arguments_get(arguments, "tenant"),
               *folder = vgpu_arguments_get(arguments, "dir");
    bool is_for_all = vgpu_arguments_get(arguments, "all");
    unsigned number = 0;
    if ((id != NULL) + (tenant != NULL) + is_for_all != 1 ||
        (id && !vgpu_text_number(id, 1, UINT_MAX, &number)))
        return vgpu_fail(error, VGPU_INVALID,
                         "give an ID from `vgpu-host sessions`, or --tenant NAME, or --all");
    json_t *orders = NULL;
    VGPU_TRY(ask_host_for(folder,
                          json_pack("{ss sI ss* sb}", "command", "park", "session",
                                    (json_int_t)number, "tenant", tenant, "all", is_for_all),
                          &orders, error));
    vgpu_status status = await_outcomes(folder, orders, error);
    if (status == VGPU_OK)
        status = report(orders, vgpu_arguments_get(arguments, "json"), error);
    if (status == VGPU_OK && !json_array_size(orders) && !is_for_all)
        status = vgpu_fail(error, VGPU_NOT_FOUND,
                           "there is no CUDA session %s%.100s; `vgpu-host sessions` lists them",
                           id ? "" : "of the tenant ", id ? id : tenant);
    json_decref(orders);
    return status;
}

static const struct vgpu_setting FLAGS[] = {
    FOLDER_FLAG,
    {.flag = "tenant", .argument = "NAME", .help = "Park all of this tenant's sessions instead"},
    {.flag = "all", .help = "Park every session instead"},
    {.flag = "json", .help = "Print a JSON array that says what became of each"},
    {0},
};

const struct command command_park = {
    .name = "park",
    .syntax.operands[0] = "ID",
    .syntax.operands_are_optional = true,
    .summary = "Move a session's device memory into RAM until its next call",
    .example = "vgpu-host park 42 --dir /var/lib/vgpu",
    .syntax.flags = FLAGS,
    .run = run,
};
