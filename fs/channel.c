#include "channel.h"

#include <fcntl.h>
#include <glib.h>
#include <stdatomic.h>
#include <sys/socket.h>

#define NOTIFICATION_BYTES_MAX 4096

struct parcel {
	char byte;
	struct iovec part;
	struct msghdr message;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(2 * sizeof(int))];
};

struct relay {
	int channel, device;
};

static atomic_uint relays;

void channel_send_report(int channel, const struct report *report)
{
	send(channel, report, sizeof(*report), MSG_NOSIGNAL);
}

int channel_receive_report(int channel, struct report *ret)
{
	if (TEMP_FAILURE_RETRY(recv(channel, ret, sizeof(*ret), 0)) != sizeof(*ret))
		ret->result = error_set(&ret->err, -EPIPE, "the daemon died while starting");
	return ret->result;
}

static void parcel_init(struct parcel *parcel)
{
	*parcel = (struct parcel){.part = {&parcel->byte, 1}};
	parcel->message = (struct msghdr){.msg_iov = &parcel->part,
					  .msg_iovlen = 1,
					  .msg_control = parcel->control,
					  .msg_controllen = sizeof(parcel->control)};
}

int channel_send_device(int channel, int device)
{
	const int fds[] = {device, STDERR_FILENO};
	struct parcel parcel;
	parcel_init(&parcel);
	struct cmsghdr *rights = (struct cmsghdr *)parcel.control;
	*rights = (struct cmsghdr){
		.cmsg_len = CMSG_LEN(sizeof(fds)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
	memcpy(CMSG_DATA(rights), fds, sizeof(fds));
	return sendmsg(channel, &parcel.message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int channel_receive_device(int channel)
{
	int fds[2];
	struct parcel parcel;
	parcel_init(&parcel);
	if (TEMP_FAILURE_RETRY(recvmsg(channel, &parcel.message, MSG_CMSG_CLOEXEC)) <= 0)
		return -EPIPE;
	const struct cmsghdr *rights = CMSG_FIRSTHDR(&parcel.message);
	if (!rights || rights->cmsg_len != CMSG_LEN(sizeof(fds)))
		return -EMFILE;
	memcpy(fds, CMSG_DATA(rights), sizeof(fds));
	dup2(fds[1], STDERR_FILENO);
	close(fds[1]);
	return fds[0];
}

int channel_notify(int channel, const struct iovec *parts, int count)
{
	char done;
	struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = (size_t)count};
	if (sendmsg(channel, &message, MSG_NOSIGNAL) < 0)
		return -EPIPE;
	TEMP_FAILURE_RETRY(recv(channel, &done, 1, 0));
	return 0;
}

static void *channel_relay(void *arg)
{
	g_autofree struct relay *relay = arg;
	char notification[NOTIFICATION_BYTES_MAX];
	for (ssize_t bytes; (bytes = recv(relay->channel, notification, sizeof(notification), 0)) > 0;) {
		/* It fails if the kernel had nothing cached, which is as good. */
		char taken = (char)(write(relay->device, notification, (size_t)bytes) >= 0);
		send(relay->channel, &taken, 1, MSG_NOSIGNAL);
	}
	close(relay->channel);
	close(relay->device);
	relays--;
	return NULL;
}

void channel_start_relay(int channel, int device)
{
	struct relay relay = {channel, fcntl(device, F_DUPFD_CLOEXEC, 0)};
	relays++;
	g_thread_unref(g_thread_new("relay", channel_relay, g_memdup2(&relay, sizeof(relay))));
}

unsigned channel_count_relays(void)
{
	return relays;
}
