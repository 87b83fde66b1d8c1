/* The trampoline that containers preload, and a client whose pages are larger than its host's. */
#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(preloading);

static const char *as_in_a_container(void)
{
    return text("LD_PRELOAD=%s %s", built("lib/vgpu/libvgpu-trampoline.so"),
                built("lib/vgpu/libvgpu-environment.so"));
}

/* The software device stands for a driver in the image, which would open no session. */
Test(preloading, the_trampoline_wins_over_the_images_driver_and_keeps_every_argument)
{
    struct host *host = host_start(NULL);
    for (const char *const *name = WORDS("vector_add_static", "struct_arguments_driver",
                                         "texture_references", "sanitized_addresses");
         *name; name++) {
        const char *stats = scratch(text("%s.json", *name));
        assert_passes(client_start(host, WORDS(cuda_program(*name)),
                                   WORDS(as_in_a_container(), text("VGPU_STATS=%s", stats),
                                         text("LD_LIBRARY_PATH=%s", built("lib/vgpu/soft")))));
        cr_assert(exists(stats), "%s did not use the stub", *name);
    }
    host_stop(host);
}

Test(preloading, a_program_that_calls_no_cuda_loads_no_stub)
{
    const char *maps =
        assert_succeeds(run(WORDS("cat", "/proc/self/maps"), WORDS(as_in_a_container())))->out;
    ASSERT_CONTAINS(maps, "libvgpu-trampoline.so");
    cr_assert_null(strstr(maps, "libcuda"));
}

Test(preloading, a_stub_that_does_not_load_is_an_error_with_its_cause)
{
    const char *alone = scratch("trampoline.so");
    assert_succeeds(run(WORDS("cp", built("lib/vgpu/libvgpu-trampoline.so"), alone), NULL));
    assert_fails_with(
        process_start(WORDS(cuda_program("scenario"), "init"), WORDS(text("LD_PRELOAD=%s", alone))),
        WORDS("cannot load the stub", "libcuda.so.1: cannot open"));
}

Test(preloading, buffers_that_share_a_large_page_keep_their_bytes)
{
    struct host *host = host_start(NULL);
    assert_passes(client_start(
        host, WORDS(cuda_program("neighbouring_pages")),
        WORDS("VGPU_TRANSPORT=tls", text("LD_PRELOAD=%s", built("tests/e2e/liblarge_pages.so")))));
    host_stop(host);
}
