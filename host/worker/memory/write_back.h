/* Sends the client what the device has written to twins, before any reply from which the program
 * could tell that it was written. A stream signals that a download is complete by writing a word
 * (core/completion.h), so sending calls no driver.
 *
 * A reply about one stream waits only for the downloads that this stream may have waited for: its
 * own, and those queued before the last call that could let one stream learn of another's. So one
 * thread's large download does not hold up another thread, unless that one's reply brings what may
 * be a flag. Threads that need the same download take
 * turns to send its pieces.
 *
 * Large downloads are eager: the poller sends them as they complete, so that they cross the network
 * while the device and the program do other work. A reply sends whatever is left of them.
 *
 * While the client has the exchange on, the poller sends all downloads so, and the changes to
 * mapped twins too. That is how a flag reaches a program that makes no call.
 *
 * These need the session's lock, except where a comment says otherwise. */
#ifndef VGPU_WORKER_MEMORY_WRITE_BACK_H
#define VGPU_WORKER_MEMORY_WRITE_BACK_H

#include "host/worker/core/job.h"

/* Null if there is no memory. */
struct vgpu_write_backs *vgpu_write_backs_create(void);

/* After every job: notes what it did to the order between streams. */
void vgpu_write_backs_note(struct vgpu_job *job, enum vgpu_effect effect, CUresult result);

/* `proven` sends what the job's stream or event has completed, or everything if the job names
 * neither. Both release the lock, and neither is for posted jobs. */
void vgpu_write_back_proven(struct vgpu_job *job, enum vgpu_effect effect);
void vgpu_write_back_all(struct vgpu_job *job);

/* For a thread that holds neither the lock nor the queue. */
void vgpu_write_back_all_unlocked(struct vgpu_job *job);

/* The client has changed a twin, so running work may soon do so too. Needs no lock. */
void vgpu_write_backs_expect_answer(struct vgpu_session *session);

/* Before the driver destroys the context: waits for it and sends everything, if anything could be
 * lost otherwise. May release the lock. */
void vgpu_write_backs_drain_context(struct vgpu_job *job, uint64_t id);

/* After the driver has destroyed the context. */
void vgpu_write_backs_forget_context(struct vgpu_session *session, uint64_t context);

#endif
