/* The socket that takes orders, and a thread for each client: its own, and the control file's. */
#include "control.h"

#include "base/scope.h"
#include "connection.h"
#include "pass.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#define SOCKET_NAME "control.socket"
#define OPERATORS_MAX 64
#define RETRY_US 100000

struct control {
	int directory, listener;
	GThread *thread;
	pthread_mutex_t lock;
	pthread_cond_t left;
	GQueue clients;
	unsigned users; /* How many of those. */
	bool closing;
};

struct client {
	struct filesystem *fs;
	int fd;
	struct caller *user; /* NULL for an operator. */
};

bool control_allows(uint32_t uid)
{
	return uid == 0 || uid == geteuid();
}

char *control_socket_path(const struct filesystem *fs)
{
	return g_build_filename(fs->config->index_path, SOCKET_NAME, NULL);
}

static void *control_serve(void *arg)
{
	struct client *client = arg;
	struct control *control = client->fs->control;
	struct ucred peer;
	if (client->user ||
	    (getsockopt(client->fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0 &&
	     control_allows(peer.uid)))
		connection_serve(client->fs, client->fd, client->user);
	LOCKED(&control->lock);
	g_queue_remove(&control->clients, client);
	close(client->fd);
	control->users -= client->user != NULL;
	g_free(client->user);
	g_free(client);
	pthread_cond_broadcast(&control->left);
	return NULL;
}

/* Needs the lock. */
static void control_add(struct control *control, struct client client)
{
	control->users += client.user != NULL;
	g_queue_push_tail(&control->clients, g_memdup2(&client, sizeof(client)));
	g_thread_unref(g_thread_new("order", control_serve, control->clients.tail->data));
}

int control_connect_user(struct filesystem *fs, const struct caller *who)
{
	struct control *control = fs->control;
	unsigned own = 0;
	LOCKED(&control->lock);
	for (GList *link = control->clients.head; link; link = link->next) {
		const struct client *client = link->data;
		own += client->user && client->user->uid == who->uid;
	}
	if (own >= CONTROL_USER_MAX || control->users >= CONTROL_USERS_MAX)
		return -EAGAIN;
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return -errno;
	control_add(control, (struct client){fs, ends[0], g_memdup2(who, sizeof(*who))});
	return ends[1];
}

/* Further clients wait in the backlog. False once it is closing. */
static bool control_await_room(struct control *control)
{
	LOCKED(&control->lock);
	while (control->clients.length - control->users >= OPERATORS_MAX && !control->closing)
		pthread_cond_wait(&control->left, &control->lock);
	return !control->closing;
}

static void *control_listen(void *arg)
{
	struct filesystem *fs = arg;
	struct control *control = fs->control;
	while (control_await_room(control)) {
		struct client accepted = {fs, accept4(control->listener, NULL, NULL, SOCK_CLOEXEC)};
		if (accepted.fd < 0) {
			g_usleep(errno == EINVAL ? 0 : RETRY_US);
			continue;
		}
		LOCKED(&control->lock);
		control_add(control, accepted);
	}
	return NULL;
}

int control_open(struct filesystem *fs, struct error *err)
{
	struct control *control = fs->control = g_new(struct control, 1);
	*control = (struct control){
		.directory = open(fs->config->index_path, O_PATH | O_DIRECTORY | O_CLOEXEC),
		.listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0),
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.left = PTHREAD_COND_INITIALIZER,
	};
	/* Through the descriptor, as an address holds only a short path. */
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	g_snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" SOCKET_NAME,
		   control->directory);
	unlinkat(control->directory, SOCKET_NAME, 0);
	if (bind(control->listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(control->listener, SOMAXCONN) < 0)
		return error_sys(err, -errno, "cannot make the control socket in %s", fs->config->index_path);
	return pass_init(err);
}

void control_start(struct filesystem *fs)
{
	fs->control->thread = g_thread_new("control", control_listen, fs);
}

void control_close(struct filesystem *fs)
{
	struct control *control = fs->control;
	if (!control)
		return;
	{
		LOCKED(&control->lock);
		control->closing = true;
		pthread_cond_broadcast(&control->left);
	}
	shutdown(control->listener, SHUT_RDWR);
	g_clear_pointer(&control->thread, g_thread_join);
	{
		LOCKED(&control->lock);
		for (GList *link = control->clients.head; link; link = link->next)
			shutdown(((struct client *)link->data)->fd, SHUT_RDWR);
		while (control->clients.length)
			pthread_cond_wait(&control->left, &control->lock);
	}
	unlinkat(control->directory, SOCKET_NAME, 0);
	scope_close(&control->listener);
	scope_close(&control->directory);
	g_clear_pointer(&fs->control, g_free);
}
