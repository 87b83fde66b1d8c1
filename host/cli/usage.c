#include <poll.h>
#include <string.h>
#include <strings.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/text.h"
#include "host/cli/ask.h"
#include "host/cli/command.h"
#include "host/cli/csv.h"
#include "host/cli/table.h"
#include "host/daemon/usage/database.h"

#define FLUSH_PATIENCE (5 * VGPU_SECOND)
#define GIB_HOUR (3600.0 * (1 << 30))

enum {
    FIGURE_COUNT = 4,
    LONGEST_SPAN_SECONDS = 3650 * 24 * 3600,
};

static const struct grouping {
    const char *name, *columns, *keys, *peak, *headings;
} GROUPINGS[] = {
    {"tenant", "tenant", "tenant", "tenant_peak", "TENANT"},
    {"user", "tenant, user", "tenant, user", "user_peak", "TENANT USER"},
    {"pod", "tenant, namespace, pod", "tenant, namespace, pod", "pod_peak", "TENANT NAMESPACE POD"},
    {"day", "date(hour, 'unixepoch') AS day", "day", "host_peak", "DAY"},
};

struct question {
    const struct grouping *grouping;
    int64_t since, until;
};

static bool parse_moment(const char *text, int64_t *moment)
{
    static const char *const FORMATS[] = {"%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%dT%H:%M",
                                          "%Y-%m-%d %H:%M"};
    for (size_t i = 0; i < VGPU_COUNT(FORMATS); i++) {
        struct tm parts = {0};
        const char *end = strptime(text, FORMATS[i], &parts);
        int day = parts.tm_mday;
        *moment = timegm(&parts);
        if (end && !*end)
            return parts.tm_mday == day && *moment >= 0;
    }
    unsigned seconds = 0;
    bool is_span = text[strspn(text, "0123456789")] &&
                   vgpu_text_duration(text, LONGEST_SPAN_SECONDS, &seconds);
    *moment = time(NULL) - seconds;
    return is_span;
}

static vgpu_status read_moment(const struct vgpu_arguments *arguments, const char *flag,
                               int64_t *moment, struct vgpu_error *error)
{
    const char *text = vgpu_arguments_get(arguments, flag);
    if (text && !parse_moment(text, moment))
        return vgpu_fail(error, VGPU_INVALID,
                         "--%s cannot be \"%.40s\"; use a time ago such as 7d or 12h, or a date in "
                         "UTC such as 2030-01-31 or 2030-01-31T12:00",
                         flag, text);
    return VGPU_OK;
}

static vgpu_status read_question(const struct vgpu_arguments *arguments, struct question *question,
                                 struct vgpu_error *error)
{
    const char *by = vgpu_arguments_get(arguments, "by");
    *question = (struct question){.until = INT64_MAX};
    for (size_t i = 0; i < VGPU_COUNT(GROUPINGS); i++) {
        if (strcasecmp(by ? by : "tenant", GROUPINGS[i].name) == 0)
            question->grouping = &GROUPINGS[i];
    }
    if (!question->grouping)
        return vgpu_fail(error, VGPU_INVALID,
                         "--by cannot be \"%.40s\"; use tenant, user, pod or day", by);
    if (vgpu_arguments_get(arguments, "json") && vgpu_arguments_get(arguments, "csv"))
        return vgpu_fail(error, VGPU_INVALID, "give --json or --csv, and not both");
    VGPU_TRY(read_moment(arguments, "since", &question->since, error));
    return read_moment(arguments, "until", &question->until, error);
}

/* A running host first writes what it has, and may keep its file elsewhere than its folder says. */
static void flush_host(const char *folder, char path[PATH_MAX])
{
    json_t *state = NULL;
    if (ask_host(folder, "usage", &state, NULL) != VGPU_OK)
        return;
    long long wanted = number_of(state, "asked");
    int64_t deadline = vgpu_now() + FLUSH_PATIENCE;
    snprintf(path, PATH_MAX, "%s", text_of(state, "file"));
    while (state && number_of(state, "tried") < wanted && vgpu_now() < deadline) {
        json_decref(state);
        state = NULL;
        poll(NULL, 0, 2);
        if (ask_host_for(folder, json_pack("{sssb}", "command", "usage", "only_asks", true), &state,
                         NULL) != VGPU_OK)
            return;
    }
    if (number_of(state, "tried") < wanted || json_is_string(json_object_get(state, "error")))
        vgpu_log(VGPU_LOG_WARN,
                 "the latest usage is missing here, as the host has yet to write it: %s",
                 number_of(state, "tried") < wanted ? "its disk is slow" : text_of(state, "error"));
    json_decref(state);
}

/* Anyone who can write the file may have put anything in it. */
static json_t *read_cell(sqlite3_stmt *query, int column)
{
    char clean[1024];
    switch (sqlite3_column_type(query, column)) {
    case SQLITE_NULL:
        return json_null();
    case SQLITE_INTEGER:
        return json_integer(sqlite3_column_int64(query, column));
    case SQLITE_FLOAT:
        return json_real(sqlite3_column_double(query, column));
    default:
        vgpu_text_clean(clean, sizeof clean, (const char *)sqlite3_column_text(query, column));
        return json_string(clean);
    }
}

static vgpu_status query_rows(sqlite3 *database, const struct question *question, json_t *rows,
                              struct vgpu_error *error)
{
    const struct grouping *by = question->grouping;
    char *text = sqlite3_mprintf(
        "SELECT %s, round(total(device_seconds), 3) AS device_seconds, "
        "round(total(byte_seconds)) AS byte_seconds, max(%s) AS peak_bytes, "
        "count(DISTINCT session) AS sessions FROM usage WHERE hour > %lld AND hour < %lld "
        "GROUP BY %s ORDER BY %s",
        by->columns, by->peak, (long long)question->since - VGPU_HOUR_SECONDS,
        (long long)question->until, by->keys, by->keys);
    sqlite3_stmt *query = NULL;
    int result = sqlite3_prepare_v2(database, text, -1, &query, NULL);
    sqlite3_free(text);
    while (query && (result = sqlite3_step(query)) == SQLITE_ROW) {
        json_t *row = json_object();
        for (int i = 0; i < sqlite3_column_count(query); i++)
            json_object_set_new(row, sqlite3_column_name(query, i), read_cell(query, i));
        json_array_append_new(rows, row);
    }
    if (result != SQLITE_DONE)
        vgpu_explain(error, "cannot read %s: %s", sqlite3_db_filename(database, "main"),
                     sqlite3_errmsg(database));
    sqlite3_finalize(query);
    return result == SQLITE_DONE ? VGPU_OK : VGPU_SYSTEM;
}

static void print_table(const struct grouping *grouping, const json_t *rows)
{
    char headings[96];
    snprintf(headings, sizeof headings, "%s >DEVICE-HOURS >GIB-HOURS >PEAK >SESSIONS",
             grouping->headings);
    struct table table = table_create(headings);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i), *value;
        size_t left = json_object_size(row);
        const char *key;
        json_object_foreach (row, key, value) {
            if (left-- > FIGURE_COUNT)
                table_add(&table, "%s", text_of(row, key));
        }
        table_add(&table, "%.4f", json_number_value(json_object_get(row, "device_seconds")) / 3600);
        table_add(&table, "%.4f",
                  json_number_value(json_object_get(row, "byte_seconds")) / GIB_HOUR);
        table_add(&table, "%s", size_text(json_object_get(row, "peak_bytes")).text);
        table_add_number(&table, json_object_get(row, "sessions"));
    }
    table_print(&table, 0, 0);
}

static void print_rows(const struct vgpu_arguments *arguments, const struct grouping *grouping,
                       const json_t *rows)
{
    char columns[128];
    snprintf(columns, sizeof columns, "%s, device_seconds, byte_seconds, peak_bytes, sessions",
             grouping->keys);
    if (vgpu_arguments_get(arguments, "json"))
        print_json(rows);
    else if (vgpu_arguments_get(arguments, "csv"))
        csv_print(columns, rows);
    else if (json_array_size(rows))
        print_table(grouping, rows);
    else
        puts("No usage is on record for that time.");
}

static vgpu_status run(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    struct question question;
    struct vgpu_host_config config;
    VGPU_TRY(read_question(arguments, &question, error));
    VGPU_TRY(vgpu_host_config_load(&config, vgpu_arguments_get(arguments, "dir"), error));
    flush_host(config.folder, config.usage_file);
    VGPU_TRY(vgpu_host_config_override(&config, arguments, error));
    if (!*config.usage_file)
        return vgpu_fail(error, VGPU_NOT_FOUND,
                         "the host records no usage; set usage_file to a path");
    sqlite3 *database;
    json_t *rows = json_array();
    vgpu_status status = vgpu_usage_open(config.usage_file, false, &database, error);
    if (status == VGPU_OK)
        status = query_rows(database, &question, rows, error);
    else if (status == VGPU_NOT_FOUND && !vgpu_arguments_get(arguments, "usage-file"))
        status = VGPU_OK;
    sqlite3_close(database);
    if (status == VGPU_OK)
        print_rows(arguments, question.grouping, rows);
    json_decref(rows);
    return status;
}

static const struct vgpu_setting FLAGS[] = {
    FOLDER_FLAG,
    {.flag = "since", .argument = "TIME", .help = "From this long ago, or this date in UTC"},
    {.flag = "until", .argument = "TIME", .help = "Up to then"},
    {.flag = "by", .argument = "tenant|user|pod|day", .help = "What each row is for (tenant)"},
    {.flag = "usage-file", .argument = "PATH", .help = "Read this file, and not the host's"},
    {.flag = "json", .help = "Print a JSON array with one object for each row"},
    {.flag = "csv", .help = "Print CSV, for a spreadsheet"},
    {0},
};

const struct command command_usage = {
    .name = "usage",
    .summary = "Report who has used how much device time and memory",
    .example = "vgpu-host usage --since 7d --by user",
    .syntax.flags = FLAGS,
    .run = run,
};
