#include <string.h>

#include "host/cli/ask.h"
#include "host/cli/command.h"

enum {
    CELL_BYTES = 160
};

/* The program's name comes last, since a client chooses it and its width is unknown. */
static const struct column {
    const char *heading, *key;
    bool duration;
} COLUMNS[] = {
    {"ID", "id", false},           {"TENANT", "tenant", false},
    {"STATE", "state", false},     {"TRANSPORT", "transport", false},
    {"AGE", "age_seconds", true},  {"WORKER", "worker_pid", false},
    {"CLIENT", "client", false},   {"PID", "client_pid", false},
    {"PROGRAM", "program", false},
};

/* Row 0 is the headings. */
static void format_cell(const json_t *sessions, size_t row, const struct column *column,
                        char cell[CELL_BYTES])
{
    const json_t *session = row ? json_array_get(sessions, row - 1) : NULL;
    if (!session)
        snprintf(cell, CELL_BYTES, "%s", column->heading);
    else if (column->duration)
        format_duration(number_of(session, column->key), cell, CELL_BYTES);
    else if (json_is_integer(json_object_get(session, column->key)))
        snprintf(cell, CELL_BYTES, "%lld", number_of(session, column->key));
    else
        snprintf(cell, CELL_BYTES, "%s", text_of(session, column->key));
}

static void print_table(const json_t *sessions)
{
    const size_t last = VGPU_COUNT(COLUMNS) - 1;
    int widths[VGPU_COUNT(COLUMNS)] = {0};
    char cell[CELL_BYTES];
    for (size_t row = 0; row <= json_array_size(sessions); row++) {
        for (size_t i = 0; i < last; i++) {
            format_cell(sessions, row, &COLUMNS[i], cell);
            if ((int)strlen(cell) > widths[i])
                widths[i] = (int)strlen(cell);
        }
    }
    for (size_t row = 0; row <= json_array_size(sessions); row++) {
        for (size_t i = 0; i <= last; i++) {
            format_cell(sessions, row, &COLUMNS[i], cell);
            printf("%-*s%s", widths[i], cell, i == last ? "\n" : "  ");
        }
    }
}

static vgpu_status run(const struct arguments *arguments, struct vgpu_error *error)
{
    json_t *sessions = NULL;
    VGPU_TRY(ask_host(arguments_get(arguments, "dir"), "sessions", &sessions, error));
    if (arguments_get(arguments, "json"))
        print_json(sessions);
    else if (json_array_size(sessions))
        print_table(sessions);
    else
        puts("No sessions.");
    json_decref(sessions);
    return VGPU_OK;
}

static const struct option_row OPTIONS[] = {
    {"dir", "D", "The host's folder", true},
    {"json", NULL, "Print a JSON array with one object for each, for scripts", false},
    {0},
};

const struct command command_sessions = {
    .name = "sessions",
    .summary = "List the running host's sessions",
    .example = "vgpu-host sessions --dir /var/lib/vgpu --json",
    .options = OPTIONS,
    .run = run,
};
