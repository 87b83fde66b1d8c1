#include "host/softgpu/driver/board.h"

#include <errno.h>

#include "codec/base/clock.h"
#include "host/softgpu/driver/settings.h"

struct flock soft_board_range(CUdevice device, enum soft_board_byte byte, short type)
{
    off_t first = (off_t)SOFT_BOARD_BYTES * soft_settings.numbers[device];
    return (struct flock){.l_type = type, .l_start = first + byte, .l_len = 1};
}

/* Linux takes two threads' waits for a deadlock, as it knows only processes. */
void soft_board_set(CUdevice device, enum soft_board_byte byte, short type)
{
    struct flock lock = soft_board_range(device, byte, type);
    while (fcntl(soft_settings.board, F_SETLKW, &lock) != 0 && (errno == EINTR || errno == EDEADLK))
        nanosleep(&(struct timespec){.tv_nsec = 100 * VGPU_MICROSECOND}, NULL);
}
