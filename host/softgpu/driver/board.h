/* The board (VGPU_SOFT_BOARD) is an empty file through which processes share the software devices.
 * They use only its record locks, since those belong to a process and end with it. */
#ifndef VGPU_SOFTGPU_DRIVER_BOARD_H
#define VGPU_SOFTGPU_DRIVER_BOARD_H

#include <cuda.h>
#include <fcntl.h>

/* Each device has these, at the board's start. capacity.c has the ranges beyond. */
enum soft_board_byte {
    SOFT_BOARD_LINE,
    SOFT_BOARD_DEVICE,
    SOFT_BOARD_MEMORY,
    SOFT_BOARD_BYTES,
};

struct flock soft_board_range(CUdevice device, enum soft_board_byte byte, short type);

/* Waits until the byte has that type of lock. */
void soft_board_set(CUdevice device, enum soft_board_byte byte, short type);

#endif
