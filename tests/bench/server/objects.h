/* objects: the keys of every bucket, with their bytes in one file that is meant to be on a tmpfs.
 *
 * Locking   Any thread may call. The table of keys needs objects_lock.
 * Lifetime  An object is counted, and does not change once it is in the table. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct span {
	struct blob *blob; /* Keeps the bytes in the file. */
	uint64_t at_bytes, bytes;
};

struct object {
	char *key;     /* /BUCKET/KEY */
	char *headers; /* The metadata, as lines of a reply. */
	char etag[40];
	int64_t modified_s;
	uint64_t bytes;
	GArray *spans;
};

extern GMutex objects_lock;
extern int objects_fd;

void objects_open(const char *path);

struct object *object_new(const char *key, const char *headers);
void object_unref(void *object);
typedef struct object object_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(object_t, object_unref)
/* Lengthens it, and returns where in the file the new bytes are to be written. */
uint64_t object_extend(struct object *object, uint64_t bytes);
/* Lengthens it by a range of another, and shares the bytes. */
void object_append(struct object *object, const struct object *from, uint64_t offset_bytes, uint64_t bytes);

/* The first key that does not sort before `key`, and that key alone. Each gives a reference or NULL. */
struct object *objects_seek(const char *key);
struct object *objects_get(const char *key);
void objects_put(struct object *object);
void objects_remove(const char *key);
