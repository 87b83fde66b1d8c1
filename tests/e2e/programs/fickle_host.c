/* A new release that passes its trial as GOOD_HOST, and then runs the command MEANWHILE and has to
 * take over as BAD_HOST. With neither, it hangs. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **words)
{
    (void)count;
    const char *handover = getenv("VGPU_HANDOVER"), *meanwhile = getenv("MEANWHILE");
    bool is_trial = handover && strncmp(handover, "try", 3) == 0;
    const char *program = getenv(is_trial ? "GOOD_HOST" : "BAD_HOST");
    if (!is_trial && meanwhile && system(meanwhile) != 0)
        return EXIT_FAILURE;
    if (program)
        execv(program, words);
    else
        pause();
    return EXIT_FAILURE;
}
