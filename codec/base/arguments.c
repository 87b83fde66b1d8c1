#include "codec/base/arguments.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

/* What getopt_long returns. */
enum {
    CODE_OPERAND = 1,
    CODE_NO_VALUE = ':',
    CODE_FIRST_FLAG = 256,
};

size_t vgpu_syntax_list_flags(const struct vgpu_syntax *syntax,
                              const struct vgpu_setting *flags[VGPU_FLAG_MAX])
{
    const struct vgpu_setting *const tables[] = {syntax->flags, syntax->settings};
    size_t count = 0;
    for (size_t i = 0; i < VGPU_COUNT(tables); i++) {
        if (!tables[i])
            continue;
        VGPU_SETTINGS_FOREACH (setting, tables[i]) {
            if (setting->flag && count < VGPU_FLAG_MAX)
                flags[count++] = setting;
        }
    }
    return count;
}

/* `value` is null if the command line ended without one. */
static vgpu_status take_flag(struct vgpu_arguments *arguments, const struct vgpu_setting *flag,
                             const char *value, struct vgpu_error *error)
{
    if (!flag->argument)
        value = "";
    else if (value && !*value && flag->may_be_empty)
        return VGPU_OK;
    else if (!value || !*value)
        return vgpu_fail(error, VGPU_INVALID, "--%s needs a value%s%s", flag->flag,
                         flag->type ? "; " : "", flag->type ? flag->type->remedy : "");
    if (arguments->count == VGPU_GIVEN_MAX)
        return vgpu_fail(error, VGPU_INVALID, "there are more than %d flags", VGPU_GIVEN_MAX);
    arguments->given[arguments->count].flag = flag->flag;
    arguments->given[arguments->count++].value = value;
    return VGPU_OK;
}

static vgpu_status take_operand(struct vgpu_arguments *arguments, const struct vgpu_syntax *syntax,
                                const char *word, struct vgpu_error *error)
{
    for (size_t i = 0; i < VGPU_OPERAND_MAX; i++) {
        if (syntax->operands[i] && !arguments->operands[i]) {
            arguments->operands[i] = word;
            return VGPU_OK;
        }
    }
    return vgpu_fail(error, VGPU_INVALID, "\"%.200s\" is not expected here", word);
}

static bool is_spelled_out(const char *word, const struct vgpu_setting *flag)
{
    return strcspn(word, "=") == strlen("--") + strlen(flag->flag);
}

/* Leaves `optind` at the first word that it has not taken. */
static vgpu_status take_flags(struct vgpu_arguments *arguments, const struct vgpu_syntax *syntax,
                              char **words, struct vgpu_error *error)
{
    const struct vgpu_setting *flags[VGPU_FLAG_MAX];
    struct option options[VGPU_FLAG_MAX + 1] = {0};
    for (size_t i = 0, known = vgpu_syntax_list_flags(syntax, flags); i < known; i++)
        options[i] = (struct option){flags[i]->flag, flags[i]->argument != NULL, NULL,
                                     CODE_FIRST_FLAG + (int)i};
    int count = 0;
    while (words[count])
        count++;
    const char *mode = syntax->takes_command ? "+:" : "-:";
    optind = 0;
    for (int code, at = 1; (code = getopt_long(count, words, mode, options, NULL)) != -1;
         at = optind) {
        int index = (code == CODE_NO_VALUE ? optopt : code) - CODE_FIRST_FLAG;
        if (code == CODE_OPERAND)
            VGPU_TRY(take_operand(arguments, syntax, optarg, error));
        else if (index >= 0 && (syntax->takes_prefixes || is_spelled_out(words[at], flags[index])))
            VGPU_TRY(
                take_flag(arguments, flags[index], code == CODE_NO_VALUE ? NULL : optarg, error));
        else
            return vgpu_fail(error, VGPU_INVALID, "there is no flag %.200s", words[at]);
    }
    return VGPU_OK;
}

static vgpu_status check_complete(const struct vgpu_arguments *arguments,
                                  const struct vgpu_syntax *syntax, struct vgpu_error *error)
{
    for (size_t i = 0; i < VGPU_OPERAND_MAX && !syntax->operands_are_optional; i++) {
        if (syntax->operands[i] && !arguments->operands[i])
            return vgpu_fail(error, VGPU_INVALID, "%s is missing", syntax->operands[i]);
    }
    if (syntax->takes_command && !*arguments->command)
        return vgpu_fail(error, VGPU_INVALID, "the command is missing");
    const struct vgpu_setting *flags[VGPU_FLAG_MAX];
    for (size_t i = 0, count = vgpu_syntax_list_flags(syntax, flags); i < count; i++) {
        if (flags[i]->is_required && !vgpu_arguments_get(arguments, flags[i]->flag))
            return vgpu_fail(error, VGPU_INVALID, "--%s %s is missing", flags[i]->flag,
                             flags[i]->argument);
    }
    const char *const *pair = syntax->one_of;
    if (pair[0] &&
        !vgpu_arguments_get(arguments, pair[0]) == !vgpu_arguments_get(arguments, pair[1]))
        return vgpu_fail(error, VGPU_INVALID, "give either --%s or --%s", pair[0], pair[1]);
    return VGPU_OK;
}

vgpu_status vgpu_arguments_parse(struct vgpu_arguments *arguments, const struct vgpu_syntax *syntax,
                                 char **words, struct vgpu_error *error)
{
    *arguments = (struct vgpu_arguments){0};
    VGPU_TRY(take_flags(arguments, syntax, words, error));
    arguments->command = words + optind;
    for (; !syntax->takes_command && *arguments->command; arguments->command++)
        VGPU_TRY(take_operand(arguments, syntax, *arguments->command, error));
    return check_complete(arguments, syntax, error);
}

const char *vgpu_arguments_get(const struct vgpu_arguments *arguments, const char *flag)
{
    for (size_t i = arguments->count; i-- > 0;) {
        if (strcmp(arguments->given[i].flag, flag) == 0)
            return arguments->given[i].value;
    }
    return NULL;
}

vgpu_status vgpu_arguments_load(const struct vgpu_arguments *arguments,
                                const struct vgpu_setting_loader *loader, struct vgpu_error *error)
{
    VGPU_SETTINGS_FOREACH (setting, loader->table) {
        const char *value = setting->flag ? vgpu_arguments_get(arguments, setting->flag) : NULL;
        if (!value)
            continue;
        char name[64];
        snprintf(name, sizeof name, "--%s", setting->flag);
        VGPU_TRY(vgpu_setting_load(loader, setting, name, value, error));
    }
    return VGPU_OK;
}
