/* server FILE LATENCY_MS MB_PER_S: an S3 server for benchmarks, which keeps its objects in FILE. It prints
 * two ports on loopback: one that is held to the latency and to the rate for each connection, and one that is
 * not. It answers each line of standard input with the first port's counts, and exits at the end of it. */
#include "s3.h"

#include <arpa/inet.h>
#include <err.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <unistd.h>

struct end {
	int fd;
	struct link *link;
};

static void *server_converse(void *arg)
{
	g_autofree struct end *end = arg;
	http_serve(end->fd, end->link, s3_handle);
	return NULL;
}

static void *server_accept(void *arg)
{
	const struct end *listener = arg;
	for (int fd; (fd = accept(listener->fd, NULL, NULL)) >= 0;) {
		struct end *end = g_new(struct end, 1);
		*end = (struct end){fd, listener->link};
		g_thread_unref(g_thread_new("connection", server_converse, end));
	}
	err(1, "cannot accept a connection");
}

static int server_listen(void)
{
	struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	socklen_t bytes = sizeof(address);
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0 ||
	    bind(fd, (struct sockaddr *)&address, bytes) < 0 || listen(fd, SOMAXCONN) < 0 ||
	    getsockname(fd, (struct sockaddr *)&address, &bytes) < 0)
		err(1, "cannot listen on loopback");
	printf("%d\n", ntohs(address.sin_port));
	fflush(stdout);
	return fd;
}

int main(int argc, char **argv)
{
	if (argc != 4)
		errx(2, "usage: server FILE LATENCY_MS MB_PER_S");
	signal(SIGPIPE, SIG_IGN);
	objects_open(argv[1]);
	static struct link slow, fast;
	slow.latency_us = (int64_t)(strtod(argv[2], NULL) * 1000);
	slow.bytes_per_us = strtod(argv[3], NULL);
	static struct end listeners[] = {{.link = &slow}, {.link = &fast}};
	for (size_t i = 0; i < G_N_ELEMENTS(listeners); i++) {
		listeners[i].fd = server_listen();
		g_thread_new("accept", server_accept, &listeners[i]);
	}
	for (char line[80]; fgets(line, sizeof(line), stdin);)
		dprintf(STDOUT_FILENO, "%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", slow.requests,
			slow.object_gets, slow.bytes_up, slow.bytes_down);
}
