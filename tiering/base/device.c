#include "base/device.h"

#include "base/text.h"

#include <fcntl.h>
#include <glib.h>
#include <sys/stat.h>

#define SECTOR_BYTES 512

/* Places in the kernel's `stat` file. */
enum {
	FIELD_READ_SECTORS = 2,
	FIELD_WRITTEN_SECTORS = 6,
	FIELD_BUSY_MS = 9,
	FIELDS,
};

json_t *device_describe(int directory_fd)
{
	struct statx about;
	if (statx(directory_fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &about) < 0)
		return NULL;
	g_autofree char *link =
		g_strdup_printf("/sys/dev/block/%u:%u", about.stx_dev_major, about.stx_dev_minor);
	g_autofree char *path = g_build_filename(link, "stat", NULL);
	g_autofree char *target = g_file_read_link(link, NULL), *text = NULL;
	if (!target || !g_file_get_contents(path, &text, NULL, NULL))
		return NULL;
	json_int_t fields[FIELDS];
	char *next = text;
	for (int i = 0; i < FIELDS; i++)
		fields[i] = g_ascii_strtoll(next, &next, 10);
	g_autofree char *base = g_path_get_basename(target), *name = text_escape(base);
	return json_pack("{ss,sf,sI,sI}", "name", name, "busy_s", (double)fields[FIELD_BUSY_MS] / 1000,
			 "read_bytes", fields[FIELD_READ_SECTORS] * SECTOR_BYTES, "written_bytes",
			 fields[FIELD_WRITTEN_SECTORS] * SECTOR_BYTES);
}
