/* Lends this process's shared files to others that show a ticket. It stands in for a kernel driver,
 * and like one it needs no right to look into another process. Any thread may call these. */
#ifndef VGPU_SOFTGPU_DRIVER_LENDER_H
#define VGPU_SOFTGPU_DRIVER_LENDER_H

#include "host/softgpu/driver/shared.h"

/* Starts the thread that answers, if need be. Returns its address, or zero if it can't start. */
uint32_t soft_lender_start(void);

/* A descriptor, or -1. */
int soft_lender_ask(struct soft_ticket ticket, enum soft_shared_kind kind);

#endif
