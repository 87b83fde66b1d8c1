/* A driver that never finishes loading: it hangs if the working folder has a file named `hang`, and
 * otherwise kills its process. */
#include <signal.h>
#include <unistd.h>

__attribute__((constructor)) static void fail(void)
{
    while (access("hang", F_OK) == 0)
        pause();
    raise(SIGKILL);
}
