#include "link.h"

#include "base/scope.h"
#include "fs/protocol.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

/* Goes through a descriptor, as the index's path may be longer than a socket's address can be. */
int link_open_socket(const char *socket_path, struct link *ret)
{
	AUTO_CLOSE int path_fd = open(socket_path, O_PATH | O_CLOEXEC);
	if (path_fd < 0)
		return -errno;
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d", path_fd);
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		return -errno;
	*ret = (struct link){scope_take_fd(&fd), false};
	return 0;
}

int link_open_file(const char *directory, struct link *ret)
{
	g_autofree char *path = g_build_filename(directory, PROTOCOL_CONTROL_NAME, NULL);
	*ret = (struct link){open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC), true};
	return ret->fd < 0 ? -errno : 0;
}

void link_close(struct link *link)
{
	scope_close(&link->fd);
}

static int link_failure(void)
{
	return errno == ECONNRESET || errno == ECONNABORTED || errno == ENOTCONN ? -EPIPE : -errno;
}

int link_send(const struct link *link, const char *message)
{
	size_t bytes = strlen(message);
	if (!link->is_file)
		return TEMP_FAILURE_RETRY(send(link->fd, message, bytes, MSG_NOSIGNAL)) < 0 ? link_failure()
											    : 0;
	for (size_t at = 0; at <= bytes; at += PROTOCOL_CONTROL_PIECE_BYTES) {
		char piece[PROTOCOL_CONTROL_PIECE_BYTES] = "";
		memcpy(piece, message + at, MIN(bytes - at, sizeof(piece)));
		if (ioctl(link->fd, PROTOCOL_CONTROL_SEND, piece) < 0)
			return link_failure();
	}
	return 0;
}

ssize_t link_receive(const struct link *link, char *buffer, size_t capacity)
{
	ssize_t length;
	do
		length = read(link->fd, buffer, capacity);
	while (length < 0 && (errno == EINTR || errno == EAGAIN));
	return length > 0 ? length : -EPIPE;
}
