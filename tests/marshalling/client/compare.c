/* Holds the client's facts against the driver's. A fact that one side lacks counts as zero there,
 * as an older form's missing parameters are. */
#include <inttypes.h>
#include <string.h>

#include "tests/marshalling/client/check.h"

static const char *client_path(const struct rules *rules, const char *path,
                               char room[2 * NAME_BYTES])
{
    const struct rule *rule = rules_find(rules, FROM, path, NULL);
    if (!rule || !strchr(rule->text, '*'))
        return rule ? rule->text : path;
    stpcpy(stpcpy(room, rule->text) - 1, path + strcspn(rule->paths, "*"));
    return room;
}

static bool differs(const struct comparison *comparison, const char *path, uint64_t client,
                    uint64_t driver)
{
    if (client == driver)
        return false;
    if (comparison->phase == IN)
        fail(comparison->form->symbol, "%s was %#" PRIx64 ", and arrived as %#" PRIx64, path,
             client, driver);
    else
        fail(comparison->form->symbol,
             "%s was %#" PRIx64 " from the driver, and came back as %#" PRIx64, path, driver,
             client);
    return true;
}

static bool learn(struct comparison *comparison, const struct fact *own, const struct fact *theirs)
{
    struct handle handle = {.client = own->value, .driver = theirs->value};
    if (comparison->phase == IN || !rules_find(comparison->rules, NEW, theirs->path, NULL)) {
        fail(comparison->form->symbol, "%s is %#" PRIx64 ", which is no %s that was ever given",
             own->path, own->value, own->new_handle);
        return false;
    }
    strncpy(handle.type, own->new_handle, sizeof handle.type - 1);
    memcpy(handle.bytes, own->bytes, own->size);
    handle_learn(&handle);
    if (!comparison->made.client)
        comparison->made = handle;
    return true;
}

static bool compare_one(struct comparison *comparison, const struct fact *own,
                        const struct fact *theirs)
{
    if (own && own->new_handle)
        return learn(comparison, own, theirs);
    /* The program did not ask for this output. */
    if (!own && comparison->phase == OUT)
        return true;
    const struct rule *rule =
        own ? NULL : rules_find(comparison->rules, CONSTANT, theirs->path, NULL);
    uint64_t client = own ? own->value : rule ? (uint64_t)rule->values[0] : 0;
    uint64_t driver = theirs->value;
    if (theirs->is_stream && !client)
        client = comparison->default_stream;
    /* An old form's 32 bits hold as much as they can. */
    if (own && comparison->phase == OUT && own->size < theirs->size && driver > UINT32_MAX)
        driver = UINT32_MAX;
    if (own && !comparison->made.client && rules_find(comparison->rules, NEW, theirs->path, NULL) &&
        comparison->phase == OUT)
        comparison->made = (struct handle){.client = client, .driver = driver};
    return !differs(comparison, theirs->path, client, driver);
}

bool compare(struct comparison *comparison, const struct facts *client, const struct facts *driver)
{
    bool same = true, was_met[FACT_MAX] = {0};
    for (const struct fact *theirs = driver->at; theirs < driver->at + driver->count; theirs++) {
        char room[2 * NAME_BYTES];
        const struct fact *own =
            facts_find(client, client_path(comparison->rules, theirs->path, room));
        const struct fact *namesake = facts_find(client, theirs->path);
        own = own ? own : namesake;
        if (own)
            was_met[own - client->at] = true;
        if (namesake)
            was_met[namesake - client->at] = true;
        if (!rules_find(comparison->rules, UNCHECKED, theirs->path, NULL))
            same &= compare_one(comparison, own, theirs);
    }
    for (size_t i = 0; i < client->count; i++) {
        const struct fact *own = &client->at[i];
        if (!was_met[i] && own->value &&
            !rules_find(comparison->rules, UNCHECKED, own->path, NULL)) {
            fail(comparison->form->symbol, "the driver has nothing for %s", own->path);
            same = false;
        }
    }
    return same;
}
