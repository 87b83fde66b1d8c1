#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stub/cli/fleet.h"
#include "stub/cli/verbs.h"
#include "stub/client/session_query.h"

static bool is_id(const char *text)
{
    int length = 0;
    sscanf(text, "%*20[0-9]-%*4[0-9a-f]%n", &length);
    return length && !text[length];
}

struct search {
    const char *id;
    bool has_killed;
    struct vgpu_error *error;
};

/* A host that is down does not keep it from trying the others. */
static bool kill_on(const struct vgpu_settings *host, const char *address, void *argument)
{
    struct search *search = argument;
    Vgpu__SessionQuery query = VGPU__SESSION_QUERY__INIT;
    query.kill = (char *)search->id;
    Vgpu__Capacity *answer;
    if (vgpu_session_query_ask(host, address, &query, &answer, search->error) != VGPU_OK)
        return true;
    const Vgpu__SessionList *list = answer->session_list;
    bool is_found = list->has_killed || *list->denial;
    search->has_killed = list->has_killed;
    if (*list->denial)
        vgpu_explain(search->error, "%s", list->denial);
    vgpu__capacity__free_unpacked(answer, NULL);
    return !is_found;
}

static vgpu_status kill_anywhere(const char *id, struct vgpu_error *error)
{
    if (!is_id(id))
        return vgpu_fail(error, VGPU_INVALID,
                         "\"%.40s\" is no session's ID; take a whole one, such as 12-9f3a, from "
                         "`vgpu smi`",
                         id);
    struct search search = {.id = id, .error = error};
    vgpu_explain(error, "your tenant has no session %s; `vgpu smi` lists them", id);
    VGPU_TRY(fleet_visit(kill_on, &search, error));
    return search.has_killed ? VGPU_OK : VGPU_NOT_FOUND;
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
