#include <poll.h>
#include <string.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/text.h"
#include "host/cli/ask.h"
#include "host/cli/command.h"
#include "host/daemon/session/drain.h"

enum {
    POLL_MILLISECONDS = 100,
    TIMEOUT_SECONDS_MAX = 30 * 24 * 3600,
    LEFT_TEXT_MAX = 560, /* so that the remedy still fits in an error */
};

/* It becomes one line. The limit is on what users are shown. */
static vgpu_status read_message(const char *given, char message[VGPU_DRAIN_MESSAGE_MAX + 1],
                                struct vgpu_error *error)
{
    char line[VGPU_DRAIN_MESSAGE_MAX + 2], clean[4 * sizeof line];
    snprintf(line, sizeof line, "%s", given);
    for (char *at = line; (at = strpbrk(at, "\t\r\n"));)
        *at = ' ';
    vgpu_text_clean(clean, sizeof clean, line);
    if (strlen(clean) > VGPU_DRAIN_MESSAGE_MAX)
        return vgpu_fail(error, VGPU_INVALID, "--message is over %d bytes; shorten it",
                         VGPU_DRAIN_MESSAGE_MAX);
    memcpy(message, clean, strlen(clean) + 1);
    return VGPU_OK;
}

/* In this machine's zone, unless it ends in UTC. A time of day alone is its next coming. */
static bool read_date(const char *text, time_t now, time_t *date)
{
    static const char *const FORMS[] = {"%F %R", "%F %T", "%FT%R", "%FT%T", "%R"};
    for (size_t i = 0; i < VGPU_COUNT(FORMS); i++) {
        struct tm parts = {.tm_isdst = -1}, today;
        const char *zone = strptime(text, FORMS[i], &parts);
        bool is_utc = zone && (strcmp(zone, " UTC") == 0 || strcmp(zone, "Z") == 0);
        if (!zone || (*zone && !is_utc))
            continue;
        if (!parts.tm_mday) {
            (is_utc ? gmtime_r : localtime_r)(&now, &today);
            bool has_passed =
                parts.tm_hour * 60 + parts.tm_min <= today.tm_hour * 60 + today.tm_min;
            parts.tm_year = today.tm_year;
            parts.tm_mon = today.tm_mon;
            parts.tm_mday = today.tm_mday + has_passed;
        } else if (timegm(&(struct tm){.tm_year = parts.tm_year,
                                       .tm_mon = parts.tm_mon,
                                       .tm_mday = parts.tm_mday}) >=
                   timegm(&(struct tm){
                       .tm_year = parts.tm_year, .tm_mon = parts.tm_mon + 1, .tm_mday = 1})) {
            return false; /* such as February 30 */
        }
        *date = is_utc ? timegm(&parts) : mktime(&parts);
        return true;
    }
    return false;
}

static vgpu_status read_deadline(const struct vgpu_arguments *arguments, time_t *deadline,
                                 struct vgpu_error *error)
{
    const char *text = vgpu_arguments_get(arguments, "deadline");
    VGPU_TRY(arguments_check_unit(arguments, "deadline", error));
    time_t now = time(NULL);
    unsigned seconds;
    if (text && vgpu_text_duration(text, TIMEOUT_SECONDS_MAX, &seconds))
        *deadline = now + seconds;
    else if (text && (!read_date(text, now, deadline) || *deadline <= now))
        return vgpu_fail(error, VGPU_INVALID,
                         "--deadline cannot be \"%.40s\"; use a time from now of up to 30 days, "
                         "such as 2h, or one that is to come, as HH:MM or YYYY-MM-DD HH:MM",
                         text);
    return VGPU_OK;
}

static vgpu_status begin(const struct vgpu_arguments *arguments, json_t **status,
                         struct vgpu_error *error)
{
    const char *given = vgpu_arguments_get(arguments, "message");
    char message[VGPU_DRAIN_MESSAGE_MAX + 1];
    time_t deadline = 0;
    VGPU_TRY(read_message(given ? given : "", message, error));
    VGPU_TRY(read_deadline(arguments, &deadline, error));
    VGPU_TRY(
        ask_host_for(vgpu_arguments_get(arguments, "dir"),
                     json_pack("{ss sb ss* sI sb}", "command", "drain", "draining", true, "message",
                               given ? message : NULL, "deadline", (json_int_t)deadline, "lasts",
                               !vgpu_arguments_get(arguments, "until-restart")),
                     status, error));
    if (json_object_get(*status, "error"))
        vgpu_log(VGPU_LOG_WARN, "the host is draining, but a restart will forget this: %s",
                 text_of(*status, "error"));
    return VGPU_OK;
}

static vgpu_status time_out(const char *folder, struct vgpu_error *error)
{
    json_t *sessions = NULL;
    VGPU_TRY(ask_host(folder, "sessions", &sessions, error));
    char names[LEFT_TEXT_MAX] = "", name[LEFT_TEXT_MAX / 2];
    size_t count = 0, unnamed = 0;
    for (size_t i = 0; i < json_array_size(sessions); i++) {
        const json_t *session = json_array_get(sessions, i);
        if (!number_of(session, "id") || strcmp(text_of(session, "kind"), "cuda") != 0)
            continue;
        bool is_in_pod = json_is_string(json_object_get(session, "pod"));
        bool has_user = json_is_string(json_object_get(session, "user"));
        snprintf(name, sizeof name, "%lld (%s of %s%s%s, pid %lld, %s %s, %s)",
                 number_of(session, "id"), text_of(session, "program"),
                 has_user ? text_of(session, "user") : "", has_user ? " in " : "",
                 text_of(session, "tenant"), number_of(session, "client_pid"),
                 is_in_pod ? "pod" : "at", text_of(session, is_in_pod ? "pod" : "client"),
                 text_of(session, "state"));
        count++;
        if (unnamed || strlen(names) + strlen(name) + 3 > sizeof names)
            unnamed++;
        else
            vgpu_text_list(names, sizeof names, name);
    }
    json_decref(sessions);
    snprintf(name, sizeof name, " and %zu more, which `vgpu-host sessions` lists", unnamed);
    return vgpu_fail(error, VGPU_TIMEOUT,
                     "the time is up, with %zu of the sessions left: %s%s; the host is still "
                     "draining, so wait again, or end them with `vgpu-host kill`",
                     count, names, unnamed ? name : "");
}

/* Until their workers are gone too, since those hold the devices. */
static vgpu_status await_none(const char *folder, int64_t deadline, json_t **status,
                              struct vgpu_error *error)
{
    while (number_of(*status, "workers") > number_of(*status, "monitors")) {
        if (!json_is_true(json_object_get(*status, "draining")))
            return vgpu_fail(error, VGPU_DENIED, "somebody ran `vgpu-host undrain` meanwhile");
        if (vgpu_now() >= deadline)
            return time_out(folder, error);
        poll(NULL, 0, POLL_MILLISECONDS);
        json_decref(*status);
        *status = NULL;
        VGPU_TRY(ask_host(folder, "status", status, error));
    }
    return VGPU_OK;
}

static vgpu_status drain(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    const char *timeout = vgpu_arguments_get(arguments, "timeout");
    unsigned seconds = 0;
    VGPU_TRY(arguments_check_unit(arguments, "timeout", error));
    if (timeout && !vgpu_text_duration(timeout, TIMEOUT_SECONDS_MAX, &seconds))
        return vgpu_fail(
            error, VGPU_INVALID,
            "--timeout cannot be \"%.40s\"; use a time from 1 s to 30 days, such as 90s "
            "or 10min",
            timeout);
    json_t *report = NULL;
    VGPU_TRY(begin(arguments, &report, error));
    vgpu_status status = VGPU_OK;
    if (timeout || vgpu_arguments_get(arguments, "wait"))
        status =
            await_none(vgpu_arguments_get(arguments, "dir"),
                       timeout ? vgpu_now() + seconds * VGPU_SECOND : VGPU_NEVER, &report, error);
    if (report && vgpu_arguments_get(arguments, "json"))
        print_json(report);
    else if (status == VGPU_OK)
        printf("The host refuses new sessions, and has %lld left.\n",
               number_of(report, "sessions"));
    json_decref(report);
    return status;
}

static vgpu_status undrain(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    json_t *report = NULL;
    const char *folder = vgpu_arguments_get(arguments, "dir");
    vgpu_status status = ask_host_for(
        folder, json_pack("{sssb}", "command", "drain", "draining", false), &report, error);
    if (status == VGPU_NOT_FOUND) {
        VGPU_TRY(vgpu_drain_remove_file(folder, error));
        report = json_pack("{sbsb}", "serving", false, "draining", false);
    } else {
        VGPU_TRY(status);
    }
    if (vgpu_arguments_get(arguments, "json"))
        print_json(report);
    else
        puts(status == VGPU_OK ? "The host takes new sessions."
                               : "The host will take sessions when it starts.");
    status = json_object_get(report, "error")
                 ? vgpu_fail(error, VGPU_SYSTEM, "%s", text_of(report, "error"))
                 : VGPU_OK;
    json_decref(report);
    return status;
}

static const struct vgpu_setting DRAIN_FLAGS[] = {
    FOLDER_FLAG,
    {.flag = "message", .argument = "TEXT", .help = "Tell programs this, in up to 300 bytes"},
    {.flag = "deadline",
     .argument = "TIME",
     .help = "Tell them when the host goes down; it ends none"},
    {.flag = "until-restart", .help = "Let a restart end the drain, as `undrain` does"},
    {.flag = "wait", .help = "Return only when no session is left"},
    {.flag = "timeout", .argument = "TIME", .help = "Wait at most this long, and then exit 1"},
    {.flag = "json", .help = "Print the status as one JSON object"},
    {0},
};

const struct command command_drain = {
    .name = "drain",
    .summary = "Refuse new sessions, and let the open ones finish",
    .example =
        "vgpu-host drain --dir /var/lib/vgpu --message 'New driver' --deadline 2h --timeout 2h",
    .syntax.flags = DRAIN_FLAGS,
    .run = drain,
};

static const struct vgpu_setting UNDRAIN_FLAGS[] = {
    FOLDER_FLAG,
    {.flag = "json", .help = "Print the status as one JSON object"},
    {0},
};

const struct command command_undrain = {
    .name = "undrain",
    .summary = "Take new sessions again",
    .example = "vgpu-host undrain --dir /var/lib/vgpu",
    .syntax.flags = UNDRAIN_FLAGS,
    .run = undrain,
};
