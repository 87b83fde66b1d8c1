#include "host/cli/command.h"

#include "codec/base/text.h"

enum {
    HELP_COLUMN = 32
};

void command_print_help(const struct command *command)
{
    const struct vgpu_setting *flags[VGPU_FLAG_MAX];
    size_t count = vgpu_syntax_list_flags(&command->syntax, flags);
    printf("Usage: vgpu-host %s", command->name);
    if (command->syntax.operands[0])
        printf(command->syntax.operands_are_optional ? " [%s]" : " %s",
               command->syntax.operands[0]);
    for (size_t i = 0; i < count; i++) {
        if (flags[i]->is_required)
            printf(" --%s %s", flags[i]->flag, flags[i]->argument);
    }
    printf(" [FLAG]...\n\n%s.\n\n", command->summary);
    for (size_t i = 0; i < count; i++) {
        int width =
            printf("  --%s %s", flags[i]->flag, flags[i]->argument ? flags[i]->argument : "");
        printf("%*s%s\n", HELP_COLUMN - width, "", flags[i]->help);
    }
    printf("\nExample:\n  %s\n", command->example);
}

vgpu_status arguments_check_unit(const struct vgpu_arguments *arguments, const char *flag,
                                 struct vgpu_error *error)
{
    const char *value = vgpu_arguments_get(arguments, flag);
    unsigned number;
    if (!value || !vgpu_text_number(value, 1, 48, &number))
        return VGPU_OK;
    return vgpu_fail(error, VGPU_INVALID, "--%s %u has no unit; write %us, %umin or %uh", flag,
                     number, number, number, number);
}
