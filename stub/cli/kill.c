#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stub/cli/verbs.h"
#include "stub/client/session_query.h"

static bool is_id(const char *text)
{
    int length = 0;
    sscanf(text, "%*20[0-9]-%*4[0-9a-f]%n", &length);
    return length && !text[length];
}

static vgpu_status kill_on(const struct vgpu_settings *settings, const char *id, bool *is_found,
                           struct vgpu_error *error)
{
    Vgpu__SessionQuery query = VGPU__SESSION_QUERY__INIT;
    query.kill = (char *)id;
    Vgpu__Capacity *answer;
    VGPU_TRY(vgpu_session_query_ask(settings, &query, &answer, error));
    const Vgpu__SessionList *list = answer->session_list;
    *is_found = list->has_killed || *list->denial;
    vgpu_status status =
        *list->denial ? vgpu_fail(error, VGPU_DENIED, "%s", list->denial) : VGPU_OK;
    vgpu__capacity__free_unpacked(answer, NULL);
    return status;
}

/* A host that is down does not keep it from trying the others. */
static vgpu_status kill_anywhere(const char *id, struct vgpu_error *error)
{
    struct vgpu_settings all, one;
    unsigned count;
    if (!is_id(id))
        return vgpu_fail(error, VGPU_INVALID,
                         "\"%.40s\" is no session's ID; take a whole one, such as 12-9f3a, from "
                         "`vgpu smi`",
                         id);
    VGPU_TRY(vgpu_settings_load(&all, error));
    VGPU_TRY(vgpu_settings_count_hosts(&all, &count, error));
    vgpu_explain(error, "your tenant has no session %s; `vgpu smi` lists them", id);
    for (unsigned i = 0; i < count; i++) {
        bool is_found = false;
        vgpu_settings_for_host(&all, i, &one);
        vgpu_status status = kill_on(&one, id, &is_found, error);
        if (is_found)
            return status;
    }
    return VGPU_NOT_FOUND;
}

static int run(const struct vgpu_arguments *arguments)
{
    struct vgpu_error error;
    if (kill_anywhere(arguments->operands[0], &error) != VGPU_OK)
        return report_failure(&error);
    printf("Ended session %s.\n", arguments->operands[0]);
    return EXIT_SUCCESS;
}

const struct verb verb_kill = {
    .name = "kill",
    .usage = " ID",
    .summary = "End one of your tenant's sessions, and free all that it holds",
    .details =
        "`vgpu smi` shows the IDs. The program's CUDA calls fail from then on, and it is told who\n"
        "ended its session. The host logs that too.\n\n"
        "Example:\n"
        "  vgpu kill 12-9f3a\n",
    .syntax.operands[0] = "ID",
    .run = run,
};
