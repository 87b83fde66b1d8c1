#include "host/cli/ask.h"
#include "host/cli/command.h"
#include "host/cli/table.h"

static bool is_in_pod(const json_t *session)
{
    return json_is_string(json_object_get(session, "pod"));
}

static void print_obstacles(const json_t *sessions)
{
    const char *gap = "\n";
    for (size_t i = 0; i < json_array_size(sessions); i++) {
        const json_t *session = json_array_get(sessions, i);
        if (!json_is_string(json_object_get(session, "not_parked_because")))
            continue;
        printf("%sSession %lld is not parked: %s.\n", gap, number_of(session, "id"),
               text_of(session, "not_parked_because"));
        gap = "";
    }
}

static void print_table(const json_t *sessions)
{
    bool has_pods = false, has_parked = false, has_users = false;
    for (size_t i = 0; i < json_array_size(sessions); i++) {
        has_pods |= is_in_pod(json_array_get(sessions, i));
        has_users |= json_is_string(json_object_get(json_array_get(sessions, i), "user"));
        has_parked |= number_of(json_array_get(sessions, i), "parks") != 0;
    }
    char headings[128];
    snprintf(headings, sizeof headings,
             ">ID TENANT%s STATE TRANSPORT >AGE >IDLE >MEMORY%s >PINNED >RAM >WORKER CLIENT%s >PID "
             "PROGRAM",
             has_users ? " USER" : "", has_parked ? " >PARKED >WAKING" : "",
             has_pods ? " POD" : "");
    struct table table = table_create(headings);
    for (size_t i = 0; i < json_array_size(sessions); i++) {
        const json_t *session = json_array_get(sessions, i);
        table_add_number(&table, json_object_get(session, "id"));
        table_add(&table, "%s", text_of(session, "tenant"));
        if (has_users)
            table_add(&table, "%s", text_of(session, "user"));
        table_add(&table, "%s", state_text(session).text);
        table_add(&table, "%s", text_of(session, "transport"));
        table_add(&table, "%s", duration_text(json_object_get(session, "age_seconds")).text);
        table_add(&table, "%s", duration_text(json_object_get(session, "idle_seconds")).text);
        table_add(&table, "%s", size_text(json_object_get(session, "memory_bytes")).text);
        if (has_parked) {
            table_add(&table, "%s", size_text(json_object_get(session, "parked_bytes")).text);
            table_add(&table, "%s", seconds_text(json_object_get(session, "wake_seconds")).text);
        }
        table_add(&table, "%s", size_text(json_object_get(session, "pinned_bytes")).text);
        table_add(&table, "%s", size_text(json_object_get(session, "host_memory_bytes")).text);
        table_add_number(&table, json_object_get(session, "worker_pid"));
        table_add(&table, "%s", text_of(session, "client"));
        if (has_pods && is_in_pod(session))
            table_add(&table, "%s/%s", text_of(session, "namespace"), text_of(session, "pod"));
        else if (has_pods)
            table_add(&table, "-");
        table_add(&table, "%lld", number_of(session, "client_pid"));
        table_add(&table, "%s", text_of(session, "program"));
    }
    table_print(&table, 0, 0);
    print_obstacles(sessions);
}

static vgpu_status run(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    json_t *sessions = NULL;
    VGPU_TRY(ask_host(vgpu_arguments_get(arguments, "dir"), "sessions", &sessions, error));
    if (vgpu_arguments_get(arguments, "json"))
        print_json(sessions);
    else if (json_array_size(sessions))
        print_table(sessions);
    else
        puts("No sessions.");
    json_decref(sessions);
    return VGPU_OK;
}

static const struct vgpu_setting FLAGS[] = {
    FOLDER_FLAG,
    {.flag = "json", .help = "Print a JSON array with one object for each, for scripts"},
    {0},
};

const struct command command_sessions = {
    .name = "sessions",
    .summary = "List the running host's sessions",
    .example = "vgpu-host sessions --dir /var/lib/vgpu --json",
    .syntax.flags = FLAGS,
    .run = run,
};
