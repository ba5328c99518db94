/* version_open: an open file of a version has one handle on its source (versions/version_source.h).
 *
 * If the source's copy is passed through to versions, the kernel reads that directly, and a writer of the
 * live file gets a copy of its own first. Otherwise the daemon serves each read, and checks afterwards that
 * no writer has come. The files of a packed version are served from its image, and only the image itself is
 * passed through.
 */
#pragma once

#include "open.h"

struct open_versions *open_versions_new(void);
void open_versions_free(struct open_versions *table);
/* Call about once a second. */
void open_versions_tick(struct engine *engine);

int version_open(struct engine *engine, uint64_t ino, struct opening opening, struct waiter *waiter,
		 struct error *err);

/* Of a file that has a handle; or 0. */
uint64_t version_open_source(struct engine *engine, uint64_t ino);

/* An open image is spoilt once the kernel may have bad pages of it, or reads it from a failing drive. Its
 * pack is then unmounted, and mounted anew when the image has closed. */
void version_open_spoil_images(struct engine *engine, uint64_t source);
bool version_open_is_spoilt(struct engine *engine, uint64_t image_ino);

int version_resume(struct engine *engine, uint64_t ino, int backing_id);

void version_close(struct engine *engine, uint64_t ino);

int version_read(struct engine *engine, uint64_t ino, uint64_t offset_bytes, size_t bytes,
		 struct waiter *waiter, deliver_fn *deliver, void *arg, struct error *err);
