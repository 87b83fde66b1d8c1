#include "host/cli/command.h"

#include <getopt.h>
#include <string.h>

#include "codec/base/text.h"
#include "host/daemon/config/tenant_config.h"

enum {
    FIRST_CODE = 256, /* above the characters that getopt returns */
    HELP_COLUMN = 32,
};

size_t command_list_options(const struct command *command, struct option_row rows[OPTIONS_MAX])
{
    size_t count = 0;
    for (const struct option_row *row = command->options; row->flag; row++)
        rows[count++] = *row;
    for (size_t i = 0; command->takes_settings && i < VGPU_HOST_SETTING_COUNT; i++) {
        const struct vgpu_host_setting *setting = &vgpu_host_settings[i];
        rows[count++] = (struct option_row){setting->flag, setting->argument, setting->help, false};
    }
    for (size_t i = 0; command->takes_limits && i < VGPU_TENANT_SETTING_COUNT; i++) {
        const struct vgpu_tenant_setting *setting = &vgpu_tenant_settings[i];
        if (setting->flag)
            rows[count++] =
                (struct option_row){setting->flag, setting->argument, setting->help, false};
    }
    return count;
}

static vgpu_status take_option(struct arguments *arguments, const struct option_row *row,
                               struct vgpu_error *error)
{
    if (row->argument && !*optarg)
        return vgpu_fail(error, VGPU_INVALID, "--%s needs a value", row->flag);
    if (arguments->count == GIVEN_MAX)
        return vgpu_fail(error, VGPU_INVALID, "there are more than %d flags", GIVEN_MAX);
    arguments->given[arguments->count].flag = row->flag;
    arguments->given[arguments->count++].value = row->argument ? optarg : "";
    return VGPU_OK;
}

static vgpu_status take_operand(struct arguments *arguments, const struct command *command,
                                const char *word, struct vgpu_error *error)
{
    if (!command->operand || arguments->operand)
        return vgpu_fail(error, VGPU_INVALID, "\"%s\" is not expected here", word);
    arguments->operand = word;
    return VGPU_OK;
}

static vgpu_status check_complete(const struct arguments *arguments, const struct command *command,
                                  struct vgpu_error *error)
{
    if (command->operand && !command->operand_is_optional && !arguments->operand)
        return vgpu_fail(error, VGPU_INVALID, "%s is missing", command->operand);
    for (const struct option_row *row = command->options; row->flag; row++) {
        if (row->required && !arguments_get(arguments, row->flag))
            return vgpu_fail(error, VGPU_INVALID, "--%s %s is missing", row->flag, row->argument);
    }
    const char *const *pair = command->one_of;
    if (pair[0] && !arguments_get(arguments, pair[0]) == !arguments_get(arguments, pair[1]))
        return vgpu_fail(error, VGPU_INVALID, "give either --%s or --%s", pair[0], pair[1]);
    return VGPU_OK;
}

vgpu_status arguments_parse(struct arguments *arguments, const struct command *command, int count,
                            char **words, struct vgpu_error *error)
{
    struct option_row rows[OPTIONS_MAX];
    struct option options[OPTIONS_MAX + 1] = {0};
    size_t known = command_list_options(command, rows);
    for (size_t i = 0; i < known; i++)
        options[i] =
            (struct option){rows[i].flag, rows[i].argument != NULL, NULL, FIRST_CODE + (int)i};
    *arguments = (struct arguments){0};
    char **line = words - 1; /* getopt skips a first word */
    for (int code, at = 1; (code = getopt_long(count + 1, line, "-:", options, NULL)) != -1;
         at = optind) {
        if (code >= FIRST_CODE)
            VGPU_TRY(take_option(arguments, &rows[code - FIRST_CODE], error));
        else if (code == 1)
            VGPU_TRY(take_operand(arguments, command, optarg, error));
        else if (code == ':')
            return vgpu_fail(error, VGPU_INVALID, "%s needs a value", line[at]);
        else
            return vgpu_fail(error, VGPU_INVALID, "there is no flag %s", line[at]);
    }
    for (int i = optind; i <= count; i++)
        VGPU_TRY(take_operand(arguments, command, line[i], error));
    return check_complete(arguments, command, error);
}

const char *arguments_get(const struct arguments *arguments, const char *flag)
{
    for (size_t i = arguments->count; i-- > 0;) {
        if (strcmp(arguments->given[i].flag, flag) == 0)
            return arguments->given[i].value;
    }
    return NULL;
}

vgpu_status arguments_override(const struct arguments *arguments, struct vgpu_host_config *config,
                               struct vgpu_error *error)
{
    for (size_t i = 0; i < VGPU_HOST_SETTING_COUNT; i++) {
        const char *value = arguments_get(arguments, vgpu_host_settings[i].flag);
        if (value)
            VGPU_TRY(vgpu_host_config_override(config, &vgpu_host_settings[i], value, error));
    }
    return VGPU_OK;
}

void command_print_help(const struct command *command)
{
    struct option_row rows[OPTIONS_MAX];
    size_t count = command_list_options(command, rows);
    printf("Usage: vgpu-host %s", command->name);
    if (command->operand)
        printf(command->operand_is_optional ? " [%s]" : " %s", command->operand);
    for (size_t i = 0; i < count; i++) {
        if (rows[i].required)
            printf(" --%s %s", rows[i].flag, rows[i].argument);
    }
    printf(" [FLAG]...\n\n%s.\n\n", command->summary);
    for (size_t i = 0; i < count; i++) {
        int width = printf("  --%s %s", rows[i].flag, rows[i].argument ? rows[i].argument : "");
        printf("%*s%s\n", HELP_COLUMN - width, "", rows[i].help);
    }
    printf("\nExample:\n  %s\n", command->example);
}

vgpu_status arguments_check_unit(const struct arguments *arguments, const char *flag,
                                 struct vgpu_error *error)
{
    const char *value = arguments_get(arguments, flag);
    unsigned number;
    if (!value || !vgpu_text_number(value, 1, 48, &number))
        return VGPU_OK;
    return vgpu_fail(error, VGPU_INVALID, "--%s %u has no unit; write %us, %umin or %uh", flag,
                     number, number, number, number);
}
