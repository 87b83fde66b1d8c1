/* vgpu-host shares a machine's GPUs. `serve` is one daemon that authenticates clients and starts a
 * worker process for each session. Only workers load the driver, and a session's calls go straight
 * to its worker. The other commands prepare the daemon's folder, or ask it over its admin socket.
 */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/log.h"
#include "codec/base/rlimit.h"
#include "host/cli/command.h"
#include "host/daemon/handover.h"

const struct command *const commands[] = {
    &command_init,          &command_tenant_add,    &command_tenant_list, &command_tenant_set,
    &command_tenant_revoke, &command_tenant_remove, &command_probe,       &command_serve,
    &command_status,        &command_sessions,      &command_top,         &command_kill,
    &command_park,          &command_usage,         &command_drain,       &command_undrain,
    &command_upgrade,       &command_manual,        &command_completion,  NULL,
};

static void print_help(FILE *out)
{
    fputs("Usage: vgpu-host COMMAND [FLAG]...\n\nShares this machine's GPUs with vgpu clients.\n\n",
          out);
    for (size_t i = 0; commands[i]; i++)
        fprintf(out, "  %-15s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\n`vgpu-host COMMAND --help` lists its flags, and `vgpu-host --version` the release.\n",
          out);
}

/* How many of `words` spell `name`; 0 if they don't. */
static int match(const char *name, char **words)
{
    for (int used = 0; words[used]; used++) {
        size_t size = strcspn(name, " ");
        if (strlen(words[used]) != size || strncmp(words[used], name, size) != 0)
            break;
        if (!name[size])
            return used + 1;
        name += size + 1;
    }
    return 0;
}

static bool asks_for_help(char **words)
{
    for (; *words; words++) {
        if (strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0)
            return true;
    }
    return false;
}

static const struct vgpu_arguments *with_defaults(struct vgpu_arguments *arguments,
                                                  const struct command *command)
{
    for (const struct vgpu_setting *flag = command->syntax.flags; flag && flag->flag; flag++) {
        if (!flag->variable || vgpu_arguments_get(arguments, flag->flag) ||
            arguments->count == VGPU_GIVEN_MAX)
            continue;
        const char *value = vgpu_environment_get(flag->variable);
        arguments->given[arguments->count].flag = flag->flag;
        arguments->given[arguments->count++].value = value ? value : flag->fallback;
    }
    return arguments;
}

/* `words` start with the last word of the command's name. */
static int run(const struct command *command, char **words)
{
    struct vgpu_syntax syntax = command->syntax;
    syntax.takes_prefixes = true;
    struct vgpu_arguments arguments;
    struct vgpu_error error;
    if (asks_for_help(words)) {
        command_print_help(command);
    } else if (vgpu_arguments_parse(&arguments, &syntax, words, &error) != VGPU_OK) {
        vgpu_handover_fail(&error);
        vgpu_log(VGPU_LOG_ERROR, "%s; see `vgpu-host %s --help`", error.text, command->name);
        return EXIT_USAGE;
    } else if (command->run(with_defaults(&arguments, command), &error) != VGPU_OK) {
        vgpu_handover_fail(&error);
        vgpu_log(VGPU_LOG_ERROR, "%s", error.text);
        return EXIT_FAILURE;
    }
    if (fflush(stdout) == 0)
        return EXIT_SUCCESS;
    vgpu_log(VGPU_LOG_ERROR, "cannot write the output: %s", vgpu_cause_of(errno, NULL).text);
    return EXIT_FAILURE;
}

int main(int count, char **words)
{
    vgpu_log_set_name("vgpu-host");
    vgpu_handover_init(words);
    /* If it was inherited as ignored, workers' exit statuses would be lost. */
    signal(SIGCHLD, SIG_DFL);
    vgpu_catch_file_size_signal();
    if (count < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    for (size_t i = 0; commands[i]; i++) {
        int used = match(commands[i]->name, words + 1);
        if (used)
            return run(commands[i], words + used);
    }
    if (strcmp(words[1], "--version") == 0) {
        puts("vgpu-host " VGPU_VERSION);
    } else if (asks_for_help(words + 1) || strcmp(words[1], "help") == 0) {
        print_help(stdout);
    } else {
        bool two = count > 2 && strcmp(words[1], "tenant") == 0;
        vgpu_log(VGPU_LOG_ERROR, "there is no command \"%s%s%s\"; see `vgpu-host --help`", words[1],
                 two ? " " : "", two ? words[2] : "");
        return EXIT_USAGE;
    }
    return EXIT_SUCCESS;
}
