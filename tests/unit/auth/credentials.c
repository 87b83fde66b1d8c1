#include "auth/credentials.h"

#include <sys/stat.h>

#include "auth/pem.h"
#include "tests/unit/auth/fixture.h"

static struct vgpu_identity authority, tenant;
static struct vgpu_file file; /* a good one */
static struct vgpu_error error;

static void write_pem(const char *path, EVP_PKEY *key, X509 *first, X509 *second)
{
    X509 *certificates[] = {first, second};
    size_t count = (size_t)(first != NULL) + (size_t)(second != NULL);
    cr_assert_eq(vgpu_pem_write(path, key, certificates, count, VGPU_WRITE_NEW, &error), VGPU_OK);
}

static void set_up(void)
{
    enter_folder();
    authority = issue(VGPU_ROLE_AUTHORITY, NULL, "authority", 10);
    tenant = issue(VGPU_ROLE_TENANT, &authority, "research", 10);
    write_pem("good", tenant.key, tenant.certificate, authority.certificate);
    cr_assert_eq(vgpu_file_read("good", &file, NULL), VGPU_OK);
}

static void tear_down(void)
{
    vgpu_file_fini(&file);
    vgpu_identity_fini(&tenant);
    vgpu_identity_fini(&authority);
    leave_folder();
}

TestSuite(credentials, .init = set_up, .fini = tear_down);

/* If it loads at all, it must hold just what was written. */
static bool loads(const char *path)
{
    struct vgpu_credentials found;
    if (vgpu_credentials_load(&found, path, &error) != VGPU_OK)
        return false;
    cr_assert_eq(X509_cmp(found.identity.certificate, tenant.certificate), 0);
    cr_assert_eq(EVP_PKEY_eq(found.identity.key, tenant.key), 1);
    cr_assert_eq(sk_X509_num(found.authorities), 1);
    cr_assert_eq(X509_cmp(sk_X509_value(found.authorities, 0), authority.certificate), 0);
    vgpu_credentials_fini(&found);
    return true;
}

static void assert_refused(const char *path, const char *cause)
{
    cr_assert_not(loads(path));
    cr_assert(strstr(error.text, path) && strstr(error.text, cause), "%s", error.text);
}

Test(credentials, are_private_and_never_overwritten)
{
    umask(0);
    write_pem("key", tenant.key, NULL, NULL);
    struct stat found;
    cr_assert(stat("key", &found) == 0 && (found.st_mode & 0777) == 0600);
    cr_assert_neq(vgpu_pem_write("good", authority.key, NULL, 0, VGPU_WRITE_NEW, &error), VGPU_OK);
    cr_assert(loads("good"));
}

Test(credentials, load_in_any_order)
{
    write_pem("swapped", tenant.key, authority.certificate, tenant.certificate);
    cr_assert(loads("swapped"), "%s", error.text);
}

Test(credentials, survive_a_windows_editor)
{
    char saved[8192] = "\xef\xbb\xbf";
    size_t size = strlen(saved);
    for (const char *at = file.bytes; *at; at++) {
        if (*at == '\n')
            saved[size++] = '\r';
        saved[size++] = *at;
    }
    put_file("windows", saved, size - 2);
    cr_assert(loads("windows"), "%s", error.text);
}

Test(credentials, name_what_they_lack)
{
    write_pem("no-key", NULL, tenant.certificate, authority.certificate);
    assert_refused("no-key", "private key is missing");
    write_pem("no-authority", tenant.key, tenant.certificate, NULL);
    assert_refused("no-authority", "CA's certificate is missing");
    write_pem("other-key", tenant.key, authority.certificate, NULL);
    assert_refused("other-key", "no certificate in it belongs");
    put_file("empty", "", 0);
    assert_refused("empty", "no key or certificate");
    assert_refused("absent", "No such file");
    assert_refused("/tmp", "Is a directory");
    assert_refused("/dev/zero", "too large");
}

Test(credentials, are_refused_when_cut_anywhere)
{
    for (size_t size = 0; size < file.size - 1; size += 37) {
        put_file("cut", file.bytes, size);
        cr_assert_not(loads("cut"), "%zu bytes were enough", size);
    }
}

Test(credentials, a_host_lists_its_names_once_and_loopback_always)
{
    struct vgpu_identity host = {0};
    const char *names[] = {"gpu1", "::1", "gpu1", "2001:DB8::5"};
    struct vgpu_certificate_request request = {VGPU_ROLE_HOST,    "host", NULL, names,
                                               VGPU_COUNT(names), 1,      0};
    cr_assert_eq(vgpu_identity_issue(&host, &authority, &request, &error), VGPU_OK);
    char listed[128];
    vgpu_certificate_names(host.certificate, listed, sizeof listed);
    cr_assert_str_eq(listed, "gpu1, ::1, 2001:db8::5, localhost, 127.0.0.1");

    static const char *const BAD[] = {"", "gpu1:7447", "a,DNS:b", "a..b", "10.0.0.256", "*", "a b"};
    for (size_t i = 0; i < VGPU_COUNT(BAD); i++) {
        names[0] = BAD[i];
        cr_assert_eq(vgpu_identity_issue(&host, &authority, &request, &error), VGPU_INVALID, "%s",
                     BAD[i]);
    }
    vgpu_identity_fini(&host);
}

/* The good file with each line break replaced. */
static const char *with_breaks(const char *breaks)
{
    static char text[16384];
    char *end = text;
    for (const char *at = file.bytes; *at; at++)
        end = *at == '\n' ? stpcpy(end, breaks) : mempcpy(end, at, 1);
    *end = '\0';
    return text;
}

Test(credentials, name_how_they_were_mangled)
{
    static const char *const CASES[][2] = {
        {"\n  ", "indented"},         {"\n\t", "indented"},      {" ", "lost its line breaks"},
        {"", "lost its line breaks"}, {"\\n", "written as \\n"}, {"\\r\\n", "written as \\n"}};
    for (size_t i = 0; i < VGPU_COUNT(CASES); i++) {
        const char *text = with_breaks(CASES[i][0]);
        put_file("mangled", text, strlen(text));
        assert_refused("mangled", CASES[i][1]);
    }
    unsigned char encoded[8192];
    put_file("encoded", (char *)encoded,
             (size_t)EVP_EncodeBlock(encoded, (unsigned char *)file.bytes, (int)file.size));
    assert_refused("encoded", "base64");
}

Test(credentials, are_quoted_by_no_message)
{
    char secret[21];
    snprintf(secret, sizeof secret, "%s", strchr(file.bytes, '\n') + 1 + 65);
    static const char *const BREAKS[] = {"\n", "\r\n", "\n  ", " ", "", "\\n"};
    for (size_t i = 0; i < VGPU_COUNT(BREAKS); i++) {
        const char *text = with_breaks(BREAKS[i]);
        for (const char *start = text; start; start = start == text ? strstr(text, "MIGH") : NULL) {
            vgpu_explain(&error, "host cannot be \"%.200s\"; use a name", start);
            cr_assert_str_eq(error.text, "host cannot be \"[a key, not shown]\"; use a name");
            cr_assert_not(loads(start));
            cr_assert_null(strstr(error.text, secret), "%s", error.text);
        }
    }
}
