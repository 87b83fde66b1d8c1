#include "codec/base/cgroup.h"

#include <criterion/criterion.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static char top[] = "/tmp/vgpu-cgroup-XXXXXX";
static struct vgpu_cgroup group;

static void put(const char *name, const char *text)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", group.folder, name);
    FILE *file = fopen(path, "we");
    cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void make_folders(void)
{
    cr_assert(mkdtemp(top));
    snprintf(group.folder, sizeof group.folder, "%s/container", top);
    cr_assert_eq(mkdir(group.folder, 0700), 0);
}

static int remove_one(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

static void remove_folders(void)
{
    nftw(top, remove_one, 4, FTW_DEPTH | FTW_PHYS);
}

TestSuite(cgroup, .init = make_folders, .fini = remove_folders);

Test(cgroup, the_least_limit_of_it_and_its_ancestors_counts)
{
    put("memory.max", "max\n");
    cr_assert_eq(vgpu_cgroup_limit(&group), UINT64_MAX);
    put("../memory.max", "8192\n");
    cr_assert_eq(vgpu_cgroup_limit(&group), 8192);
    put("memory.max", "4096\n");
    cr_assert_eq(vgpu_cgroup_limit(&group), 4096);
}

Test(cgroup, shared_and_kernel_memory_count_and_caches_do_not)
{
    put("memory.current", "765432\n");
    cr_assert_eq(vgpu_cgroup_unreclaimable(&group), 0);
    put("memory.stat", "anon 700000\nfile 65400\nkernel 32\nshmem 60000\ninactive_anon 760000\n"
                       "active_anon 0\ninactive_file 5000\nactive_file 400\n"
                       "slab_reclaimable 30\nslab_unreclaimable 2\n");
    cr_assert_eq(vgpu_cgroup_unreclaimable(&group), 760002);
}

Test(cgroup, it_dies_whole_only_if_that_is_set)
{
    cr_assert_not(vgpu_cgroup_dies_whole(&group));
    put("memory.oom.group", "0\n");
    cr_assert_not(vgpu_cgroup_dies_whole(&group));
    put("memory.oom.group", "1\n");
    cr_assert(vgpu_cgroup_dies_whole(&group));
}
