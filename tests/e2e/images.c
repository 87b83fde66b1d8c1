/* The host's cache of module images. */
#include <glob.h>
#include <unistd.h>

#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(images);

static bool uploads(const struct host *host, const char *kib, const char *number,
                    const char *variable)
{
    const char *path = scratch("stats.json");
    assert_passes(client_start(host, WORDS(cuda_program("images"), kib, number),
                               WORDS(text("VGPU_STATS=%s", path), variable)));
    return json_number(parse_json(read_text(path)), "bytes_sent") > 2000;
}

static const char *only_image(const struct host *host)
{
    glob_t found;
    cr_assert(glob(text("%s/cache/" TENANT "/*", host->folder), 0, NULL, &found) == 0 &&
              found.gl_pathc == 1);
    const char *path = text("%s", found.gl_pathv[0]);
    globfree(&found);
    return path;
}

Test(images, a_second_run_uploads_none_and_another_tenant_cannot_tell)
{
    struct host *host = host_start(NULL);
    const char *other = scratch("other.pem");
    assert_succeeds(host_command(host, WORDS("tenant", "add", "other", "--out", other)));
    cr_assert(uploads(host, "600", "1", "VGPU_TRANSPORT=tls"));
    cr_assert_not(uploads(host, "600", "1", "VGPU_TRANSPORT=tls"));
    cr_assert_not(uploads(host, "600", "1", "VGPU_TRANSPORT=shm"));
    cr_assert(uploads(host, "600", "2", NULL));
    cr_assert(uploads(host, "600", "1", text("VGPU_CREDENTIALS=%s", other)));
    host_stop(host);
    host_serve(host, NULL, NULL);
    cr_assert_not(uploads(host, "600", "2", NULL));
    host_stop(host);
}

static const json_t *loads(const struct host *host, const char *const *numbers)
{
    const char *path = scratch("stats.json");
    assert_passes(client_start(host, join_words(WORDS(cuda_program("images"), "100"), numbers),
                               WORDS(text("VGPU_STATS=%s", path), "VGPU_SYNC=0")));
    const json_t *functions = json_object_get(parse_json(read_text(path)), "functions");
    return json_object_get(functions, "cuModuleLoadData");
}

Test(images, only_two_misses_and_a_list_cost_a_round_trip)
{
    struct host *host = host_start(NULL);
    loads(host, WORDS("7"));
    const char *const *numbers = WORDS("1", "2", "3", "4", "5", "6", "7", "6");
    const json_t *cold = loads(host, numbers), *warm = loads(host, numbers);
    cr_assert_eq(json_number(cold, "round_trips"), json_number(warm, "round_trips") + 3);
    cr_assert_eq(json_number(cold, "bytes_sent") / (100 << 10), 6);
    cr_assert_lt(json_number(warm, "bytes_sent"), 2000);
    host_stop(host);
}

Test(images, a_damaged_one_is_replaced)
{
    struct host *host = host_start(NULL);
    cr_assert(uploads(host, "100", "1", NULL));
    char *image = (char *)text("%s", read_text(only_image(host)));
    strstr(image, "= 1;")[2] = '7';
    write_text(only_image(host), text("%s ", image));
    cr_assert(uploads(host, "100", "1", NULL));
    cr_assert_not(uploads(host, "100", "1", NULL));
    host_stop(host);
}

Test(images, those_used_longest_ago_make_way)
{
    struct host *host = host_create("host");
    host_serve(host, WORDS("--image-cache-size", "250 KiB"), NULL);
    cr_assert(uploads(host, "100", "1", NULL) && uploads(host, "100", "2", NULL));
    cr_assert_not(uploads(host, "100", "1", NULL));
    cr_assert(uploads(host, "100", "3", NULL));
    cr_assert(uploads(host, "251", "4", NULL) && uploads(host, "251", "4", NULL));
    cr_assert_eq(count_entries(text("%s/cache/" TENANT, host->folder)), 3); /* with .total */
    cr_assert_not(uploads(host, "100", "1", NULL));
    cr_assert(uploads(host, "100", "2", NULL));
    host_stop(host);
}

/* A look at the others would find this one too large, and remove it. */
Test(images, a_new_one_that_fits_needs_no_look_at_the_others)
{
    struct host *host = host_create("host");
    host_serve(host, WORDS("--image-cache-size", "250 KiB"), NULL);
    cr_assert(uploads(host, "100", "1", NULL));
    const char *first = only_image(host);
    cr_assert_eq(truncate(first, 1 << 20), 0);
    cr_assert(uploads(host, "100", "2", NULL) && exists(first));
    cr_assert(uploads(host, "100", "3", NULL) && !exists(first));
    host_stop(host);
}

Test(images, a_host_that_cannot_keep_them_says_so_once_and_serves)
{
    struct host *host = host_create("host");
    write_text(text("%s/cache", host->folder), "");
    host_serve(host, NULL, NULL);
    cr_assert(uploads(host, "100", "1", NULL) && uploads(host, "100", "1", NULL));
    cr_assert_eq(count_occurrences(host_log(host), "set image_cache to"), 1);
    host_stop(host);
    assert_fails_with(host_command(host, WORDS("serve", "--image-cache-size", "2")), WORDS("2GiB"));
}
