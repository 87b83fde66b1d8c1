/* vgpu runs programs on the stub, and looks after the client's settings. It is a convenience:
 * programs need only the stub on their library path, and VGPU_HOST and VGPU_CREDENTIALS. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/log.h"
#include "codec/base/rlimit.h"
#include "stub/cli/verbs.h"

static const struct verb *const VERBS[] = {&verb_run, &verb_login, &verb_info, &verb_hosts,
                                           &verb_smi, &verb_kill,  &verb_ping, &verb_sidecar};

int report_failure(const struct vgpu_error *error)
{
    fflush(stdout);
    vgpu_log(VGPU_LOG_ERROR, "%s", error->text);
    return EXIT_FAILURE;
}

static void print_help(FILE *out)
{
    fputs("Usage: vgpu COMMAND [ARGUMENT]...\n\nRuns CUDA programs on a vgpu host's GPUs.\n\n",
          out);
    for (size_t i = 0; i < VGPU_COUNT(VERBS); i++)
        fprintf(out, "  %-9s%s\n", VERBS[i]->name, VERBS[i]->summary);
    fputs("\n`vgpu COMMAND --help` tells more, and `vgpu --version` shows the release.\n", out);
}

static bool is_help(const char *word)
{
    return word && (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0);
}

static int run(const struct verb *verb, char **words)
{
    struct vgpu_arguments arguments;
    struct vgpu_error error;
    if (vgpu_arguments_parse(&arguments, &verb->syntax, words, &error) == VGPU_OK)
        return verb->run(&arguments);
    vgpu_log(VGPU_LOG_ERROR, "%s; use `vgpu %s%s`", error.text, verb->name, verb->usage);
    return EXIT_USAGE;
}

int main(int count, char **words)
{
    vgpu_catch_file_size_signal();
    if (count < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    for (size_t i = 0; i < VGPU_COUNT(VERBS); i++) {
        const struct verb *verb = VERBS[i];
        if (strcmp(words[1], verb->name) != 0)
            continue;
        if (!is_help(words[2]))
            return run(verb, words + 1);
        printf("Usage: vgpu %s%s\n\n%s.\n\n%s", verb->name, verb->usage, verb->summary,
               verb->details);
        return EXIT_SUCCESS;
    }
    if (strcmp(words[1], "--version") == 0) {
        puts("vgpu " VGPU_VERSION);
    } else if (is_help(words[1]) || strcmp(words[1], "help") == 0) {
        print_help(stdout);
    } else {
        vgpu_log(VGPU_LOG_ERROR, "there is no command \"%s\"; see `vgpu --help`", words[1]);
        return EXIT_USAGE;
    }
    return EXIT_SUCCESS;
}
