/* One input as each of the files that people write: the host's settings, a tenant's config,
 * the client's settings and its credentials. Whatever is refused must be explained. */
#include <unistd.h>

#include "auth/credentials.h"
#include "host/daemon/config/config.h"
#include "host/daemon/config/folder.h"
#include "host/daemon/config/tenant_config.h"
#include "stub/client/settings.h"
#include "tests/fuzz/fuzz.h"

static char folder[PATH_MAX], file[PATH_MAX];

int LLVMFuzzerInitialize(int *count, char ***words)
{
    (void)count, (void)words;
    char base[PATH_MAX], client[PATH_MAX];
    const char *scratch = getenv("TMPDIR");
    HOLDS(vgpu_path_join(base, scratch ? scratch : "/tmp", "vgpu-fuzz-XXXXXX", NULL) == VGPU_OK);
    HOLDS(mkdtemp(base) && setenv("XDG_CONFIG_HOME", base, 1) == 0);
    HOLDS(vgpu_path_join(folder, base, "vgpu", NULL) == VGPU_OK);
    HOLDS(vgpu_folder_make(folder, 0700, NULL) == VGPU_OK);
    HOLDS(vgpu_path_join(file, folder, VGPU_FOLDER_CONFIG, NULL) == VGPU_OK);
    HOLDS(vgpu_settings_user_file(client) && symlink(file, client) == 0);
    return 0;
}

static void check(vgpu_status status, struct vgpu_error *error)
{
    HOLDS(status == VGPU_OK || *error->text);
    error->text[0] = '\0';
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    /* A new file, since a file system may flush one that is cut short and written again. */
    unlink(file);
    FILE *out = fopen(file, "we");
    HOLDS(out && fwrite(bytes, 1, size, out) == size && fclose(out) == 0);
    struct vgpu_error error = {0};

    struct vgpu_host_config config;
    check(vgpu_host_config_load(&config, folder, &error), &error);

    struct vgpu_tenant_config tenant;
    check(vgpu_tenant_config_read(&tenant, file, &error), &error);
    vgpu_tenant_config_fini(&tenant);

    struct vgpu_settings settings;
    check(vgpu_settings_load(&settings, &error), &error);

    struct vgpu_credentials credentials;
    check(vgpu_credentials_load(&credentials, file, &error), &error);
    vgpu_credentials_fini(&credentials);
    return 0;
}
