/* Where the host's devices are, as the client shows it. Each side gets a /sys of the test's making.
 */
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include "codec/base/file.h"
#include "codec/base/pci.h"
#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(topology);

/* For processes that start from now on. Those that are running keep theirs. */
static void replace_pci_devices(void)
{
    if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("pci", "/sys/bus", "tmpfs", 0, NULL) != 0)
        SKIP("it needs the right to mount file systems");
    cr_assert_eq(vgpu_folder_make(VGPU_PCI_DEVICES, 0755, NULL), VGPU_OK);
}

static void add_file(const char *folder, const char *name, const char *contents)
{
    const char *path = text("%s/%s", folder, name);
    cr_assert_eq(vgpu_file_write(path, contents, strlen(contents), 0644, VGPU_WRITE_REPLACE, NULL),
                 VGPU_OK);
}

/* Its port has 16 lanes, and is of the fourth generation. */
static void add_device(const char *path, const char *vendor, const char *numa_node)
{
    const char *folder = text("/sys/bus/tree/%s", path);
    cr_assert_eq(vgpu_folder_make(folder, 0755, NULL), VGPU_OK);
    cr_assert_eq(symlink(folder, text(VGPU_PCI_DEVICES "/%s", basename(path))), 0);
    add_file(folder, "vendor", vendor);
    add_file(folder, "numa_node", numa_node);
    add_file(folder, "max_link_speed", "32.0 GT/s PCIe\n");
    add_file(folder, "max_link_width", "8\n");
    add_file(folder, "../max_link_speed", "16.0 GT/s PCIe\n");
    add_file(folder, "../max_link_width", "16\n");
}

/* The file's elements, without their other attributes. */
static const char *outline(const char *xml)
{
    const char *found = "";
    for (const char *at = xml; (at = strchr(at, '<')); at++) {
        size_t length = strcspn(at, ">");
        if (strchr(at, '"') && strchr(at, '"') < at + length)
            length = (size_t)(strchr(strchr(at, '"') + 1, '"') + 1 - at);
        found = text("%s%.*s>", found, (int)length, at);
    }
    return found;
}

static struct process *run_under_vgpu(const struct host *host, const char *const *words)
{
    return assert_succeeds(
        client_start(host, join_words(WORDS(built("bin/vgpu"), "run", "--"), words), NULL));
}

Test(topology, a_command_gets_the_hosts_tree_and_no_address_of_the_clients)
{
    replace_pci_devices();
    add_device("pci0000:00/0000:00:01.0/0000:10:00.0/0000:11:00.0/0000:01:00.0", "0x10de\n", "0\n");
    add_device("pci0000:80/0000:80:01.0/0000:02:00.0", "0x10de\n", "1\n");
    add_device("pci0000:00/0000:00:01.0/0000:10:00.0/0000:11:01.0/0000:03:00.0", "0x10de\n", "0\n");
    add_device("pci0000:00/0000:00:02.0/0000:04:00.0", "0x10de\n", "0\n");
    struct host *host = host_start(WORDS("VGPU_SOFT_DEVICES=4"));
    host_set(host, TENANT, WORDS("--devices", "0,1,2"));
    replace_pci_devices();
    add_device("pci0000:00/0000:00:05.0/0000:01:00.0", "0x1af4\n", "0\n");

    const char *xml = run_under_vgpu(host, WORDS("sh", "-c", "cat $NCCL_TOPO_FILE"))->out;
    cr_assert_str_eq(
        outline(xml),
        "<system version=\"1\"><cpu numaid=\"0\"><pci busid=\"ffff:00:01.0\">"
        "<pci busid=\"7600:01:00.0\"></pci><pci busid=\"0000:03:00.0\"></pci></pci></cpu>"
        "<cpu numaid=\"1\"><pci busid=\"0000:02:00.0\"></pci></cpu></system>");
    cr_assert_eq(count_occurrences(xml, "link_speed=\"16.0 GT/s PCIe\" link_width=\"8\""), 3);
    const char *listed = run_under_vgpu(host, WORDS(built("bin/vgpu"), "smi"))->out;
    ASSERT_CONTAINS(listed, "00007600:01:00.0");
    ASSERT_CONTAINS(listed, "00000000:02:00.0");
    const char *seen = run_under_vgpu(host, WORDS(cuda_program("pci_addresses")))->out;
    ASSERT_CONTAINS(seen, "7600:01:00.0 0000:02:00.0 0000:03:00.0");
    host_stop(host);
}

Test(topology, a_sidecar_keeps_it_from_the_first_session_on)
{
    struct host *host = host_start(WORDS("VGPU_SOFT_DEVICES=2"));
    const char *file = scratch("lib/nccl-topology.xml");
    struct process *sidecar =
        client_start(host,
                     WORDS(built("bin/vgpu"), "sidecar", "--socket", scratch("socket"),
                           "--copy-stub", scratch("lib"), "--gpus", "2"),
                     WORDS("LD_LIBRARY_PATH"));
    ASSERT_EVENTUALLY(strstr(read_text(sidecar->err_path), "serving on"));
    cr_assert_str_eq(outline(read_text(file)), "<system version=\"1\"></system>");
    assert_serves(host, WORDS(text("VGPU_HOST=unix:%s", scratch("socket")), "VGPU_CREDENTIALS"));
    cr_assert_eq(count_occurrences(read_text(file), "class=\"0x030200\""), 2);
    host_stop(host);
}
