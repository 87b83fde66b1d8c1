/* Sends the client what the device has written to twins, ahead of any reply from which the program
 * could tell that it has been written. Needs the session's lock, except where it says otherwise.
 *
 * A stream says that a download is complete by writing a word, so delivering calls no driver.
 *
 * A reply about one stream waits only for downloads that this stream's work may have followed: its
 * own, and those published before streams were last linked in any way. So a thread's large download
 * does not hold up another thread's. Threads that need the same one send its pieces in turn. */
#ifndef VGPU_WORKER_MEMORY_WRITE_BACK_H
#define VGPU_WORKER_MEMORY_WRITE_BACK_H

#include "host/worker/core/job.h"

/* After every job: notes what it did to the order between streams. */
void vgpu_write_backs_note(struct vgpu_job *job, CUresult result);

/* For the work that the job's stream or event stands for; all work if it names neither. Not for
 * posted jobs; both go away. */
void vgpu_write_back_proven(struct vgpu_job *job);
void vgpu_write_back_all(struct vgpu_job *job);

/* These two are for a thread that has neither the lock nor the queue. The second sends only the
 * downloads that are complete. */
void vgpu_write_back_all_unlocked(struct vgpu_job *job);
void vgpu_write_back_ready(struct vgpu_job *job);

/* Needs `twin_lock` instead. */
bool vgpu_write_backs_have_eager(const struct vgpu_session *session);

/* Whether destroying the context now could lose anything. */
bool vgpu_write_backs_depend_on(struct vgpu_session *session, uint64_t context);

/* After the driver has destroyed the context. */
void vgpu_write_backs_forget_context(struct vgpu_session *session, uint64_t context);

#endif
