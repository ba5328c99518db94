#include "client.h"
#include "findings.h"

#include "fs/protocol.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/xattr.h>

#define CONNECT_PAUSE_US 50000
#define CONNECT_TRIES 600
/* An order that itself brings the worker down must not do so for ever. */
#define SENDS_MAX 100

/* The paths that lie in one mount. */
struct target {
	char *path; /* Any one of them. */
	char *socket_path;
	GArray *inodes;
};

int client_ask(const char *path, const char *question, json_t **ret)
{
	/* The kernel clears a buffer of the size offered, which counts when a million files are asked about.
	 */
	static char answer[PROTOCOL_MESSAGE_BYTES];
	ssize_t length = lgetxattr(path, question, answer, 1024);
	if (length < 0 && errno == ERANGE)
		length = lgetxattr(path, question, answer, sizeof(answer));
	if (length < 0)
		return -errno;
	*ret = json_loadb(answer, length, 0, NULL);
	return *ret ? 0 : -EPROTO;
}

int client_fail(const char *path, int code)
{
	switch (-code) {
	case ENOTSUP:
	case ENODATA:
		return command_fail("%s is not in a tierfs mount", path);
	case ENOTCONN:
	case ECONNABORTED:
		return command_fail(
			"%s: the mount's daemon is gone; run 'tierfs umount' on it, then mount again", path);
	case EPERM:
		return command_fail("%s: only root and the mount's owner may do this; try sudo", path);
	default:
		return command_fail("%s: %s", path, g_strerror(-code));
	}
}

char *client_resolve(const char *path)
{
	struct stat st;
	char real[PATH_MAX];
	bool follow =
		lstat(path, &st) == 0 && S_ISLNK(st.st_mode) && realpath(path, real) &&
		(lgetxattr(real, PROTOCOL_SOCKET, NULL, 0) >= 0 || (errno != ENOTSUP && errno != ENODATA));
	return g_strdup(follow ? real : path);
}

static int socket_path_ask(const char *path, char ret[PATH_MAX])
{
	ssize_t length = lgetxattr(path, PROTOCOL_SOCKET, ret, PATH_MAX - 1);
	if (length < 0)
		return -errno;
	ret[length] = '\0';
	return 0;
}

static void target_free(void *data)
{
	struct target *target = data;
	g_free(target->path);
	g_free(target->socket_path);
	g_array_unref(target->inodes);
	g_free(target);
}

static int targets_add(GPtrArray *targets, const char *given)
{
	g_autofree char *path = client_resolve(given);
	char socket_path[PATH_MAX];
	struct stat st;
	if (lstat(path, &st) < 0)
		return client_fail(given, -errno);
	int r = socket_path_ask(path, socket_path);
	if (r < 0)
		return client_fail(given, r);

	struct target *target = NULL;
	for (guint i = 0; i < targets->len && !target; i++)
		if (g_str_equal(((struct target *)targets->pdata[i])->socket_path, socket_path))
			target = targets->pdata[i];
	if (!target) {
		target = g_new(struct target, 1);
		*target = (struct target){g_steal_pointer(&path), g_strdup(socket_path),
					  g_array_new(FALSE, FALSE, sizeof(ino_t))};
		g_ptr_array_add(targets, target);
	}
	g_array_append_val(target->inodes, st.st_ino);
	return 0;
}

/* Goes through a descriptor, as the index's path may be longer than a socket's address can be. */
static int socket_connect(const char *path)
{
	AUTO_CLOSE int path_fd = open(path, O_PATH | O_CLOEXEC);
	if (path_fd < 0)
		return -errno;
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d", path_fd);
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		return -errno;
	return scope_take_fd(&fd);
}

static int target_connect(const struct target *target, struct progress_bar *progress, int *ret_fd)
{
	for (int tries = 1;; tries++) {
		*ret_fd = socket_connect(target->socket_path);
		if (*ret_fd >= 0)
			return 0;
		progress_bar_clear(progress);
		/* A question waits for a worker that is restarting, and fails if none will come. */
		char socket_path[PATH_MAX];
		int r = socket_path_ask(target->path, socket_path);
		if (r < 0)
			return client_fail(target->path, r);
		if ((*ret_fd != -ECONNREFUSED && *ret_fd != -ENOENT) || tries == CONNECT_TRIES)
			return command_fail("cannot connect to %s: %s; run this where the mount was made",
					    target->socket_path, g_strerror(-*ret_fd));
		g_usleep(CONNECT_PAUSE_US);
	}
}

int client_try_connect(const char *path)
{
	char socket_path[PATH_MAX];
	TRY(socket_path_ask(path, socket_path));
	return socket_connect(socket_path);
}

int client_connect(const char *path, int *ret_fd)
{
	g_autoptr(GPtrArray) targets = g_ptr_array_new_with_free_func(target_free);
	struct progress_bar progress = progress_bar_begin();
	STEP(targets_add(targets, path));
	return target_connect(targets->pdata[0], &progress, ret_fd);
}

/* Returns the exit status, or -EPIPE if the worker went away. */
static int converse(int fd, const char *request, struct progress_bar *progress)
{
	if (TEMP_FAILURE_RETRY(send(fd, request, strlen(request), MSG_NOSIGNAL)) < 0)
		return errno == EPIPE || errno == ECONNRESET
			       ? -EPIPE
			       : command_fail("cannot send the order: %s", g_strerror(errno));
	for (;;) {
		static _Thread_local char message[PROTOCOL_MESSAGE_BYTES];
		ssize_t length = TEMP_FAILURE_RETRY(recv(fd, message, sizeof(message), 0));
		if (length <= 0)
			return -EPIPE;
		g_autoptr(json_t) reply = json_loadb(message, length, 0, NULL);
		if (json_object_get(reply, "progress")) {
			progress_bar_update(progress, json_object_get(reply, "progress"));
			continue;
		}
		if (json_object_get(reply, "row")) {
			json_array_append(progress->rows, json_object_get(reply, "row"));
			continue;
		}
		progress_bar_clear(progress);
		if (json_object_get(reply, "finding") && progress->findings) {
			(progress->findings->take ? progress->findings->take : findings_add)(
				progress->findings, json_object_get(reply, "finding"));
			continue;
		}
		if (json_object_get(reply, "done")) {
			progress_bar_add_done(progress, json_object_get(reply, "done"));
			return 0;
		}
		if (!json_object_get(reply, "error"))
			return command_fail("the mount's reply makes no sense; run 'tierfs restart' if "
					    "tierfs was upgraded");
		fprintf(stderr, "tierfs: %s\n", client_text(reply, "error")); /* It comes escaped. */
		return EXIT_FAILURE;
	}
}

/* A long list goes in several messages, and is one order. Returns as converse() does. */
static int target_converse(const struct target *target, int fd, json_t *order, struct progress_bar *progress)
{
	for (guint next = 0; next < target->inodes->len;) {
		json_t *inodes = json_array();
		for (; next < target->inodes->len && json_array_size(inodes) < PROTOCOL_INODES_MAX; next++)
			json_array_append_new(
				inodes, json_integer((json_int_t)g_array_index(target->inodes, ino_t, next)));
		json_object_set_new(order, "inodes", inodes);
		json_object_set_new(order, "more", json_boolean(next < target->inodes->len));
		g_autofree char *request = json_dumps(order, JSON_COMPACT);
		STEP(converse(fd, request, progress));
	}
	return 0;
}

static int target_order(const struct target *target, json_t *order, struct progress_bar *progress)
{
	size_t rows = json_array_size(progress->rows);
	for (int sends = 0; sends < SENDS_MAX; sends++) {
		AUTO_CLOSE int fd = -1;
		STEP(target_connect(target, progress, &fd));
		int status = target_converse(target, fd, order, progress);
		if (status >= 0)
			return status;
		while (json_array_size(progress->rows) > rows)
			json_array_remove(progress->rows, json_array_size(progress->rows) - 1);
	}
	progress_bar_clear(progress);
	return command_fail("%s: the worker stopped %d times during this order; see the mount's log",
			    target->path, SENDS_MAX);
}

int client_order(json_t *order, char *const *paths, struct progress_bar *progress)
{
	g_autoptr(GPtrArray) targets = g_ptr_array_new_with_free_func(target_free);
	int status = 0;
	for (; *paths; paths++)
		status |= targets_add(targets, *paths);
	STEP(status);
	for (guint i = 0; i < targets->len; i++)
		STEP(target_order(targets->pdata[i], order, progress));
	return 0;
}
