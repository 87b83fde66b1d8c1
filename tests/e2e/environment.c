/* What frameworks need of their environment: every way of starting a program gives what
 * docs/client.md lists, and nothing else. */
#include <stdlib.h>

#include "tests/e2e/harness/process.h"

SANDBOXED_SUITE(environment);

static const char *libraries(void)
{
    return keep(realpath(built("lib/vgpu"), NULL), free);
}

/* The table's rows as lines of NAME=VALUE. A value is the text in backquotes. */
static const char *documented(const char *folder)
{
    const char *rows = "", *page = read_text(VGPU_SOURCE_DIR "/docs/client.md");
    const char *at = strstr(page, "## What frameworks need"), *end = strstr(at, "\n## ");
    while ((at = strstr(at + 1, "\n| `")) && at < end) {
        char name[64], value[128];
        cr_assert_eq(sscanf(at, "\n| `%63[^`]` |%*[^`]`%127[^`]", name, value), 2, "%.80s", at);
        bool is_path = strncmp(value, "LIB", 3) == 0;
        const char *whole = is_path ? text("%s%s", folder, value + 3) : value;
        if (strcmp(name, "NCCL_TOPO_FILE") == 0 && strcmp(folder, libraries()) == 0)
            continue; /* `vgpu run` has no host here; topology.c gives it one */
        cr_assert(!is_path || exists(whole), "%s is missing", whole);
        rows = text("%s%s=%s\n", rows, name, whole);
    }
    cr_assert_str_not_empty(rows);
    return rows;
}

/* `way` is the words that start a command. It gets an environment of only `own`. */
static const char *environment_under(const char *const *way, const char *const *own)
{
    const char *const *print = WORDS("/usr/bin/env", "-u", "LD_LIBRARY_PATH", "-u", "LD_PRELOAD");
    const char *const *start = join_words(join_words(WORDS("env", "-i"), own), way);
    struct process *printed = assert_succeeds(run(join_words(start, print), NULL));
    cr_assert_str_empty(printed->err);
    return printed->out;
}

static void assert_applies_the_table(const char *const *way, const char *folder)
{
    cr_assert_str_eq(environment_under(way, NULL), documented(folder));
    const char *twice =
        environment_under(join_words(way, join_words(WORDS("/usr/bin/env"), way)),
                          WORDS("PYTHONPATH=/mine", "TRITON_LIBCUDA_PATH=", "NCCL_NET=Socket"));
    ASSERT_CONTAINS(twice, "NCCL_NET=vgpu\n");
    ASSERT_CONTAINS(twice, text("PYTHONPATH=/mine:%s/python.zip\n", folder));
    ASSERT_CONTAINS(twice, "TRITON_LIBCUDA_PATH=\n");
    ASSERT_CONTAINS(environment_under(way, WORDS("PYTHONPATH=")),
                    text("PYTHONPATH=%s/python.zip\n", folder));
}

Test(environment, run_applies_the_table)
{
    assert_applies_the_table(WORDS(built("bin/vgpu"), "run", "--"), libraries());
}

Test(environment, what_the_sidecar_preloads_applies_the_table)
{
    if (IS_SANITIZED)
        SKIP("a sanitized library can't be preloaded into the system's programs");
    process_start(WORDS(built("bin/vgpu"), "sidecar", "--socket", scratch("socket"), "--copy-stub",
                        scratch("lib")),
                  WORDS("VGPU_HOST=unix:absent", "VGPU_CREDENTIALS=absent"));
    ASSERT_EVENTUALLY(exists(scratch("lib/ld.so.preload")));
    char *list = keep(strdup(read_text(scratch("lib/ld.so.preload"))), free);
    for (char *end; (end = strchr(list, '\n'));)
        *end = ' ';
    assert_applies_the_table(WORDS(text("LD_PRELOAD=%s", list)),
                             keep(realpath(scratch("lib"), NULL), free));
    cr_assert_str_eq(read_text(VGPU_SOURCE_DIR "/deploy/cdi/ld.so.preload"),
                     "/usr/lib/vgpu/libvgpu-trampoline.so\n/usr/lib/vgpu/libvgpu-environment.so\n");
}
