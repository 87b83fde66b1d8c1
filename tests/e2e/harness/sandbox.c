#include "tests/e2e/harness/sandbox.h"

#include <dirent.h>
#include <ftw.h>
#include <poll.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <unistd.h>

struct kept {
    struct kept *earlier;
    void *object;
    void (*release)(void *);
};

static struct kept *last_kept;
static char root[] = "/tmp/vgpu-test-XXXXXX";

static void clear_variables(const char *prefix)
{
    for (char **entry = environ; *entry;) {
        if (strncmp(*entry, prefix, strlen(prefix)) != 0) {
            entry++;
            continue;
        }
        unsetenv(text("%.*s", (int)strcspn(*entry, "="), *entry));
        entry = environ;
    }
}

void sandbox_init(void)
{
    cr_assert(mkdtemp(root));
    clear_variables("VGPU_");
    clear_variables("CUDA_");
    const char *queues = getenv("TEST_STRICT");
    if (queues) {
        setenv("VGPU_SOFT_STRICT", "all", 1);
        setenv("CUDA_DEVICE_MAX_CONNECTIONS", queues, 1);
    }
    unsetenv("LD_PRELOAD");
    unsetenv("XDG_CONFIG_HOME");
    cr_assert(mkdir(scratch("home"), 0700) == 0 && mkdir(scratch("tmp"), 0700) == 0);
    setenv("HOME", scratch("home"), 1);
    setenv("TMPDIR", scratch("tmp"), 1);
    /* For the programs that a test starts; tests/support/sanitizers.c says why. */
    const char *options = getenv("ASAN_OPTIONS");
    setenv("ASAN_OPTIONS", text("intercept_tls_get_addr=0:%s", options ? options : ""), 1);
    cr_assert(chdir(root) == 0);
}

static int remove_entry(const char *path, const struct stat *found, int kind, struct FTW *place)
{
    (void)found, (void)kind, (void)place;
    remove(path);
    return 0;
}

void sandbox_fini(void)
{
    while (last_kept) {
        struct kept *kept = last_kept;
        last_kept = kept->earlier;
        kept->release(kept->object);
        free(kept);
    }
    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

void *keep(void *object, void (*release)(void *))
{
    struct kept *kept = malloc(sizeof *kept);
    if (!object || !kept)
        abort();
    *kept = (struct kept){last_kept, object, release};
    last_kept = kept;
    return object;
}

const char *text(const char *format, ...)
{
    char *made;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&made, format, arguments);
    va_end(arguments);
    return keep(size < 0 ? NULL : made, free);
}

const char *scratch(const char *name)
{
    return text("%s/%s", root, name);
}

const char *built(const char *name)
{
    return text("%s/%s", VGPU_BUILD_DIR, name);
}

const char *read_text(const char *path)
{
    FILE *file = fopen(path, "re");
    cr_assert(file, "cannot read %s", path);
    char *contents = NULL;
    ssize_t size = getdelim(&contents, &(size_t){0}, '\0', file);
    fclose(file);
    if (size >= 0)
        return keep(contents, free);
    free(contents);
    return "";
}

void write_text(const char *path, const char *contents)
{
    FILE *file = fopen(path, "we");
    cr_assert(file, "cannot write %s", path);
    fputs(contents, file);
    cr_assert(fclose(file) == 0);
}

bool exists(const char *path)
{
    struct stat found;
    return lstat(path, &found) == 0;
}

size_t count_entries(const char *folder)
{
    DIR *entries = opendir(folder);
    cr_assert(entries, "cannot list %s", folder);
    size_t count = 0;
    /* ThreadSanitizer leaves a file if a process is killed as it starts. */
    for (const struct dirent *entry; entries && (entry = readdir(entries));)
        count += strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
                 !strstr(entry->d_name, "tsan.rodata");
    if (entries)
        closedir(entries);
    return count;
}

size_t count_occurrences(const char *whole, const char *part)
{
    size_t count = 0;
    for (; (whole = strstr(whole, part)); whole += strlen(part))
        count++;
    return count;
}

static void release_json(void *value)
{
    json_decref(value);
}

json_t *parse_json(const char *source)
{
    json_error_t error;
    json_t *value = json_loads(source, JSON_REJECT_DUPLICATES, &error);
    cr_assert(value, "%s, in:\n%s", error.text, source);
    return keep(value, release_json);
}

const char *json_text(const json_t *object, const char *key)
{
    const char *value = json_string_value(json_object_get(object, key));
    cr_assert(value, "there is no string \"%s\"", key);
    return value ? value : "";
}

long long json_number(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    cr_assert(json_is_integer(value), "there is no integer \"%s\"", key);
    return json_integer_value(value);
}

unsigned long test_amount(const char *variable, unsigned long fallback)
{
    const char *value = getenv(variable);
    return value ? strtoul(value, NULL, 10) : fallback;
}

void pause_briefly(void)
{
    poll(NULL, 0, 5);
}

void keep_usual_words(void)
{
    if (getenv("VGPU_SOFT_STRICT"))
        setenv("VGPU_SOFT_STRICT", "queues,waits,locks,packing,holes,residency", 1);
}
