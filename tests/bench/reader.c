/* reader THREADS: reads each file named on standard input once, and prints the bytes read and the seconds. */
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define BUFFER_BYTES (1 << 20)
#define THREADS_MAX 256

static char **paths;
static size_t path_count;
static atomic_size_t next_path;
static atomic_size_t total_bytes;

static void reader_load_paths(void)
{
	size_t room = 0;
	char *line = NULL;
	for (size_t line_bytes = 0; getline(&line, &line_bytes, stdin) > 0; line = NULL) {
		if (path_count == room) {
			room = 2 * room + 1024;
			paths = reallocarray(paths, room, sizeof(*paths));
			if (!paths)
				err(1, "cannot hold the list of files");
		}
		line[strcspn(line, "\n")] = '\0';
		paths[path_count++] = line;
	}
	free(line);
}

static void *reader_run(void *unused)
{
	char *buffer = malloc(BUFFER_BYTES);
	if (!buffer)
		err(1, "cannot allocate a buffer");
	for (size_t n = next_path++; n < path_count; n = next_path++) {
		int fd = open(paths[n], O_RDONLY | O_CLOEXEC);
		if (fd < 0)
			err(1, "cannot open %s", paths[n]);
		ssize_t got;
		while ((got = read(fd, buffer, BUFFER_BYTES)) > 0)
			total_bytes += got;
		if (got < 0)
			err(1, "cannot read %s", paths[n]);
		close(fd);
	}
	free(buffer);
	return NULL;
}

static double reader_now_s(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
	long count = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
	if (count < 1 || count > THREADS_MAX)
		errx(2, "usage: reader THREADS < PATHS");
	reader_load_paths();

	pthread_t threads[THREADS_MAX];
	double started_s = reader_now_s();
	for (long i = 0; i < count; i++)
		if (pthread_create(&threads[i], NULL, reader_run, NULL))
			errx(1, "cannot start a thread");
	for (long i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	printf("%zu %.6f\n", (size_t)total_bytes, reader_now_s() - started_s);
	return 0;
}
