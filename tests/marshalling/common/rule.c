#include "tests/marshalling/common/rule.h"

#include <stdio.h>
#include <string.h>

#include "tests/marshalling/common/tape.h"

/* fnmatch takes no list, and would be most of the test's time. */
static bool matches_first(const char *pattern, const char *text)
{
    for (; *pattern != '*'; pattern++, text++) {
        if (!*pattern || *pattern == ' ')
            return !*text;
        if (*pattern != *text)
            return false;
    }
    while (!matches_first(pattern + 1, text)) {
        if (!*text++)
            return false;
    }
    return true;
}

bool matches(const char *patterns, const char *text)
{
    while (!matches_first(patterns, text)) {
        patterns = strchr(patterns, ' ');
        if (!patterns++)
            return false;
    }
    return true;
}

void rules_init(struct rules *rules, const struct form *form)
{
    char old[NAME_BYTES], tls[NAME_BYTES];
    snprintf(tls, sizeof tls, "tls:%s", form->function);
    snprintf(old, sizeof old, "old:%s", form->function);
    rules->count = 0;
    for (const struct rule *rule = RULES; rule < RULES + RULE_COUNT; rule++) {
        if (!matches(rule->functions, form->function) &&
            !(form->is_old && matches(rule->functions, old)) &&
            !(tape->is_over_tls && matches(rule->functions, tls)))
            continue;
        if (rules->count == sizeof rules->at / sizeof *rules->at)
            give_up("%s has too many rules", form->function);
        rules->at[rules->count++] = rule;
    }
}

const struct rule *rules_find(const struct rules *rules, enum verb verb, const char *path,
                              const char *member)
{
    for (size_t i = 0; i < rules->count; i++) {
        const struct rule *rule = rules->at[i];
        if (rule->verb == verb &&
            (matches(rule->paths, path) || (member && matches(rule->paths, member))))
            return rule;
    }
    return NULL;
}

bool rule_lists(const struct rule *rule, uint64_t value)
{
    for (size_t i = 0; i < rule->value_count; i++) {
        if ((uint64_t)rule->values[i] == value)
            return true;
    }
    return false;
}
