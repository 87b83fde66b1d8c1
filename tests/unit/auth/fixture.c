#include "tests/unit/auth/fixture.h"

#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

#include "codec/base/file.h"

static char folder[] = "/tmp/vgpu-test-XXXXXX";

void enter_folder(void)
{
    cr_assert(mkdtemp(folder) && chdir(folder) == 0);
}

static int remove_entry(const char *path, const struct stat *found, int kind, struct FTW *place)
{
    (void)found, (void)kind, (void)place;
    return remove(path);
}

void leave_folder(void)
{
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

struct vgpu_identity issue(enum vgpu_certificate_role role, const struct vgpu_identity *issuer,
                           const char *subject, int days)
{
    static const char *const NAMES[] = {"gpu.example.com", "*.pool.example.com", "10.0.0.5"};
    struct vgpu_certificate_request request = {role, subject, NULL, NAMES, VGPU_COUNT(NAMES),
                                               days, 0};
    struct vgpu_identity identity = {0};
    struct vgpu_error error;
    cr_assert_eq(vgpu_identity_issue(&identity, issuer, &request, &error), VGPU_OK, "%s",
                 error.text);
    return identity;
}

void put_file(const char *path, const char *bytes, size_t size)
{
    cr_assert_eq(vgpu_file_write(path, bytes, size, 0600, VGPU_WRITE_REPLACE, NULL), VGPU_OK);
}
