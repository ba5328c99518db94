#include "client.h"
#include "findings.h"
#include "link.h"

#include "engine/description.h"
#include "fs/protocol.h"

#include <limits.h>
#include <linux/magic.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

#define CONNECT_PAUSE_US 50000
#define CONNECT_TRIES 600
/* An order that itself brings the worker down must not do so for ever. */
#define SENDS_MAX 100

/* The paths that lie in one mount. */
struct target {
	dev_t device;
	char *socket_path; /* NULL unless it is for us, and within reach. */
	char *directory;   /* For the control file. */
	GPtrArray *paths;  /* With the socket, only the first. */
	GArray *inodes;
};

static bool path_is_in_mount(const char *path)
{
	return lgetxattr(path, PROTOCOL_SOCKET, NULL, 0) >= 0 || (errno != ENOTSUP && errno != ENODATA);
}

char *client_find_alias(const char *path)
{
	struct stat st, above;
	struct statfs disk;
	char real[PATH_MAX];
	if (lstat(path, &st) < 0)
		return NULL;
	g_autofree char *folder = S_ISDIR(st.st_mode) ? g_strdup(path) : g_path_get_dirname(path);
	if (statfs(folder, &disk) < 0 || (uint32_t)disk.f_type != EROFS_SUPER_MAGIC_V1 ||
	    !realpath(folder, real))
		return NULL;
	g_autofree char *top = g_strdup(real);
	for (;;) {
		g_autofree char *parent = g_path_get_dirname(top);
		if (g_str_equal(parent, top) || stat(parent, &above) < 0 || above.st_dev != st.st_dev)
			break;
		top[strlen(parent)] = '\0';
	}
	g_autofree char *alias = g_strconcat(top, VERSION_ALIAS_SUFFIX, NULL);
	if (stat(alias, &above) < 0 || !ino_is_version(above.st_ino))
		return NULL;
	g_autofree char *name = S_ISDIR(st.st_mode) ? NULL : g_path_get_basename(path);
	return g_strconcat(alias, real + strlen(top), name ? "/" : NULL, name, NULL);
}

static int client_ask_here(const char *path, const char *question, json_t **ret)
{
	/* The kernel clears a buffer of the size offered, which counts when a million files are asked about.
	 */
	static _Thread_local char answer[PROTOCOL_MESSAGE_BYTES];
	ssize_t length = lgetxattr(path, question, answer, 1024);
	if (length < 0 && errno == ERANGE)
		length = lgetxattr(path, question, answer, sizeof(answer));
	if (length < 0)
		return -errno;
	*ret = json_loadb(answer, length, 0, NULL);
	return *ret ? 0 : -EPROTO;
}

int client_ask(const char *path, const char *question, json_t **ret)
{
	int r = client_ask_here(path, question, ret);
	g_autofree char *alias = r == -ENOTSUP || r == -ENODATA ? client_find_alias(path) : NULL;
	return alias ? client_ask_here(alias, question, ret) : r;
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
		return command_fail(
			"%s: only root and the mount's owner may do this; try sudo, outside any container",
			path);
	default:
		return command_fail("%s: %s", path, g_strerror(-code));
	}
}

char *client_holder(const json_t *row)
{
	uid_t uid = (uid_t)client_number(row, "uid");
	const struct passwd *account = getpwuid(uid);
	return account ? g_strconcat(" by ", account->pw_name, NULL) : g_strdup_printf(" by uid %u", uid);
}

char *client_resolve(const char *path)
{
	struct stat st;
	char real[PATH_MAX];
	bool is_link = lstat(path, &st) == 0 && S_ISLNK(st.st_mode) && realpath(path, real);
	char *alias = is_link ? client_find_alias(real) : NULL;
	if (!alias && is_link && path_is_in_mount(real))
		return g_strdup(real);
	return alias ?: client_find_alias(path) ?: g_strdup(path);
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
	g_free(target->socket_path);
	g_free(target->directory);
	g_ptr_array_unref(target->paths);
	g_array_unref(target->inodes);
	g_free(target);
}

/* Returns a negative errno. */
static int targets_add_mount(GPtrArray *targets, const char *path, const struct stat *st)
{
	char socket_path[PATH_MAX];
	int r = socket_path_ask(path, socket_path);
	if (r < 0 && r != -EPERM)
		return r;
	/* A container has no index directory. */
	g_autofree char *index = r == 0 ? g_path_get_dirname(socket_path) : NULL;
	struct target *target = g_new(struct target, 1);
	*target = (struct target){
		st->st_dev, index && access(index, X_OK) == 0 ? g_strdup(socket_path) : NULL,
		S_ISDIR(st->st_mode) ? g_strdup(path) : g_path_get_dirname(path),
		g_ptr_array_new_with_free_func(g_free), g_array_new(FALSE, FALSE, sizeof(ino_t))};
	g_ptr_array_add(targets, target);
	return 0;
}

static int targets_add(GPtrArray *targets, const char *given)
{
	g_autofree char *path = client_resolve(given);
	struct stat st;
	if (lstat(path, &st) < 0)
		return client_fail(given, -errno);
	guint place = 0;
	while (place < targets->len && ((struct target *)targets->pdata[place])->device != st.st_dev)
		place++;
	int r = place < targets->len ? 0 : targets_add_mount(targets, path, &st);
	if (r < 0)
		return client_fail(given, r);
	struct target *target = targets->pdata[place];
	if (!target->socket_path || !target->paths->len)
		g_ptr_array_add(target->paths, g_steal_pointer(&path));
	g_array_append_val(target->inodes, st.st_ino);
	return 0;
}

static int target_connect_file(const struct target *target, struct progress_bar *progress, struct link *ret)
{
	const char *path = target->paths->pdata[0];
	for (int tries = 1;; tries++) {
		int r = link_open_file(target->directory, ret);
		if (r == 0)
			return 0;
		progress_bar_clear(progress);
		if (r == -ENOENT && access(path, F_OK) == 0)
			return command_fail(
				"%s: there is no control file beside it; mount a directory and not one file, "
				"or run 'tierfs restart' if tierfs was upgraded",
				path);
		if (r != -EAGAIN && (r != -ECONNABORTED || tries >= CONNECT_TRIES))
			return client_fail(path, r);
		if (r == -EAGAIN && tries == 1)
			command_say("too many commands are running; waiting for one to end");
		g_usleep(CONNECT_PAUSE_US);
	}
}

static int target_connect(const struct target *target, struct progress_bar *progress, struct link *ret)
{
	if (!target->socket_path)
		return target_connect_file(target, progress, ret);
	for (int tries = 1;; tries++) {
		int failure = link_open_socket(target->socket_path, ret);
		if (!failure)
			return 0;
		progress_bar_clear(progress);
		/* A question waits for a worker that is restarting, and fails if none will come. */
		char socket_path[PATH_MAX];
		int r = socket_path_ask(target->paths->pdata[0], socket_path);
		if (r < 0)
			return client_fail(target->paths->pdata[0], r);
		if ((failure != -ECONNREFUSED && failure != -ENOENT) || tries == CONNECT_TRIES)
			return command_fail("cannot connect to %s: %s; run this where the mount was made",
					    target->socket_path, g_strerror(-failure));
		g_usleep(CONNECT_PAUSE_US);
	}
}

int client_try_connect(const char *path)
{
	char socket_path[PATH_MAX];
	TRY(socket_path_ask(path, socket_path));
	struct link link = {-1};
	TRY(link_open_socket(socket_path, &link));
	return link.fd;
}

int client_connect(const char *path, int *ret_fd)
{
	g_autoptr(GPtrArray) targets = g_ptr_array_new_with_free_func(target_free);
	struct progress_bar progress = progress_bar_begin();
	STEP(targets_add(targets, path));
	const struct target *target = targets->pdata[0];
	if (!target->socket_path)
		return client_fail(path, -EPERM);
	struct link link = {-1};
	int status = target_connect(target, &progress, &link);
	*ret_fd = link.fd;
	return status;
}

/* Returns the exit status, or -EPIPE if the worker went away. */
static int converse(const struct link *link, const char *request, struct progress_bar *progress)
{
	int r = link_send(link, request);
	if (r < 0)
		return r == -EPIPE ? r : command_fail("cannot send the order: %s", g_strerror(-r));
	for (;;) {
		static _Thread_local char message[PROTOCOL_MESSAGE_BYTES];
		ssize_t length = link_receive(link, message, sizeof(message));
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

/* Adds an inode to a message, with its pass if it needs one. Returns as converse() does. */
static int target_name_inode(const struct target *target, guint place, json_t *inodes, json_t *passes)
{
	if (target->socket_path)
		return json_array_append_new(
			inodes, json_integer((json_int_t)g_array_index(target->inodes, ino_t, place)));
	g_autoptr(json_t) answer = NULL;
	int r = client_ask(target->paths->pdata[place], PROTOCOL_PASS, &answer);
	if (r < 0)
		return r == -ECONNABORTED ? -EPIPE : client_fail(target->paths->pdata[place], r);
	json_array_append(inodes, json_object_get(answer, "inode"));
	json_array_append(passes, json_object_get(answer, "pass"));
	return 0;
}

/* A long list goes in several messages, and is one order. Returns as converse() does. */
static int target_converse(const struct target *target, const struct link *link, json_t *order,
			   struct progress_bar *progress)
{
	size_t inodes_max =
		link->is_file ? PROTOCOL_INODES_MAX / 2 : PROTOCOL_INODES_MAX; /* Passes take room. */
	for (guint next = 0; next < target->inodes->len;) {
		json_t *inodes = json_array(), *passes = json_array();
		json_object_set_new(order, "inodes", inodes);
		json_object_set_new(order, "passes", passes);
		for (; next < target->inodes->len && json_array_size(inodes) < inodes_max; next++)
			STEP(target_name_inode(target, next, inodes, passes));
		json_object_set_new(order, "more", json_boolean(next < target->inodes->len));
		g_autofree char *request = json_dumps(order, JSON_COMPACT);
		STEP(converse(link, request, progress));
	}
	return 0;
}

static int target_order(const struct target *target, json_t *order, struct progress_bar *progress)
{
	size_t rows = json_array_size(progress->rows);
	for (int sends = 0; sends < SENDS_MAX; sends++) {
		AUTO(link_close) struct link link = {-1};
		STEP(target_connect(target, progress, &link));
		int status = target_converse(target, &link, order, progress);
		if (status >= 0)
			return status;
		while (json_array_size(progress->rows) > rows)
			json_array_remove(progress->rows, json_array_size(progress->rows) - 1);
	}
	progress_bar_clear(progress);
	return command_fail("%s: the worker stopped %d times during this order; see the mount's log",
			    (char *)target->paths->pdata[0], SENDS_MAX);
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
