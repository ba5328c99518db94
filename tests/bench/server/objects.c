#include "objects.h"

#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

#define PAGE_BYTES 4096

struct blob {
	uint64_t at_bytes, bytes;
};

GMutex objects_lock;
int objects_fd;
static GSequence *table;
static _Atomic uint64_t end_bytes, serial;

void objects_open(const char *path)
{
	if ((objects_fd = open(path, O_RDWR | O_CREAT | O_EXCL, 0600)) < 0)
		err(1, "cannot create %s", path);
	table = g_sequence_new(object_unref);
}

static void blob_clear(void *arg)
{
	const struct blob *blob = arg;
	fallocate(objects_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)blob->at_bytes,
		  (off_t)blob->bytes);
}

static void span_clear(void *arg)
{
	g_atomic_rc_box_release_full(((struct span *)arg)->blob, blob_clear);
}

struct object *object_new(const char *key, const char *headers)
{
	struct object *object = g_atomic_rc_box_new(struct object);
	*object = (struct object){g_strdup(key), g_strdup(headers), .modified_s = time(NULL),
				  .spans = g_array_new(FALSE, FALSE, sizeof(struct span))};
	g_array_set_clear_func(object->spans, span_clear);
	/* With the suffix, no client takes it for an MD5. */
	g_snprintf(object->etag, sizeof(object->etag), "%032" PRIx64 "-1", ++serial);
	return object;
}

static void object_clear(void *arg)
{
	struct object *object = arg;
	g_free(object->key);
	g_free(object->headers);
	g_array_unref(object->spans);
}

void object_unref(void *object)
{
	g_atomic_rc_box_release_full(object, object_clear);
}

uint64_t object_extend(struct object *object, uint64_t bytes)
{
	struct blob *blob = g_atomic_rc_box_new(struct blob);
	blob->bytes = (bytes + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
	blob->at_bytes = atomic_fetch_add(&end_bytes, blob->bytes);
	struct span span = {blob, blob->at_bytes, bytes};
	g_array_append_val(object->spans, span);
	object->bytes += bytes;
	return blob->at_bytes;
}

void object_append(struct object *object, const struct object *from, uint64_t offset_bytes, uint64_t bytes)
{
	for (unsigned i = 0; i < from->spans->len && bytes; i++) {
		struct span span = g_array_index(from->spans, struct span, i);
		uint64_t skipped_bytes = MIN(offset_bytes, span.bytes);
		offset_bytes -= skipped_bytes;
		span.at_bytes += skipped_bytes;
		span.bytes = MIN(span.bytes - skipped_bytes, bytes);
		if (!span.bytes)
			continue;
		g_atomic_rc_box_acquire(span.blob);
		g_array_append_val(object->spans, span);
		object->bytes += span.bytes;
		bytes -= span.bytes;
	}
}

/* The probe sorts just before a key that equals it. */
static int objects_compare(const void *left, const void *right, void *probe)
{
	int order = strcmp(((const struct object *)left)->key, ((const struct object *)right)->key);
	return order ?: left == probe ? -1 : 1;
}

static GSequenceIter *objects_place(const char *key)
{
	struct object probe = {(char *)key};
	return g_sequence_search(table, &probe, objects_compare, &probe);
}

static bool objects_is_at(GSequenceIter *place, const char *key)
{
	return !g_sequence_iter_is_end(place) &&
	       g_str_equal(((struct object *)g_sequence_get(place))->key, key);
}

struct object *objects_seek(const char *key)
{
	GSequenceIter *place = objects_place(key);
	return g_sequence_iter_is_end(place) ? NULL : g_atomic_rc_box_acquire(g_sequence_get(place));
}

struct object *objects_get(const char *key)
{
	GSequenceIter *place = objects_place(key);
	return objects_is_at(place, key) ? g_atomic_rc_box_acquire(g_sequence_get(place)) : NULL;
}

void objects_put(struct object *object)
{
	objects_remove(object->key);
	g_sequence_insert_before(objects_place(object->key), g_atomic_rc_box_acquire(object));
}

void objects_remove(const char *key)
{
	GSequenceIter *place = objects_place(key);
	if (objects_is_at(place, key))
		g_sequence_remove(place);
}
