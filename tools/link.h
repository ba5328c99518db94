/* link: one connection to a worker, through its socket or through the control file. These return a negative
 * errno, and say nothing. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct link {
	int fd;
	bool is_file;
};

int link_open_socket(const char *socket_path, struct link *ret);
/* -EAGAIN while this user has too many. */
int link_open_file(const char *directory, struct link *ret);
void link_close(struct link *link);

/* Both give -EPIPE if the worker has gone away. */
int link_send(const struct link *link, const char *message);
/* Waits for a message, and returns its length. */
ssize_t link_receive(const struct link *link, char *buffer, size_t capacity);
