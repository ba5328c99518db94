#include "readahead.h"

#include "base/scope.h"
#include "engine/io.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/sysmacros.h>

#define NARROW_KB 128
#define WIDE_KB 1024

static void readahead_set(dev_t filesystem, unsigned kb)
{
	g_autofree char *path =
		g_strdup_printf("/sys/class/bdi/%u:%u/read_ahead_kb", major(filesystem), minor(filesystem));
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
	if (fd >= 0)
		dprintf(fd, "%u", kb);
}

void readahead_widen(dev_t filesystem)
{
	readahead_set(filesystem, WIDE_KB);
}

void readahead_prepare_open(struct filesystem *fs)
{
	static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;
	dev_t filesystem = fs->memory->filesystem;
	if (!filesystem || fs->readahead_kb == (engine_is_opening_stream(fs->engine) ? NARROW_KB : WIDE_KB))
		return;
	LOCKED(&changing);
	unsigned kb = engine_is_opening_stream(fs->engine) ? NARROW_KB : WIDE_KB;
	readahead_set(filesystem, kb);
	fs->readahead_kb = kb;
}
