/* Completion for bash, from the tables that drive the program. */
#include <string.h>

#include "host/cli/command.h"

static const char HEAD[] =
    "# shellcheck shell=bash\n"
    "_vgpu_host() {\n"
    "    local word=${COMP_WORDS[COMP_CWORD]} last=${COMP_WORDS[COMP_CWORD - 1]}\n"
    "    local verb=${COMP_WORDS[1]} place=$COMP_CWORD choices='' folder='' file i\n"
    "    if [[ $verb == tenant ]] && ((place > 2)); then\n"
    "        verb+=\" ${COMP_WORDS[2]}\"\n"
    "    fi\n"
    "    ((place > 1)) || verb=''\n"
    "    case $verb in\n";

/* A flag that takes a value gets its choices, or else bash's own completion of paths. */
static const char TAIL[] =
    "    esac\n"
    "    for ((i = 1; i < place - 1; i++)); do\n"
    "        [[ ${COMP_WORDS[i]} == --dir ]] && folder=${COMP_WORDS[i + 1]}\n"
    "    done\n"
    "    mapfile -t COMPREPLY < <(compgen -W \"$choices\" -- \"$word\")\n"
    "    if [[ $last == --tenant || ($verb == 'tenant '[sr]* && $last != --*) ]]; then\n"
    "        for file in \"$folder/tenants/$word\"*.conf; do\n"
    "            file=${file##*/}\n"
    "            [[ $file =~ ^[[:alnum:]._@-]+$ ]] && COMPREPLY+=(\"${file%.conf}\")\n"
    "        done\n"
    "    fi\n"
    "    return 0\n"
    "}\n"
    "complete -o default -F _vgpu_host vgpu-host\n";

/* The choices in an argument's name are its words in lower case, as in `nvidia|soft|PATH`. */
static void print_choices(const char *argument)
{
    for (size_t size; *argument; argument += size + (argument[size] == '|')) {
        size = strcspn(argument, "|");
        if (*argument >= 'a')
            printf("%.*s ", (int)size, argument);
    }
}

static void print_case(const struct command *command)
{
    const struct vgpu_setting *flags[VGPU_FLAG_MAX];
    size_t count = vgpu_syntax_list_flags(&command->syntax, flags);
    printf("    '%s')\n        case $last in\n", command->name);
    for (size_t i = 0; i < count; i++) {
        if (!flags[i]->argument)
            continue;
        printf("        --%s) choices='", flags[i]->flag);
        print_choices(flags[i]->argument);
        puts("' ;;");
    }
    printf("        *) choices='--help");
    for (size_t i = 0; i < count; i++)
        printf(" --%s", flags[i]->flag);
    puts("' ;;\n        esac\n        ;;");
}

/* The first words of the commands, or the second words of those that have two. */
static void print_verbs(bool seconds)
{
    printf("    '%s') choices='%s", seconds ? "tenant" : "",
           seconds ? "" : "tenant --help --version");
    for (const struct command *const *command = commands; *command; command++) {
        const char *space = strchr((*command)->name, ' ');
        if (seconds == (space != NULL))
            printf(" %s", space ? space + 1 : (*command)->name);
    }
    puts("' ;;");
}

static vgpu_status run(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    (void)arguments, (void)error;
    fputs(HEAD, stdout);
    print_verbs(false);
    print_verbs(true);
    for (const struct command *const *command = commands; *command; command++)
        print_case(*command);
    fputs(TAIL, stdout);
    return VGPU_OK;
}

const struct command command_completion = {
    .name = "completion",
    .summary = "Print the script that lets bash complete these commands",
    .example = "source <(vgpu-host completion)",
    .run = run,
};
