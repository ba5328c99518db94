/* channel: the socket between the supervisor and one worker.
 *
 * The worker opens the tiers and reports. The supervisor then mounts, if it has yet to, and sends the FUSE
 * device and its log, and the worker reports again once it has answered INIT. From then on the worker sends
 * notifications for the supervisor to write to the device: one may block until some request is answered, and
 * a worker that died meanwhile could never exit.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/uio.h>

/* Where a worker finds them. */
#define CHANNEL_FD 3
#define CHANNEL_TABLE_FD 4

struct report {
	int result;
	bool read_only;
	struct error err;
};

void channel_send_report(int channel, const struct report *report);
/* Returns the result: -EPIPE if the other side went without a word. */
int channel_receive_report(int channel, struct report *ret);

int channel_send_device(int channel, int device);
/* Returns the device, and makes the supervisor's standard error this process's too. */
int channel_receive_device(int channel);

/* Returns once the kernel has taken the notification; -EPIPE if the supervisor is gone. One thread only. */
int channel_notify(int channel, const struct iovec *parts, int count);
/* The supervisor's side of that, on a new thread, which closes `channel` once the worker is gone. */
void channel_start_relay(int channel, int device);
/* How many of those threads have yet to end. */
unsigned channel_count_relays(void);
