/* reader THREADS: reads each file named on standard input once, and prints the bytes read and the seconds.
 * reader THREADS FILE BYTES: the same for so many bytes of one file, at each offset on standard input. */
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
static const char *sampled_path;
static size_t record_bytes;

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

static void *reader_sample(void *unused)
{
	char *buffer = malloc(record_bytes);
	int fd = open(sampled_path, O_RDONLY | O_CLOEXEC);
	if (!buffer || fd < 0)
		err(1, "cannot open %s", sampled_path);
	for (size_t n = next_path++; n < path_count; n = next_path++) {
		ssize_t got = pread(fd, buffer, record_bytes, strtoll(paths[n], NULL, 10));
		if (got < 0)
			err(1, "cannot read %s", sampled_path);
		total_bytes += got;
	}
	close(fd);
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
	long count = argc == 2 || argc == 4 ? strtol(argv[1], NULL, 10) : 0;
	if (count < 1 || count > THREADS_MAX)
		errx(2, "usage: reader THREADS < PATHS, or reader THREADS FILE BYTES < OFFSETS");
	if (argc == 4) {
		sampled_path = argv[2];
		record_bytes = strtoul(argv[3], NULL, 10);
	}
	reader_load_paths();

	pthread_t threads[THREADS_MAX];
	double started_s = reader_now_s();
	for (long i = 0; i < count; i++)
		if (pthread_create(&threads[i], NULL, sampled_path ? reader_sample : reader_run, NULL))
			errx(1, "cannot start a thread");
	for (long i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	printf("%zu %.6f\n", (size_t)total_bytes, reader_now_s() - started_s);
	return 0;
}
