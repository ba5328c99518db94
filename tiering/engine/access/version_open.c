#include "version_open.h"

#include "engine/core/health.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/files/heat_table.h"
#include "engine/files/orphans.h"
#include "engine/files/usage.h"
#include "engine/files/version_passthrough.h"
#include "engine/versions/catalog.h"
#include "engine/versions/version.h"
#include "engine/versions/version_inode.h"
#include "engine/versions/version_pack.h"
#include "engine/versions/version_source.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "read.h"

/* An image stays open this long after its last file has closed, since the next is about to be opened. */
#define LINGER_NS NS_PER_S

/* Where a file's bytes are in its source. */
struct span {
	bool in_image;
	uint64_t offset_bytes, bytes;
};

struct open_version {
	uint64_t ino;
	unsigned users; /* Handles, and opens under way. Under the table's lock. */

	struct lock lock;
	unsigned handles;
	int backing_id;
	struct version *version;
	atomic_uint_fast64_t source; /* Or 0. */
	struct span span;
	unsigned write_opens;

	/* Of an image. These and `source` may be read with only the table's lock. */
	struct drive *_Atomic passed_drive;
	atomic_bool inherited; /* An earlier worker passed it through, from a drive that is not known. */
	atomic_bool spoilt;
};

struct delivery {
	struct file *file;
	struct span span;
	unsigned write_opens;
	deliver_fn *deliver;
	void *arg;
	bool done;
};

static void open_version_free(void *arg)
{
	struct open_version *opened = arg;
	g_clear_pointer(&opened->version, version_unref);
	g_free(opened);
}

struct open_versions {
	struct lock lock;
	GHashTable *by_ino;
	GHashTable
		*lingering; /* When each was last closed, by the image's inode. Each has one handle here. */
};

struct open_versions *open_versions_new(void)
{
	struct open_versions *table = g_new0(struct open_versions, 1);
	table->lock = LOCK_OF_RANK(RANK_MODULE);
	table->by_ino = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, open_version_free);
	table->lingering = g_hash_table_new(NULL, NULL);
	return table;
}

void open_versions_free(struct open_versions *table)
{
	g_hash_table_unref(table->by_ino);
	g_hash_table_unref(table->lingering);
	g_free(table);
}

static struct open_version *open_version_get(struct engine *engine, uint64_t ino)
{
	LOCKED(&engine->open_versions->lock);
	struct open_version *opened = g_hash_table_lookup(engine->open_versions->by_ino, &ino);
	if (!opened) {
		opened = g_new(struct open_version, 1);
		*opened = (struct open_version){ino, .lock = LOCK_OF_RANK(RANK_OPEN_VERSION)};
		g_hash_table_insert(engine->open_versions->by_ino, &opened->ino, opened);
	}
	opened->users++;
	return opened;
}

static void open_version_put(struct engine *engine, struct open_version *opened, unsigned uses)
{
	LOCKED(&engine->open_versions->lock);
	if (opened->version)
		catalog_note_used(engine, opened->version);
	if (!(opened->users -= uses))
		g_hash_table_remove(engine->open_versions->by_ino, &opened->ino);
}

static void source_close(struct engine *engine, uint64_t source)
{
	file_close(engine, source, false);
	orphans_reap(engine, source); /* The kernel may have forgotten it meanwhile. */
}

/* Returns whether the table has taken over the handle. */
static bool image_linger(struct open_versions *table, uint64_t image)
{
	LOCKED(&table->lock);
	return g_hash_table_insert(table->lingering, GSIZE_TO_POINTER(image),
				   GSIZE_TO_POINTER(clock_steady_ns()));
}

/* Returns 0 if there is none. */
static uint64_t image_take_idle(struct open_versions *table)
{
	LOCKED(&table->lock);
	GHashTableIter each;
	void *image, *closed_ns;
	for (g_hash_table_iter_init(&each, table->lingering);
	     g_hash_table_iter_next(&each, &image, &closed_ns);)
		if (clock_steady_ns() - (int64_t)GPOINTER_TO_SIZE(closed_ns) >= LINGER_NS) {
			g_hash_table_iter_remove(&each);
			return GPOINTER_TO_SIZE(image);
		}
	return 0;
}

void open_versions_tick(struct engine *engine)
{
	for (uint64_t image; (image = image_take_idle(engine->open_versions));)
		source_close(engine, image);
}

static bool open_version_is_image(const struct open_version *opened)
{
	return version_ino_number(opened->ino) == VERSION_IMAGE_NUMBER;
}

static void open_version_let_go(struct engine *engine, struct open_version *opened)
{
	bool lingers = opened->span.in_image && !open_version_is_image(opened);
	if (opened->source && !(lingers && image_linger(engine->open_versions, opened->source)))
		source_close(engine, opened->source);
	opened->source = 0;
}

/* False if a writer has come since the source was chosen. */
static bool open_version_confirm(struct engine *engine, struct open_version *opened, uint64_t generation)
{
	AUTO_FILE struct file *file = file_find(engine, opened->source);
	struct content content;
	LOCKED(&file->lock);
	opened->write_opens = file->write_opens;
	if (index_get_content(engine->index, file->content, &content) < 0 || content.open ||
	    content.generation != generation)
		return false;
	if (opened->handles || (opened->span.in_image && !open_version_is_image(opened)))
		return true;
	if (opened->span.in_image && file->plain) /* It may have become whole under other handles. */
		version_passthrough_turn(file, true, &(struct error){""});
	opened->backing_id = version_passthrough_attach(file);
	opened->passed_drive = opened->backing_id ? file->drive : NULL;
	return true;
}

/* Counts as the open of a small file would. The image has one read for all the opens while it lingers. */
static void open_version_count_packed(struct engine *engine, const struct open_version *opened,
				      struct content *image)
{
	AUTO_FILE struct file *file = file_find(engine, opened->source);
	if (file->handles == 1)
		heat_table_read(file);
	if (open_version_is_image(opened))
		return;
	version_pack_narrow(engine, image, opened->span.offset_bytes, opened->span.bytes);
	usage_note_open(file, content_tier(image), opened->span.bytes, clock_steady_ns());
}

static int open_version_hold(struct engine *engine, struct open_version *opened, enum source_choice choice,
			     bool counts, struct waiter *waiter, struct error *err)
{
	struct manifest_entry entry;
	struct content content;
	if (opened->version)
		TRY(version_inode_entry(opened->version, opened->ino, &entry));
	else
		TRY(version_inode_get(engine, opened->ino, &opened->version, &entry));
	TRY(version_pack_await(engine, opened->version, waiter));
	TRY(version_source_find(engine, opened->version, &entry,
				waiter->waited & WAIT_STALE ? SOURCE_HIDDEN : choice, &content, err));
	opened->span = (struct span){version_source_is_image(&content), .bytes = entry.size_bytes};
	TRY(version_source_offset(opened->version, &content, version_ino_number(opened->ino),
				  &opened->span.offset_bytes));
	int r = file_open(engine, content.ino,
			  (struct opening){.counts = counts && !opened->span.in_image, .for_version = true},
			  waiter, err);
	if (r >= 0) {
		opened->source = content.ino;
		if (counts && opened->span.in_image)
			open_version_count_packed(engine, opened, &content);
		if (open_version_confirm(engine, opened, content.generation))
			return 0;
		open_version_let_go(engine, opened);
	}
	if ((r >= 0 || r == -ESTALE) && choice != SOURCE_HIDDEN)
		return open_version_hold(engine, opened, SOURCE_HIDDEN, counts, waiter, err);
	return r < 0 ? r : -EIO;
}

static int open_version_open(struct engine *engine, struct open_version *opened, bool counts,
			     struct waiter *waiter, struct error *err)
{
	LOCKED(&opened->lock);
	AUTO_FILE struct file *file = opened->source ? file_find(engine, opened->source) : NULL;
	if (file && counts && !opened->span.in_image)
		heat_table_read(file);
	if (!opened->handles)
		TRY(open_version_hold(engine, opened, SOURCE_ANY, counts, waiter, err));
	opened->handles++;
	if (counts && opened->backing_id && !open_version_is_image(opened)) {
		AUTO_FILE struct file *source = file_find(engine, opened->source);
		if (source)
			usage_note_passed(source, opened->span.bytes);
	}
	return opened->backing_id;
}

int version_open(struct engine *engine, uint64_t ino, struct opening opening, struct waiter *waiter,
		 struct error *err)
{
	if (opening.write || opening.truncate)
		return -EROFS;
	struct open_version *opened = open_version_get(engine, ino);
	int r = open_version_open(engine, opened, opening.counts, waiter, err);
	if (r < 0)
		open_version_put(engine, opened, 1);
	return r;
}

uint64_t version_open_source(struct engine *engine, uint64_t ino)
{
	struct open_version *opened = open_version_get(engine, ino);
	lock_take(&opened->lock);
	uint64_t source = opened->source;
	lock_release(&opened->lock);
	open_version_put(engine, opened, 1);
	return source;
}

void version_open_spoil_images(struct engine *engine, uint64_t source)
{
	LOCKED(&engine->open_versions->lock);
	GHashTableIter each;
	void *value;
	g_hash_table_iter_init(&each, engine->open_versions->by_ino);
	while (g_hash_table_iter_next(&each, NULL, &value)) {
		struct open_version *opened = value;
		/* A new worker does not know the source of one that is passed through. */
		if (open_version_is_image(opened) && (opened->source == source || !opened->source))
			opened->spoilt = true;
	}
}

bool version_open_is_spoilt(struct engine *engine, uint64_t image_ino)
{
	struct open_version *opened = open_version_get(engine, image_ino);
	FOR_EACH_DRIVE (drive, engine)
		if ((drive == opened->passed_drive || opened->inherited) &&
		    health_drive_is_failing(drive, NULL))
			opened->spoilt = true;
	bool spoilt = opened->spoilt;
	open_version_put(engine, opened, 1);
	return spoilt;
}

int version_resume(struct engine *engine, uint64_t ino, int backing_id)
{
	struct open_version *opened = open_version_get(engine, ino);
	LOCKED(&opened->lock);
	opened->handles++;
	opened->backing_id = backing_id;
	opened->inherited = backing_id;
	return 0;
}

void version_close(struct engine *engine, uint64_t ino)
{
	struct open_version *opened = open_version_get(engine, ino);
	lock_take(&opened->lock);
	if (!--opened->handles) {
		if (opened->backing_id)
			engine->hooks.detach(engine->hooks.arg, opened->backing_id);
		opened->backing_id = 0;
		opened->inherited = false;
		open_version_let_go(engine, opened);
	}
	lock_release(&opened->lock);
	open_version_put(engine, opened, 2);
}

static void version_deliver(void *arg, const void *data, size_t bytes)
{
	struct delivery *delivery = arg;
	delivery->done = delivery->file->write_opens == delivery->write_opens; /* I5 */
	if (delivery->done)
		delivery->deliver(delivery->arg, data, bytes);
}

/* `spoilt` is a source that will not do, or 0. */
static int open_version_choose(struct engine *engine, struct open_version *opened, uint64_t spoilt,
			       struct delivery *delivery, struct waiter *waiter, struct error *err)
{
	LOCKED(&opened->lock);
	if (!opened->handles)
		return -EBADF;
	if (opened->source && !opened->span.in_image)
		TRY(version_pack_await(engine, opened->version, waiter));
	if (opened->source && (opened->source == spoilt || (opened->version->pack && !opened->span.in_image)))
		open_version_let_go(engine, opened);
	if (!opened->source)
		TRY(open_version_hold(engine, opened, spoilt ? SOURCE_HIDDEN : SOURCE_ANY, false, waiter,
				      err));
	delivery->file = file_find(engine, opened->source);
	delivery->span = opened->span;
	delivery->write_opens = opened->write_opens;
	return 0;
}

static bool version_source_is_live(struct engine *engine, uint64_t source)
{
	struct inode inode;
	return index_get_inode(engine->index, source, &inode) < 0 || inode.parent != HIDDEN_FILES_PARENT;
}

int version_read(struct engine *engine, uint64_t ino, uint64_t offset_bytes, size_t bytes,
		 struct waiter *waiter, deliver_fn *deliver, void *arg, struct error *err)
{
	struct open_version *opened = open_version_get(engine, ino);
	struct delivery delivery = {.deliver = deliver, .arg = arg};
	int r = 0;
	for (uint64_t spoilt = 0; !delivery.done && r == 0;) {
		if ((r = open_version_choose(engine, opened, spoilt, &delivery, waiter, err)) < 0)
			break;
		AUTO_FILE struct file *file = delivery.file;
		uint64_t start_bytes = MIN(offset_bytes, delivery.span.bytes);
		bytes = MIN(bytes, delivery.span.bytes - start_bytes);
		if (!(waiter->waited & WAIT_STALE && version_source_is_live(engine, file->ino)) &&
		    file->write_opens == delivery.write_opens)
			r = file_read(file, delivery.span.offset_bytes + start_bytes, bytes, waiter,
				      version_deliver, &delivery, err);
		if (r == -ESTALE && !spoilt)
			r = 0;
		spoilt = file->ino;
	}
	open_version_put(engine, opened, 1);
	return r;
}
