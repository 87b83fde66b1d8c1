/* As each GPU that the software device can stand for, programs get what that GPU has, and are
 * refused what it lacks. */
#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(models);

static void assert_outcome(struct process *process, bool has_clusters)
{
    const char *out = assert_passes(process)->out;
    cr_assert_eq(strstr(out, "SKIPPED: the device lacks") == NULL, has_clusters, "it said:\n%s",
                 out);
}

static void check(const char *model, bool has_clusters)
{
    const char *const *device = WORDS(text("VGPU_SOFT_MODEL=%s", model));
    const char *const *direct =
        WORDS(device[0], text("LD_LIBRARY_PATH=%s", built("lib/vgpu/soft")));
    struct host *host = host_start(device);
    for (const char *const *name = WORDS("clusters", "tensor_maps"); *name; name++) {
        const char *const *words = WORDS(cuda_program(*name));
        assert_outcome(process_start(words, direct), has_clusters);
        for (const char *const *transport = tested_transports(); *transport; transport++)
            assert_outcome(client_start(host, words, WORDS(text("VGPU_TRANSPORT=%s", *transport))),
                           has_clusters);
    }
    host_stop(host);
}

#define MODEL(name, setting, has_clusters)                                                         \
    Test(models, clusters_and_tensor_maps_as_##name)                                               \
    {                                                                                              \
        check(setting, has_clusters);                                                              \
    }
MODEL(none, "", false)
MODEL(t4, "t4", false)
MODEL(a100, "a100", false)
MODEL(l4, "l4", false)
MODEL(h100, "h100", true)
MODEL(b200, "b200", true)

Test(models, a_cluster_is_tried_once_for_every_grid_that_it_divides)
{
    struct host *host = host_start(WORDS("VGPU_SOFT_MODEL=h100"));
    const char *path = scratch("stats.json");
    assert_passes(client_start(host, WORDS(cuda_program("clusters"), "any_multiple_is_a_grid"),
                               WORDS(text("VGPU_STATS=%s", path))));
    const json_t *functions = json_object_get(parse_json(read_text(path)), "functions");
    cr_assert_eq(json_number(json_object_get(functions, "cuLaunchKernelEx"), "round_trips"), 1);
    cr_assert_leq(json_number(json_object_get(functions, "cuFuncSetAttribute"), "round_trips"), 2);
    host_stop(host);
}

static struct process *outline(const struct host *host, const char *arch)
{
    const char *cubin = built(text("tests/e2e/outlines_%s.cubin", arch));
    return client_run(host, WORDS(cuda_program("outlines"), cubin), NULL);
}

static void assert_no_binary(const struct host *host, const char *arch)
{
    ASSERT_CONTAINS(outline(host, arch)->out, "returned 209");
}

Test(models, a_dry_run_knows_what_machine_code_takes)
{
    struct host *host = host_start(WORDS("VGPU_SOFT_MODEL=h100", "VGPU_SOFT_DRY_RUN=1"));
    ASSERT_CONTAINS(assert_passes(outline(host, "90"))->err, "DRY RUN");
    assert_passes(outline(host, "90a"));
    assert_no_binary(host, "100a");
    host_stop(host);
    host_serve(host, NULL, WORDS("VGPU_SOFT_MODEL=b200", "VGPU_SOFT_DRY_RUN=1"));
    assert_passes(outline(host, "100a"));
    assert_no_binary(host, "90");
    host_stop(host);
    host_serve(host, NULL, WORDS("VGPU_SOFT_ARCH=10.3", "VGPU_SOFT_DRY_RUN=1"));
    assert_no_binary(host, "100a");
    host_stop(host);
    host_serve(host, NULL, WORDS("VGPU_SOFT_MODEL=h100"));
    assert_no_binary(host, "90");
    host_stop(host);
}
