/* A temporary working folder, and certificates to test with. */
#ifndef VGPU_TESTS_AUTH_FIXTURE_H
#define VGPU_TESTS_AUTH_FIXTURE_H

#include <criterion/criterion.h>

#include "auth/certificate.h"
#include "codec/base/clock.h"

#define SOON (vgpu_now() + 60 * VGPU_SECOND)

void enter_folder(void);
void leave_folder(void);

/* A host's is valid for gpu.example.com, *.pool.example.com and 10.0.0.5. */
struct vgpu_identity issue(enum vgpu_certificate_role role, const struct vgpu_identity *issuer,
                           const char *subject, int days);

void put_file(const char *path, const char *bytes, size_t size);

#endif
