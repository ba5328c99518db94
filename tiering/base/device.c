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

static json_t *device_pack(const char *name, double busy_s, json_int_t read_bytes, json_int_t written_bytes)
{
	return json_pack("{ss,sf,sI,sI}", "name", name, "busy_s", busy_s, "read_bytes", read_bytes,
			 "written_bytes", written_bytes);
}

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
	return device_pack(name, (double)fields[FIELD_BUSY_MS] / 1000,
			   fields[FIELD_READ_SECTORS] * SECTOR_BYTES,
			   fields[FIELD_WRITTEN_SECTORS] * SECTOR_BYTES);
}

json_t *device_combine(const json_t *holders)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(GString) names = g_string_new(NULL);
	json_int_t read_bytes = 0, written_bytes = 0;
	double busy_s = 0;
	for (size_t i = 0; i < json_array_size(holders); i++) {
		const json_t *device = json_object_get(json_array_get(holders, i), "device");
		const char *name = json_string_value(json_object_get(device, "name"));
		if (!name || !g_hash_table_add(seen, (char *)name))
			continue;
		g_string_append_printf(names, "%s%s", names->len ? "," : "", name);
		busy_s += json_number_value(json_object_get(device, "busy_s"));
		read_bytes += json_integer_value(json_object_get(device, "read_bytes"));
		written_bytes += json_integer_value(json_object_get(device, "written_bytes"));
	}
	return names->len
		       ? device_pack(names->str, busy_s / g_hash_table_size(seen), read_bytes, written_bytes)
		       : NULL;
}
